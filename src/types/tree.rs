use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentKind, Digest, Seq, Timestamp, TreeId, Usage};

/// Where a tree stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TreeStatus {
    /// It has work. If no process owns it, its owner died and it can be resumed.
    Running,
    /// It has work, and waits to be resumed.
    Paused,
    /// Its root completed.
    #[default]
    Completed,
    /// Its root ended in any other way.
    Failed,
    /// The operator stopped its root.
    Stopped,
}

impl TreeStatus {
    /// Whether it has no work left.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Running | Self::Paused)
    }
}

impl fmt::Display for TreeStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why a tree is paused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    /// The kind of reason.
    pub cause: PauseCause,
    /// The reason, and what to do about it.
    pub message: String,
}

impl Pause {
    /// A pause for `cause`.
    pub fn new(cause: PauseCause, message: impl fmt::Display) -> Self {
        Self { cause, message: message.to_string() }
    }
}

/// The kinds of [`Pause`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PauseCause {
    /// A person asked, as with Ctrl-C.
    Operator,
    /// `limits.max_tokens` or `limits.max_cost_usd` is spent.
    Budget,
    /// An endpoint or an external product would fail every agent.
    Endpoint,
    /// All that is left waits for approvals.
    Approval,
}

/// A tree as last committed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TreeInfo {
    /// Its id.
    pub id: TreeId,
    /// The key that its host gave it.
    pub key: Option<String>,
    /// Its root's short description.
    pub label: String,
    /// What runs its root.
    pub kind: AgentKind,
    /// The folder that it works in.
    pub workspace: PathBuf,
    /// Where it stands.
    pub status: TreeStatus,
    /// Why, if it is paused.
    pub pause: Option<Pause>,
    /// Whether a live process owns it.
    pub owned: bool,
    /// How many agents and jobs it has had, the root included.
    pub agents: u32,
    /// How many of them have not ended.
    pub working: u32,
    /// What they have spent.
    pub usage: Usage,
    /// The end of its log.
    pub seq: Seq,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it last changed.
    pub updated_at: Timestamp,
}

impl TreeInfo {
    /// Its status in words, which are `cut off` if it has work and its owner has died.
    pub fn standing(&self) -> String {
        match self.status {
            TreeStatus::Running if !self.owned => "cut off".into(),
            status => status.to_string(),
        }
    }
}

/// What a tree is given at its start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// Its settings, without secrets.
    pub(crate) settings: Value,
    /// The workspace's `AGENTS.md`, read once so that the system prompt never shifts.
    pub(crate) instructions: String,
    /// The hash of the request that started it, if its host gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fingerprint: Option<Digest>,
    /// What its file tools refuse, whichever process runs it. A `--config` file is among them.
    #[serde(default)]
    pub(crate) private: BTreeSet<String>,
}

/// What changes about a tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tally {
    pub(crate) status: TreeStatus,
    pub(crate) pause: Option<Pause>,
    pub(crate) seq: Seq,
    /// Nodes created, which is also the next one's ordinal.
    pub(crate) nodes: u32,
    /// Children that count against `limits.max_agents`.
    pub(crate) counted: u32,
    pub(crate) working: u32,
    pub(crate) usage: Usage,
    /// The operator's latest message.
    pub(crate) operator_seq: Seq,
    pub(crate) updated_at: Timestamp,
}
