//! What running code knows of its agent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    Act, Command, NewChild, Receipt, Seat, Session, TreeContext, TreePort, WorkClock, Workspace,
};
use crate::types::{
    Activity, AgentKind, CallId, Descriptor, Entry, Event, Link, Result, SharedProfile, Usage,
};

/// How often a streaming agent tells the store that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// One activation's view: its agent, and the way to speak for it.
pub(crate) struct Scope {
    pub(crate) tree: Arc<dyn TreePort>,
    pub(crate) seat: Seat,
    pub(crate) descriptor: Arc<Descriptor>,
    pub(crate) profile: SharedProfile,
    pub(crate) workspace: Workspace,
    /// Fires when this turn must end.
    pub(crate) cancel: CancellationToken,
    pub(crate) clock: WorkClock,
    /// Charged to the meter, and not yet to the store.
    unbilled: Mutex<Usage>,
    /// The activity last reported, and when.
    pulse: Mutex<Option<(Activity, Instant)>>,
}

impl Scope {
    pub(crate) fn new(
        tree: Arc<dyn TreePort>,
        seat: Seat,
        descriptor: Arc<Descriptor>,
        profile: SharedProfile,
        cancel: CancellationToken,
    ) -> Self {
        let worktree = descriptor.worktree_owner();
        let workspace = tree.context().workspace(worktree, &profile);
        Self {
            tree,
            seat,
            descriptor,
            profile,
            workspace,
            cancel,
            clock: WorkClock::default(),
            unbilled: Mutex::default(),
            pulse: Mutex::default(),
        }
    }

    pub(crate) fn context(&self) -> &TreeContext {
        self.tree.context()
    }

    /// Queues `entries` and `act` at once. Await the answer before any effect that rests on them.
    pub(crate) fn submit(
        &self,
        entries: Vec<Entry>,
        act: Act,
    ) -> BoxFuture<'static, Result<Receipt>> {
        self.tree.submit(self.command(entries, act), None)
    }

    pub(crate) fn act(&self, act: Act) -> BoxFuture<'static, Result<Receipt>> {
        self.submit(Vec::new(), act)
    }

    pub(crate) fn command(&self, entries: Vec<Entry>, act: Act) -> Command {
        let spent = std::mem::take(&mut *self.unbilled.lock());
        Command::Work { seat: self.seat, entries, spent, act }
    }

    /// Starts a background command or a workflow under this agent, as the act of `call`.
    /// A command's `session` gets its one turn, with `input` as the prompt, after the commit.
    pub(crate) async fn start_job(
        &self,
        call: CallId,
        link: Link,
        label: &str,
        input: String,
        session: Option<Box<dyn Session>>,
    ) -> Result<Receipt> {
        let kind = if session.is_some() { AgentKind::Command } else { AgentKind::Workflow };
        let child = NewChild::new(kind, label, input, self.profile.for_job(), link);
        let command = self.command(Vec::new(), Act::Spawn { call: Some(call), child });
        self.tree.submit(command, session).await
    }

    pub(crate) fn charge(&self, usage: Usage) {
        super::spans::spent(&usage);
        self.context().meter.charge(usage);
        *self.unbilled.lock() += usage;
    }

    /// Passes streamed text to subscribers.
    pub(crate) fn delta(&self, text: &str) {
        let events = &self.context().events;
        if !text.is_empty() && events.receiver_count() > 0 {
            events.send(Event::Delta { agent: self.seat.agent, text: text.into() }).ok();
        }
    }

    /// Stores what the agent is doing, if that is news or the last word is getting old.
    pub(crate) fn progress(&self, activity: Activity) {
        let mut pulse = self.pulse.lock();
        if pulse.as_ref().is_none_or(|(last, at)| *last != activity || at.elapsed() > HEARTBEAT) {
            *pulse = Some((activity.clone(), Instant::now()));
            drop(self.act(Act::Progress(activity)));
        }
    }

    /// Notes that a step has begun, which the supervisor has stored by itself.
    pub(crate) fn assume_thinking(&self) {
        *self.pulse.lock() = Some((Activity::Thinking, Instant::now()));
    }
}
