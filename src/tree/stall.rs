//! Pausing a tree that can do nothing more until the operator approves a call.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Effect, Gate, Tree, wording};
use crate::ports::Command;
use crate::types::{AgentId, AgentKind, Pause, PauseCause, TreeStatus};

/// How long a script gets to start another agent before it counts as waiting.
const SCRIPT_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Stall {
    /// Every agent that waits for approval, and some that no longer do.
    pub(super) asking: BTreeSet<AgentId>,
    /// The state of the tree when the last timer was set.
    timed: Option<(u64, usize)>,
}

impl Tree {
    pub(super) fn watch_for_stall(&mut self) {
        let since = self.motion();
        match self.patience() {
            Some(_) if self.active.is_empty() => self.confirm_stall(since),
            Some(wait) if self.stall.timed.replace(since) != Some(since) => {
                self.effects.push(Effect::Timer(wait, Box::new(Command::Stalled { since })));
            }
            _ => {}
        }
    }

    pub(super) fn confirm_stall(&mut self, since: (u64, usize)) {
        if since == self.motion() && self.patience().is_some() {
            let message = wording::awaiting_approvals(self.stall.asking.len());
            self.drain(Some(Pause::new(PauseCause::Approval, message)));
            // They have had their time, and the tree must be free for the operator's answer.
            self.kill_commands(self.active.iter().copied().collect(), wording::PAUSED_FOR_APPROVAL);
        }
    }

    /// Changes whenever an activation begins or ends.
    fn motion(&self) -> (u64, usize) {
        (self.incarnations, self.active.len())
    }

    /// If calls wait for approval and no agent works, how long the workflows and commands that
    /// still run may hold off a pause.
    fn patience(&mut self) -> Option<Duration> {
        let turn = |id: &AgentId| self.nodes.get(id)?.node.state.turn.as_ref();
        self.stall.asking.retain(|id| turn(id).is_some_and(|turn| turn.approval.is_some()));
        let runs = self.gate == Gate::Open && self.tally.status == TreeStatus::Running;
        if !runs || self.stall.asking.is_empty() {
            return None;
        }
        self.active.iter().try_fold(SCRIPT_PATIENCE, |longest, id| {
            let live = &self.nodes[id];
            match live.node.descriptor.kind {
                AgentKind::Command => Some(longest.max(self.linger(*id))),
                // One with no child is at work itself, as on a check.
                AgentKind::Workflow if !live.children.is_empty() => Some(longest),
                _ => None,
            }
        })
    }
}
