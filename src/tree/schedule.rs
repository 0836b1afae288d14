//! Who runs next. An agent gets an activation only when its endpoint has room for it, so a
//! queued agent costs a few hundred bytes and no history.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::{Dirt, Effect, Gate, Live, Tree};
use crate::model;
use crate::ports::{Command, RESTART_BACKOFF, Seat};
use crate::types::{
    Activity, AgentId, AgentKind, AgentStatus, Descriptor, Mail, SharedProfile, State, StopReason,
};

/// Activations that may want the model for each slot of an endpoint: one asking, and one that
/// gets ready meanwhile.
const PLACES_PER_SLOT: usize = 2;

/// An agent's next stretch of work.
#[derive(Debug)]
pub(crate) struct Activation {
    pub(crate) seat: Seat,
    pub(crate) descriptor: Arc<Descriptor>,
    pub(crate) profile: SharedProfile,
    pub(crate) state: State,
    pub(crate) duty: Duty,
    /// How long to wait first, after a panic.
    pub(crate) backoff: Option<Duration>,
}

/// What an activation is for.
#[derive(Debug)]
pub(crate) enum Duty {
    /// A turn that has just claimed this mail.
    Begin(Vec<Mail>),
    /// A turn that is open in the log.
    Continue,
    /// Closing the agent's worktree.
    Wrap,
}

#[derive(Debug, Default)]
pub(super) struct Queues {
    /// Those with something to wind up, which happens even while nothing may start.
    urgent: Vec<AgentId>,
    /// Those that need no model slot.
    free: Vec<AgentId>,
    lanes: BTreeMap<String, Lane>,
}

/// The agents that share one pool of slots.
#[derive(Debug, Default)]
struct Lane {
    waiting: VecDeque<AgentId>,
    thinking: usize,
}

/// What a node without an activation needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Turn,
    /// Its cancelled turn or its worktree must be closed.
    WindUp,
    /// Only others can move it on.
    Wait,
    End,
}

impl Live {
    fn has_message(&self) -> bool {
        !self.node.state.parked && self.node.inbox.messages() > 0
    }

    /// A one-shot agent has one answer. If it has failed to give that, news must not wake it, or
    /// whatever it said to the news would pass for the answer.
    pub(super) fn has_failed_for_good(&self) -> bool {
        let has_failed = self.node.state.stop_reason.is_some_and(|it| it != StopReason::Completed);
        has_failed && !self.node.descriptor.continuable && !self.has_message()
    }

    pub(super) fn need(&self) -> Need {
        let (state, inbox) = (&self.node.state, &self.node.inbox);
        let alone = self.children.is_empty();
        let has_message = self.has_message();
        let has_work = match self.node.descriptor.kind {
            // A new attempt must not adopt children that are being cancelled.
            AgentKind::Workflow => has_message && (alone || state.hands_over),
            _ if self.has_failed_for_good() => false,
            _ => has_message || inbox.wake_owed() || (alone && inbox.has_notice()),
        };
        match &state.turn {
            Some(turn) if turn.cancelled.is_some() => Need::WindUp,
            Some(turn) if turn.awaiting > 0 || turn.approval.is_some() => Need::Wait,
            Some(_) => Need::Turn,
            None if has_work && state.halt.is_none() => Need::Turn,
            None if !alone => Need::Wait,
            None if state.worktree_open => Need::WindUp,
            None => Need::End,
        }
    }
}

impl Tree {
    /// Looks at a node after a change, and queues it, leaves it waiting or ends it. An ending
    /// is a change for its parent in turn.
    pub(super) fn review(&mut self, mut id: AgentId) {
        loop {
            let live = &self.nodes[&id];
            if live.incarnation.is_some() || live.node.state.status == AgentStatus::Ready {
                return;
            }
            match live.need() {
                Need::Turn => return self.enqueue(id),
                Need::WindUp => return self.queues.urgent.push(id),
                Need::Wait => return self.idle(id),
                Need::End => match self.end(id) {
                    Some(parent) => id = parent,
                    None => return,
                },
            }
        }
    }

    fn enqueue(&mut self, id: AgentId) {
        if std::mem::replace(&mut self.live_mut(id).queued, true) {
            return;
        }
        self.show(id, AgentStatus::Running, Activity::Queued);
        match self.lane(id) {
            Some(lane) => lane.waiting.push_back(id),
            None => self.queues.free.push(id),
        }
    }

    fn idle(&mut self, id: AgentId) {
        let linger = self.linger(id);
        let live = self.live_mut(id);
        let (turns, turn) = (live.node.state.turns, live.node.state.turn.as_ref());
        let activity = if turn.is_some_and(|turn| turn.approval.is_some()) {
            self.stall.asking.insert(id);
            "waiting for approval"
        } else if turn.is_some() || live.commands < live.children.len() {
            "waiting for children"
        } else {
            if !std::mem::replace(&mut live.lingering, true) {
                self.effects
                    .push(Effect::Timer(linger, Box::new(Command::Linger { agent: id, turns })));
            }
            "waiting for jobs"
        };
        self.show(id, AgentStatus::Idle, Activity::other(activity));
    }

    /// How long `id` waits for its background commands. An agent's own timeout bounds that too.
    pub(super) fn linger(&self, id: AgentId) -> Duration {
        let timeout = self.node(id).profile.timeout_s.map_or(Duration::MAX, Duration::from_secs);
        Duration::from_secs_f64(self.settings.jobs.linger_s).min(timeout)
    }

    fn show(&mut self, id: AgentId, status: AgentStatus, activity: Activity) {
        let state = &self.node(id).state;
        if state.status != status || state.activity.as_ref() != Some(&activity) {
            let state = &mut self.touch(id, Dirt::State).state;
            (state.status, state.activity) = (status, Some(activity));
        }
    }

    fn lane(&mut self, id: AgentId) -> Option<&mut Lane> {
        let node = &self.nodes[&id].node;
        if node.descriptor.kind != AgentKind::Agent {
            return None;
        }
        let pool = model::pool(&self.settings, node.profile.model.as_deref());
        Some(self.queues.lanes.entry(pool.to_owned()).or_default())
    }

    /// Notes whether an active agent wants the model. One that runs a tool leaves its place to
    /// the next in its lane.
    pub(super) fn set_thinking(&mut self, id: AgentId, thinking: bool) {
        if std::mem::replace(&mut self.live_mut(id).thinking, thinking) != thinking
            && let Some(lane) = self.lane(id)
        {
            lane.thinking = if thinking { lane.thinking + 1 } else { lane.thinking - 1 };
        }
    }

    pub(super) fn schedule(&mut self) {
        while let Some(next) = self.next_in_line() {
            next.into_iter().for_each(|id| self.activate(id));
        }
    }

    fn next_in_line(&mut self) -> Option<Vec<AgentId>> {
        let mut next = std::mem::take(&mut self.queues.urgent);
        if self.gate == Gate::Open {
            next.append(&mut self.queues.free);
            for (pool, lane) in &mut self.queues.lanes {
                let places = PLACES_PER_SLOT * model::slots(&self.settings, pool);
                let room = places.saturating_sub(lane.thinking).min(lane.waiting.len());
                next.extend(lane.waiting.drain(..room));
            }
        }
        (!next.is_empty()).then_some(next)
    }

    /// Gives `id` an activation, unless what it was queued for has gone meanwhile.
    fn activate(&mut self, id: AgentId) {
        let Some(live) = self.nodes.get_mut(&id) else { return };
        live.queued = false;
        if live.incarnation.is_some() || live.node.state.status == AgentStatus::Ready {
            return;
        }
        let (need, in_turn) = (live.need(), live.node.state.turn.is_some());
        let duty = match need {
            Need::Wait | Need::End => return,
            Need::Turn if self.gate != Gate::Open => return self.enqueue(id),
            Need::Turn | Need::WindUp if in_turn => Duty::Continue,
            Need::WindUp => Duty::Wrap,
            Need::Turn => match self.begin_turn(id) {
                Some(mail) => Duty::Begin(mail),
                None => return self.review(id),
            },
        };
        self.active.insert(id);
        self.incarnations += 1;
        let seat = Seat { agent: id, incarnation: self.incarnations };
        self.set_thinking(id, need == Need::Turn);
        let activity = match self.node(id).descriptor.kind {
            AgentKind::Agent => Activity::Thinking,
            _ => Activity::other("running"),
        };
        self.show(id, AgentStatus::Running, activity);
        self.touch(id, Dirt::State).state.active_at = self.now;
        let live = self.live_mut(id);
        live.incarnation = Some(seat.incarnation);
        let activation = Activation {
            seat,
            descriptor: live.node.descriptor.clone(),
            profile: live.node.profile.clone(),
            state: live.node.state.clone(),
            duty,
            backoff: live.crashes.checked_sub(1).map(|earlier| RESTART_BACKOFF[earlier]),
        };
        self.effects.push(Effect::Activate(Box::new(activation)));
    }
}
