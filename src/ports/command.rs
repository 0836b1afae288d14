//! What can be asked of a tree.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::text::headline;
use crate::types::{
    Activity, AgentId, AgentKind, Approval, CallId, Entry, Link, Mail, Outcome, Pause, Seq,
    SharedProfile, Usage,
};

/// The wait before each restart of an activation or a provider that has panicked.
pub(crate) const RESTART_BACKOFF: [Duration; 3] =
    [Duration::from_millis(25), Duration::from_millis(125), Duration::from_millis(525)];

/// One request to a supervisor. It is applied whole or refused whole.
#[derive(Debug)]
pub(crate) enum Command {
    /// From an activation: log `entries`, charge `spent`, then do `act`, all in one commit.
    Work { seat: Seat, entries: Vec<Entry>, spent: Usage, act: Act },
    /// From a person or the host program.
    Order(Order),
    /// The host program starts a child under `parent`.
    Adopt { parent: AgentId, child: NewChild },
    /// Lifts a pause. A failed root tries again, and a workflow root takes `input` as its new one.
    Resume { input: Option<String> },
    /// Goes on with a tree whose owner went away, unless it is paused.
    Recover,
    /// Starts nothing more, and records why. With no reason the tree stays `running`, for the
    /// next owner to pick up.
    Drain(Option<Pause>),
    /// Nothing has begun or ended for a while, if the tree is still as it was `since`.
    Stalled { since: (u64, usize) },
    /// `agent` has been idle for `jobs.linger_s` since its turn number `turns`.
    Linger { agent: AgentId, turns: u32 },
}

/// An activation's right to speak for its agent. A later activation makes it stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub(crate) agent: AgentId,
    pub(crate) incarnation: u64,
}

/// What an activation asks for. Where an act has a `call`, that call's result commits with it.
#[derive(Debug)]
pub(crate) enum Act {
    /// Nothing beyond the entries.
    Record,
    /// Claims the mail that joins the running turn, just before a model request.
    Step,
    /// Says what the agent is doing, and that it is alive.
    Progress(Activity),
    /// As `Progress`, for a tool or a check: the agent has no need of the model meanwhile.
    Running(Activity),
    /// Says that a session is about to get this turn's work.
    Dispatched,
    /// Keeps an external product's id for the conversation.
    Conversation(String),
    Spawn {
        call: Option<CallId>,
        child: NewChild,
    },
    Send {
        call: CallId,
        to: AgentId,
        text: String,
        steer: bool,
    },
    Interrupt {
        call: CallId,
        target: AgentId,
    },
    /// Cancels one of the agent's own children or jobs, and all beneath it.
    Kill {
        call: CallId,
        target: AgentId,
    },
    Report {
        call: CallId,
        text: String,
    },
    Ask(Approval),
    /// The activation's last word.
    Exit(Exit),
}

/// How an activation ends.
#[derive(Debug)]
pub(crate) enum Exit {
    /// The turn is over.
    Ended(Outcome),
    /// The turn stays open, to go on when nothing holds it up any more.
    Yielded,
    /// The turn stays open, and the whole tree must pause.
    Paused(Pause),
    /// The activation panicked.
    Crashed(String),
    /// The agent's worktree is closed: its branch if it changed anything, or what went wrong.
    Wrapped(Result<Option<String>, String>),
}

/// A child that its provider has accepted.
#[derive(Clone, Debug)]
pub(crate) struct NewChild {
    pub(crate) kind: AgentKind,
    pub(crate) label: String,
    pub(crate) provider: String,
    pub(crate) phase: Option<String>,
    /// Its first message. For a workflow, its input.
    pub(crate) prompt: String,
    pub(crate) profile: SharedProfile,
    pub(crate) link: Link,
    pub(crate) continuable: bool,
    /// Whether its history starts with its parent's completed turns.
    pub(crate) forked: bool,
    /// Whether it gets a worktree of its own.
    pub(crate) isolated: bool,
    /// The commit to cut that from.
    pub(crate) base: Option<String>,
    pub(crate) check_env: BTreeMap<String, String>,
    /// Whether it counts against `limits.max_agents`.
    pub(crate) counted: bool,
}

impl NewChild {
    /// A one-shot node that the runtime runs itself, in its parent's workspace.
    pub(crate) fn new(
        kind: AgentKind,
        label: &str,
        prompt: String,
        profile: SharedProfile,
        link: Link,
    ) -> Self {
        Self {
            kind,
            label: headline(label, 80),
            provider: kind.to_string(),
            phase: None,
            prompt,
            profile,
            link,
            continuable: false,
            forked: false,
            isolated: false,
            base: None,
            check_env: BTreeMap::new(),
            counted: false,
        }
    }
}

/// What the operator may ask. An order can wait in the store for the tree's owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Order {
    Send {
        to: AgentId,
        text: String,
        steer: bool,
    },
    Interrupt {
        agent: AgentId,
    },
    Stop {
        agent: AgentId,
    },
    /// Allows a call, or denies it for a reason.
    Decide {
        agent: AgentId,
        call: CallId,
        denial: Option<String>,
    },
}

impl Order {
    pub(crate) fn target(&self) -> AgentId {
        match *self {
            Self::Send { to: agent, .. }
            | Self::Interrupt { agent }
            | Self::Stop { agent }
            | Self::Decide { agent, .. } => agent,
        }
    }
}

/// A supervisor's answer, given once the command's commit is durable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Receipt {
    /// The child that was started, or the agent that was sent to.
    pub(crate) agent: Option<AgentId>,
    /// The id of the message that was sent.
    pub(crate) message: Option<Seq>,
    /// The result that was logged for the act's call, unless it comes later.
    #[serde(skip)]
    pub(crate) result: Option<String>,
    /// The mail that a step claimed.
    #[serde(skip)]
    pub(crate) mail: Vec<Mail>,
    /// For [`Act::Record`]: a child or a job is sure to give the agent another turn.
    #[serde(skip)]
    pub(crate) expects_news: bool,
}
