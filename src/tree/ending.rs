//! How an agent ends, how its parent hears of it, and how it is opened again.

use super::{Dirt, Effect, Tree, wording};
use crate::types::{
    AgentId, AgentKind, AgentStatus, Entry, Halt, Link, Mail, MailKind, Node, Outcome, Sender,
    StopReason, ToolResult, TreeStatus,
};

impl Tree {
    /// Keeps what a turn came to. A turn that was `asked` nothing, such as one that a report
    /// began, revises the answer before it, but hides no failure from a parent.
    pub(super) fn conclude(&mut self, id: AgentId, mut outcome: Outcome, asked: bool) {
        let node = self.touch(id, Dirt::Answers);
        node.state.stop_reason = Some(outcome.stop_reason);
        if std::mem::take(&mut node.state.told) || (asked && id.is_root()) {
            node.answers.clear();
        }
        if !asked
            && let Some(revised) = node
                .answers
                .pop_if(|last| last.is_completed() || !outcome.is_completed() || id.is_root())
            && outcome.text.is_empty()
            && outcome.value.is_none()
        {
            outcome.text = revised.answer();
        }
        node.answers.push(outcome);
    }

    pub(super) fn wrapped(&mut self, id: AgentId, branch: Result<Option<String>, String>) {
        self.live_mut(id).crashes = 0;
        let node = self.touch(id, Dirt::Answers);
        node.state.worktree_open = false;
        match (branch, node.answers.last_mut()) {
            (Ok(branch), Some(last)) => last.branch = branch,
            (Err(cause), Some(last)) => {
                let cause =
                    last.error.iter().fold(cause, |cause, first| format!("{first}; {cause}"));
                (last.stop_reason, last.error) = (StopReason::Error, Some(cause));
                node.state.stop_reason = Some(StopReason::Error);
            }
            (_, None) => {}
        }
    }

    /// Makes `id` and its ancestors unfinished again, from the root down.
    pub(super) fn reopen(&mut self, id: AgentId) {
        let has_ended = |id: &AgentId| self.node(*id).state.status == AgentStatus::Ready;
        let ended: Vec<_> = self.lineage(id).take_while(has_ended).collect();
        for &id in ended.iter().rev() {
            self.tally.working += 1;
            self.join_parent(id);
            let node = self.touch(id, Dirt::Answers);
            node.state.status = AgentStatus::Idle;
            let descriptor = node.descriptor.clone();
            if id.is_root() {
                self.set_status(TreeStatus::Running, None);
            } else {
                let (provider, label) = (descriptor.provider.clone(), descriptor.label.clone());
                self.log(id, Entry::Started { kind: descriptor.kind, provider, label });
            }
        }
        ended.into_iter().skip(1).for_each(|ancestor| self.review(ancestor));
    }

    /// Ends an agent that has nothing more to do, and gives its parent.
    pub(super) fn end(&mut self, id: AgentId) -> Option<AgentId> {
        self.tally.working -= 1;
        self.effects.push(Effect::Release(id));
        // A root has no parent to tell of parked messages, and must not seem to have read them.
        let Node { state, inbox, .. } = self.node(id);
        if id.is_root() && inbox.messages() > 0 && state.stop_reason == Some(StopReason::Completed)
        {
            let cause = wording::left_parked(inbox.messages());
            self.conclude(id, Outcome::ended(StopReason::Aborted, cause), false);
        }
        let node = self.touch(id, Dirt::Answers);
        (node.state.status, node.state.activity) = (AgentStatus::Ready, None);
        let (stop_reason, halt) = (node.state.stop_reason.unwrap_or_default(), node.state.halt);
        let (parent, kind) = (node.descriptor.parent, node.descriptor.kind);
        let Some(parent) = parent else {
            let status = match stop_reason {
                StopReason::Completed => TreeStatus::Completed,
                _ if halt == Some(Halt::Stopped) => TreeStatus::Stopped,
                _ => TreeStatus::Failed,
            };
            self.set_status(status, None);
            return None;
        };
        let untold = !node.state.told && halt != Some(Halt::Discarded);
        self.log(id, Entry::Ended { stop_reason });
        if untold {
            self.tell(parent, id);
        }
        let node = &mut self.live_mut(id).node;
        (node.state.told, node.state.endings) = (true, node.state.endings + 1);
        node.answers.drain(..node.answers.len().saturating_sub(1));
        let above = self.live_mut(parent);
        above.children.remove(&id);
        above.commands -= usize::from(kind == AgentKind::Command);
        Some(parent)
    }

    /// Passes a child's ending to its parent, in the way that the parent asked for. A child
    /// that the operator woke again has used that way up, and sends a notice.
    fn tell(&mut self, parent: AgentId, id: AgentId) {
        let node = self.node(id);
        let last = node.answers.last().cloned().unwrap_or_default();
        match (&node.descriptor.link, node.state.endings) {
            (Link::Host, _) => {}
            (Link::Journal(key), 0) => {
                self.log(
                    parent,
                    Entry::Settled { key: key.clone(), child: Some(id), outcome: last },
                );
            }
            (Link::Journal(_), _) => {}
            (&Link::Call(call), 0) => {
                let text = wording::foreground_result(node);
                let turn = self.touch(parent, Dirt::State).state.turn.as_mut();
                if let Some(turn) = turn.filter(|turn| call.step > turn.steps_before) {
                    turn.awaiting -= 1;
                    let is_error = !last.is_completed();
                    let result = ToolResult { is_error, ..ToolResult::ok(call, text) };
                    self.log(parent, Entry::CallEnded(result));
                }
            }
            (Link::Notice | Link::Call(_), _) => {
                let from =
                    if node.descriptor.kind.is_job() { Sender::Job(id) } else { Sender::Child(id) };
                let (status, text) = (wording::status(node), wording::answers(&node.answers));
                let wakes = self.news_wakes() || !node.answers.iter().all(Outcome::is_completed);
                let seq = self.next_seq();
                self.post(parent, Mail { seq, from, kind: MailKind::Notice, status, text, wakes });
            }
        }
    }
}
