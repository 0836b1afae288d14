//! Cutting work short, and taking it up again: interrupts, kills, stops and retries.

use std::collections::BTreeSet;

use super::schedule::Need;
use super::{Dirt, Effect, Tree, wording};
use crate::types::{
    AgentId, AgentKind, AgentStatus, Error, ErrorKind, Halt, Link, MailKind, Node, Outcome, Result,
    Sender, StopReason, TreeStatus,
};

impl Tree {
    /// Ends the turn of `id`, or the one that it is queued for, and parks its messages.
    pub(super) fn interrupt(&mut self, id: AgentId, reason: &str) {
        let live = &self.nodes[&id];
        let state = &live.node.state;
        let queued = live.need() == Need::Turn && !state.parked && live.node.inbox.messages() > 0;
        if state.turn.is_some() || queued {
            self.abort(id, reason);
            self.review(id);
        }
    }

    /// Ends `top` and everything that works beneath it.
    pub(super) fn halt(&mut self, top: AgentId, halt: Halt, reason: &str) {
        self.halt_where(top, halt, reason, |_| true);
    }

    /// Ends a child that no turn waits for any more. Its background agents run on.
    pub(super) fn dismiss(&mut self, child: AgentId) {
        self.halt_where(child, Halt::Killed, wording::NO_LONGER_AWAITED, |node| {
            node.descriptor.link != Link::Notice || node.descriptor.kind == AgentKind::Command
        });
    }

    fn halt_where(&mut self, top: AgentId, halt: Halt, reason: &str, follows: fn(&Node) -> bool) {
        let mut subtree = vec![top];
        let mut next = 0;
        while let Some(&id) = subtree.get(next) {
            next += 1;
            subtree.extend(
                self.nodes[&id].children.iter().filter(|child| follows(self.node(**child))),
            );
            // Only the command itself goes unreported, not what a host has put beneath it.
            let halt = if halt == Halt::Discarded && id != top { Halt::Killed } else { halt };
            let state = &mut self.touch(id, Dirt::State).state;
            let was_halted = state.halt.is_some();
            state.halt = state.halt.max(Some(halt));
            if state.status != AgentStatus::Ready && !was_halted {
                self.abort(id, reason);
            }
        }
        subtree.into_iter().rev().for_each(|id| self.review(id));
    }

    fn abort(&mut self, id: AgentId, reason: &str) {
        let Node { state, inbox, .. } = self.touch(id, Dirt::State);
        let asked = !std::mem::replace(&mut state.parked, true) && inbox.messages() > 0;
        match &mut state.turn {
            None => self.conclude(id, Outcome::ended(StopReason::Aborted, reason), asked),
            Some(turn) => {
                turn.approval = None;
                turn.cancelled.get_or_insert_with(|| reason.to_owned());
                self.effects.push(Effect::Cancel(id));
            }
        }
    }

    /// Kills the commands that have kept an idle agent waiting since its turn number `turns`.
    pub(super) fn end_lingering(&mut self, id: AgentId, turns: u32) {
        let still = |live: &&super::Live| live.lingering && live.node.state.turns == turns;
        let Some(live) = self.nodes.get(&id).filter(still) else { return };
        let reason = wording::lingered(self.linger(id).as_secs_f64());
        self.kill_commands(live.children.clone(), &reason);
    }

    /// Kills the background commands among `nodes`.
    pub(super) fn kill_commands(&mut self, nodes: BTreeSet<AgentId>, reason: &str) {
        for id in nodes {
            if self.node(id).descriptor.kind == AgentKind::Command {
                self.halt(id, Halt::Killed, reason);
            }
        }
    }

    /// Lifts a pause, and gives a failed root its parked messages or another turn. A workflow gets
    /// one whenever there is an `input`.
    pub(super) fn resume(&mut self, input: Option<String>) -> Result<()> {
        if self.is_draining() {
            return Err(Error::new(ErrorKind::Draining, format!("{} is pausing", self.id)));
        }
        let root = self.id.root();
        let node = self.node(root);
        let retries =
            self.tally.status == TreeStatus::Failed && node.descriptor.kind == AgentKind::Agent;
        let retry =
            (retries && node.inbox.messages() == 0).then(|| wording::retry(node.answers.last()));
        let text = input.or(retry);
        text.as_deref().map_or(Ok(()), super::mail::check_size)?;
        if retries || text.is_some() {
            self.interrupt(root, wording::REPLACED);
            let state = &mut self.touch(root, Dirt::State).state;
            (state.parked, state.halt) = (false, None);
            self.reopen(root);
            match text {
                Some(text) => _ = self.deliver(root, Sender::Runtime, MailKind::Message, text),
                None => self.review(root),
            }
        }
        self.open_gate();
        Ok(())
    }
}
