//! A turn from its beginning to its end: what an activation may ask on the way.

use super::{Dirt, Tree, wording};
use crate::ports::{Act, Exit, RESTART_BACKOFF, Receipt, Seat};
use crate::types::{
    Activity, AgentId, AgentKind, Approval, CallId, Entry, Error, ErrorKind, Halt, Link, Mail,
    Node, Outcome, Result, Sender, Seq, StopReason, ToolResult, Turn, Usage,
};

impl Tree {
    /// Opens a turn and gives the mail that it claimed, or `None` if a limit ended it at once.
    pub(super) fn begin_turn(&mut self, id: AgentId) -> Option<Vec<Mail>> {
        let mail = self.claim(id, true);
        let from = self.log(id, Entry::TurnStarted { mail: mail.clone() });
        if let Some(owner) = self.node(id).descriptor.worktree_owner() {
            self.touch(owner, Dirt::State).state.worktree_open = true;
        }
        self.live_mut(id).lingering = false;
        let max_wakes = self.settings.limits.max_wakes;
        let state = self.wake_counts(id);
        let by_jobs = mail.iter().all(|mail| matches!(mail.from, Sender::Job(_)));
        state.job_wakes = if by_jobs { state.job_wakes + 1 } else { 0 };
        (state.turns, state.turn_from) = (state.turns + 1, from);
        let asked = mail.iter().any(Mail::is_message);
        state.turn = Some(Turn { steps_before: state.steps, asked, ..Turn::default() });
        if state.job_wakes > max_wakes {
            self.end_turn(id, Outcome::failed(wording::too_many_job_wakes(max_wakes)));
            return None;
        }
        Some(mail)
    }

    pub(super) fn work(
        &mut self,
        seat: Seat,
        entries: Vec<Entry>,
        spent: Usage,
        act: Act,
    ) -> Result<Receipt> {
        let id = seat.agent;
        if self.nodes.get(&id).is_none_or(|live| live.incarnation != Some(seat.incarnation)) {
            return Err(Error::new(ErrorKind::Draining, "this activation has been replaced"));
        }
        self.charge(id, spent);
        self.touch(id, Dirt::State).state.active_at = self.now;
        entries.into_iter().for_each(|entry| self.record(id, entry));

        let cancelled = self.node(id).state.turn.as_ref().and_then(|turn| turn.cancelled.as_ref());
        let winds_up = matches!(act, Act::Record | Act::Conversation(_) | Act::Exit(_));
        match cancelled {
            Some(reason) if !winds_up => Err(Error::new(ErrorKind::Cancelled, reason)),
            _ => self.act(id, act),
        }
    }

    fn act(&mut self, id: AgentId, act: Act) -> Result<Receipt> {
        let state = &mut self.live_mut(id).node.state;
        match act {
            Act::Record => {
                let live = &self.nodes[&id];
                let expects_news = !live.children.is_empty() || live.node.inbox.has_notice();
                return Ok(Receipt { expects_news, ..Receipt::default() });
            }
            Act::Progress(activity) => state.activity = Some(activity),
            Act::Running(activity) => {
                state.activity = Some(activity);
                self.set_thinking(id, false);
            }
            Act::Conversation(conversation) => state.conversation = Some(conversation),
            Act::Dispatched => state.turn.iter_mut().for_each(|turn| turn.dispatched = true),
            Act::Step => return Ok(Receipt { mail: self.step(id), ..Receipt::default() }),
            Act::Spawn { call, child } => return self.spawn(id, call, child),
            Act::Send { call, to, text, steer } => {
                self.require_parent(id, to)?;
                self.send(Sender::Parent, to, text, steer)?;
                return Ok(self.answer(id, call, wording::sent(to, steer)));
            }
            Act::Interrupt { call, target } => {
                self.find(target)?;
                if !self.lineage(target).skip(1).any(|ancestor| ancestor == id) {
                    return Err(Error::new(ErrorKind::Unauthorized, wording::not_below(target)));
                }
                let text = wording::interrupting(target, self.node(target).state.status);
                self.interrupt(target, &format!("interrupted by {id}"));
                return Ok(self.answer(id, call, text));
            }
            Act::Kill { call, target } => {
                self.require_parent(id, target)?;
                let Node { descriptor, state, .. } = self.node(target);
                let halt = if descriptor.kind == AgentKind::Command {
                    Halt::Discarded
                } else {
                    Halt::Killed
                };
                let text = wording::killing(state.status, halt);
                self.halt(target, halt, &format!("killed by {id}"));
                return Ok(self.answer(id, call, text));
            }
            Act::Report { call, text } => {
                self.report(id, text)?;
                return Ok(self.answer(id, call, wording::REPORTED.into()));
            }
            Act::Ask(approval) => self.ask(id, approval),
            Act::Exit(exit) => self.exit(id, exit),
        }
        Ok(Receipt::default())
    }

    fn require_parent(&self, parent: AgentId, child: AgentId) -> Result<()> {
        if self.find(child)?.descriptor.parent == Some(parent) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Unauthorized, wording::not_your_child(child)))
    }

    /// Logs a call's result, in the batch that holds its act.
    pub(super) fn answer(&mut self, id: AgentId, call: CallId, text: String) -> Receipt {
        self.log(id, Entry::CallEnded(ToolResult::ok(call, &text)));
        Receipt { result: Some(text), ..Receipt::default() }
    }

    fn charge(&mut self, id: AgentId, spent: Usage) {
        if spent == Usage::default() {
            return;
        }
        self.tally.usage += spent;
        self.touch(id, Dirt::State).state.usage += spent;
        let mut next = Some(id);
        while let Some(id) = next {
            let node = self.touch(id, Dirt::State);
            node.state.total += spent;
            next = node.descriptor.parent;
        }
    }

    /// Logs an activation's entry, and keeps what the rules need to know of it.
    fn record(&mut self, id: AgentId, entry: Entry) {
        let at = Seq(self.tally.seq.0 + 1);
        let state = &mut self.live_mut(id).node.state;
        match &entry {
            Entry::Reply { step, .. } => {
                state.steps = *step;
                state.turn.iter_mut().for_each(|turn| turn.reply_at = at);
                self.set_thinking(id, false);
            }
            Entry::Compacted(compaction) => state.context_from = compaction.keep_from,
            _ => {}
        }
        self.log(id, entry);
    }

    fn step(&mut self, id: AgentId) -> Vec<Mail> {
        self.set_thinking(id, true);
        let mail = self.claim(id, false);
        if !mail.is_empty() {
            self.log(id, Entry::Input { mail: mail.clone() });
        }
        self.live_mut(id).node.state.activity = Some(Activity::Thinking);
        mail
    }

    fn ask(&mut self, id: AgentId, approval: Approval) {
        self.log(id, Entry::ApprovalAsked(approval.clone()));
        if let Some(turn) = &mut self.live_mut(id).node.state.turn {
            turn.approval = Some(approval);
        }
    }

    pub(super) fn decide(
        &mut self,
        id: AgentId,
        call: CallId,
        denial: Option<String>,
    ) -> Result<()> {
        let turn = self.touch(id, Dirt::State).state.turn.as_mut();
        if turn.and_then(|turn| turn.approval.take_if(|asked| asked.call == call)).is_none() {
            let message = format!("call {call} of {id} is not waiting for approval");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let entry = match denial {
            None => Entry::Approved { call },
            Some(reason) => Entry::CallEnded(ToolResult::error(call, wording::denied(&reason))),
        };
        self.log(id, entry);
        self.review(id);
        Ok(())
    }

    fn exit(&mut self, id: AgentId, exit: Exit) {
        self.set_thinking(id, false);
        self.active.remove(&id);
        let live = self.live_mut(id);
        live.incarnation = None;
        match exit {
            Exit::Yielded => {}
            Exit::Ended(outcome) => self.end_turn(id, outcome),
            Exit::Wrapped(branch) => self.wrapped(id, branch),
            Exit::Paused(pause) => {
                live.node.state.turn.iter_mut().for_each(|turn| turn.dispatched = false);
                self.drain(Some(pause));
            }
            Exit::Crashed(_) if live.crashes < RESTART_BACKOFF.len() => live.crashes += 1,
            Exit::Crashed(panic) => {
                let cause = wording::crashed(RESTART_BACKOFF.len(), &panic);
                match live.node.state.turn {
                    Some(_) => self.end_turn(id, Outcome::failed(cause)),
                    None => self.wrapped(id, Err(cause)),
                }
            }
        }
        self.review(id);
    }

    fn end_turn(&mut self, id: AgentId, mut outcome: Outcome) {
        let live = self.live_mut(id);
        live.crashes = 0;
        let state = &mut live.node.state;
        let turn = state.turn.take().unwrap_or_default();
        match turn.cancelled {
            // An answer that beat an interrupt stands. After a stop there was more to come.
            Some(_) if outcome.is_completed() && state.halt.is_none() => {}
            Some(reason) => {
                (outcome.stop_reason, outcome.error) = (StopReason::Aborted, Some(reason))
            }
            None => state.parked |= !outcome.is_completed(),
        }
        let end = self.log(id, Entry::TurnEnded(outcome.clone()));
        let state = &mut self.touch(id, Dirt::State).state;
        state.closed = Some((state.context_from, end));

        self.conclude(id, outcome, turn.asked);

        // No one is left to read what the turn's foreground children would say, unless a
        // workflow's next attempt is waiting to adopt them.
        let Node { descriptor, state, inbox, .. } = &mut self.live_mut(id).node;
        let is_workflow = descriptor.kind == AgentKind::Workflow;

        state.hands_over = is_workflow && !state.parked && inbox.messages() > 0;
        if turn.awaiting > 0 || (is_workflow && !state.hands_over) {
            for child in self.nodes[&id].children.clone() {
                match self.node(child).descriptor.link {
                    Link::Call(_) => self.dismiss(child),
                    Link::Journal(_) => self.halt(child, Halt::Killed, wording::NO_LONGER_AWAITED),
                    Link::Notice | Link::Host => {}
                }
            }
        }
        let live = &self.nodes[&id];
        if live.has_failed_for_good() {
            self.kill_commands(live.children.clone(), wording::NO_LONGER_AWAITED);
        }
    }
}
