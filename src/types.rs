//! The vocabulary every other module shares: ids, messages, log entries and records. Data only.

mod activity;
mod agent;
mod entry;
mod error;
mod id;
mod mail;
mod message;
mod node;
mod outcome;
mod profile;
pub(crate) mod text;
mod time;
mod tree;
mod usage;

pub(crate) use activity::Activity;
pub use activity::Hold;
pub use agent::{AgentInfo, AgentKind, AgentStatus, Approval};
pub use entry::{Compaction, Entry, Event, JournalKey, Logged, Seen, ToolResult};
pub use error::{Error, ErrorKind, Result};
pub use id::{AgentId, CallId, Digest, Seq, TreeId};
pub(crate) use mail::Inbox;
pub use mail::{Mail, MailKind, Sender};
pub use message::{Block, CallResult, Message, Preamble, Reply, ReplyStop, ToolCall, ToolSchema};
pub(crate) use node::{Descriptor, Halt, Link, Node, Span, State, Turn, Worktree};
pub use outcome::{Outcome, StopReason};
pub(crate) use profile::{Profile, SharedProfile};
pub use profile::{SandboxMode, ToolFilter};
pub use time::Timestamp;
pub use tree::{Pause, PauseCause, TreeInfo, TreeStatus};
pub(crate) use tree::{Setup, Tally};
pub use usage::Usage;

/// For `skip_serializing_if`: stored records leave out what is unset.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
