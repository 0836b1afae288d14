use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Activity, AgentId, CallId, Descriptor, Hold, State, StopReason, Timestamp, Usage};

/// What runs a node of a tree. All four are created, ended, stopped and resumed alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AgentKind {
    /// Rookery's own model loop.
    #[default]
    Agent,
    /// Another product, through a provider's session.
    External,
    /// A script.
    Workflow,
    /// A background command or terminal send.
    Command,
}

impl AgentKind {
    /// Whether its parent knows it as a job, rather than as a child.
    pub(crate) fn is_job(self) -> bool {
        matches!(self, Self::Workflow | Self::Command)
    }

    /// How `id`, which is of this kind, is written.
    pub(crate) fn name(self, id: AgentId) -> String {
        if self.is_job() && !id.is_root() { id.as_job() } else { id.to_string() }
    }
}

/// Whether an agent has work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AgentStatus {
    /// Working, or queued to.
    Running,
    /// Waiting on children, jobs or an approval.
    Idle,
    /// Ended. A continuable agent wakes at its next message.
    #[default]
    Ready,
}

impl fmt::Display for AgentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for AgentStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A tool call that waits for the operator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// The call.
    pub call: CallId,
    /// The tool's name.
    pub tool: String,
    /// Its arguments, as JSON text.
    pub arguments: String,
}

/// An agent as last committed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AgentInfo {
    /// Its id.
    pub id: AgentId,
    /// Its parent; `None` for a root.
    pub parent: Option<AgentId>,
    /// How many ancestors it has, workflows included.
    pub level: u32,
    /// What runs it.
    pub kind: AgentKind,
    /// Its short description.
    pub label: String,
    /// The provider that started it.
    pub provider: String,
    /// The workflow phase that started it.
    pub phase: Option<String>,
    /// Whether it takes follow-up messages.
    pub continuable: bool,
    /// Whether it has work.
    pub status: AgentStatus,
    /// What it is doing: a tool's name, `thinking`, `queued`, or the reason for a wait.
    pub activity: Option<String>,
    /// What keeps it from its work, if its endpoint does.
    pub hold: Option<Hold>,
    /// The call that waits for the operator.
    pub approval: Option<Approval>,
    /// How its latest turn ended.
    pub stop_reason: Option<StopReason>,
    /// How many replies its model has given.
    pub steps: u32,
    /// What it spent itself.
    pub usage: Usage,
    /// What it and its descendants spent.
    pub total: Usage,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it last made progress.
    pub active_at: Timestamp,
}

impl AgentInfo {
    /// Its id as people and models see it: `jb_…` for a job, and `ag_…` for any other.
    pub fn name(&self) -> String {
        self.kind.name(self.id)
    }

    pub(crate) fn new(id: AgentId, descriptor: Descriptor, state: State) -> Self {
        Self {
            id,
            parent: descriptor.parent,
            level: descriptor.level,
            kind: descriptor.kind,
            label: descriptor.label,
            provider: descriptor.provider,
            phase: descriptor.phase,
            continuable: descriptor.continuable,
            status: state.status,
            activity: state.activity.as_ref().map(Activity::to_string),
            hold: state.activity.as_ref().and_then(Activity::hold),
            approval: state.turn.and_then(|turn| turn.approval),
            stop_reason: state.stop_reason,
            steps: state.steps,
            usage: state.usage,
            total: state.total,
            created_at: descriptor.created_at,
            active_at: state.active_at,
        }
    }
}
