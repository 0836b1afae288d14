//! What a tree keeps about each of its agents.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Activity, AgentId, AgentKind, AgentStatus, Approval, CallId, Inbox, JournalKey, Outcome, Seq,
    SharedProfile, StopReason, Timestamp, Usage, is_default,
};

/// Everything stored about an agent but its log.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub(crate) id: AgentId,
    pub(crate) descriptor: Arc<Descriptor>,
    pub(crate) profile: SharedProfile,
    pub(crate) state: State,
    /// The last answer to each message since its parent was last told.
    pub(crate) answers: Vec<Outcome>,
    pub(crate) inbox: Inbox,
}

/// The facts of an agent's creation. They never change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Descriptor {
    pub(crate) parent: Option<AgentId>,
    pub(crate) level: u32,
    /// What `limits.max_depth` counts. A workflow or a command has its owner's depth.
    pub(crate) depth: u32,
    pub(crate) kind: AgentKind,
    pub(crate) label: String,
    pub(crate) provider: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) phase: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) continuable: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) link: Link,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) forked: bool,
    /// For a fork, the stretches of other agents' logs that its history starts with.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) seed: Vec<Span>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) worktree: Option<Worktree>,
    /// Variables for its check. They would keep siblings from sharing a profile.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) check_env: BTreeMap<String, String>,
    pub(crate) created_at: Timestamp,
}

impl Descriptor {
    /// The agent whose worktree this one works in.
    pub(crate) fn worktree_owner(&self) -> Option<AgentId> {
        self.worktree.as_ref().map(|worktree| worktree.owner)
    }

    /// The stretches of log that make up the history of `agent`, whose descriptor this is.
    pub(crate) fn history(&self, agent: AgentId, from: Seq, to: Seq) -> Vec<Span> {
        let inherited = self.seed.iter().filter(|span| span.to >= from);
        (inherited.map(|span| Span { from: span.from.max(from), ..*span }))
            .chain([Span { agent, from, to }])
            .collect()
    }
}

/// Where a child's ending goes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Link {
    /// To its parent's inbox, as a notice.
    #[default]
    Notice,
    /// To its parent's log, as the result of this call.
    Call(CallId),
    /// To its parent's journal.
    Journal(JournalKey),
    /// Nowhere: the host program that started it reads it.
    Host,
}

/// A stretch of one agent's log, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) agent: AgentId,
    pub(crate) from: Seq,
    pub(crate) to: Seq,
}

/// The git worktree that replaces an agent's workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Worktree {
    /// The agent that it was made for. Its descendants share it.
    pub(crate) owner: AgentId,
    /// The owner of the worktree that it was cut from, if not from the tree's workspace.
    pub(crate) within: Option<AgentId>,
    /// The commit that its branch starts from: the parent's HEAD when it was asked for.
    #[serde(default)]
    pub(crate) base: Option<String>,
}

/// What changes about an agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    pub(crate) status: AgentStatus,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) turn: Option<Turn>,
    /// Turns begun.
    pub(crate) turns: u32,
    /// Where the latest one began in the log.
    pub(crate) turn_from: Seq,
    /// Replies logged.
    pub(crate) steps: u32,
    /// Queued messages wait for the next send.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) parked: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) halt: Option<Halt>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) stop_reason: Option<StopReason>,
    /// How often it has ended.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) endings: u32,
    /// A workflow's last attempt was replaced, and has left its children to the next.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) hands_over: bool,
    /// Its parent has heard all of its answers.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) told: bool,
    /// Where its history starts since the last compaction.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) context_from: Seq,
    /// Its history as of its last turn's end, which is what a fork inherits.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) closed: Option<(Seq, Seq)>,
    /// Messages from its parent since `wakes_since`.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) wakes: u32,
    /// Turns in a row that only a job's ending began, since `wakes_since`.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) job_wakes: u32,
    /// The operator's latest message when the two counts were last raised.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) wakes_since: Seq,
    /// An external product's own id for the conversation.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) conversation: Option<String>,
    /// Its worktree must be committed and removed before it ends.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) worktree_open: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) activity: Option<Activity>,
    pub(crate) usage: Usage,
    pub(crate) total: Usage,
    pub(crate) active_at: Timestamp,
}

/// An open turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Turn {
    /// Where its latest reply is in the log.
    pub(crate) reply_at: Seq,
    /// The agent's `steps` when it began.
    pub(crate) steps_before: u32,
    /// Whether it has claimed a message, and so owes an answer of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) asked: bool,
    /// Foreground children that have not ended.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) awaiting: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) approval: Option<Approval>,
    /// Why it must end as soon as it can.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) cancelled: Option<String>,
    /// A session has the work, so after a crash its outcome is unknown.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) dispatched: bool,
}

/// Why an agent takes no more turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Halt {
    /// An ancestor cancelled it. Its parent's next message lifts this.
    Killed,
    /// Its owner killed this command, and so needs no notice of its end.
    Discarded,
    /// The operator stopped it. Only the operator's next message lifts this.
    Stopped,
}
