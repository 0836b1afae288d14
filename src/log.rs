//! What happens in a tree: its stored entries, live events, and `tracing` spans.
//!
//! Read entries with [`Runtime::entries`](crate::Runtime::entries) or
//! [`Runtime::follow`](crate::Runtime::follow), and events with
//! [`Runtime::subscribe`](crate::Runtime::subscribe).

pub use crate::ports::{CONTENT_TARGET, LogQuery, SPANS_TARGET};
pub use crate::runtime::Lagged;
pub use crate::types::{
    Compaction, Entry, Event, JournalKey, Logged, Mail, MailKind, Seen, Sender, Seq, ToolResult,
};
