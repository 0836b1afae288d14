//! Trees of LLM agents as supervised actors, durable on SQLite.
//!
//! A [`Runtime`] runs trees. Every step is committed before it has an effect, so a tree goes on
//! after a crash with nothing lost and no reply requested again. This program needs `tokio` with
//! its `macros` and `rt` features, and `serde_json`. Its model is scripted, so it needs no key:
//!
//! ```
//! use rookery::testing::{Say, ScriptedModel};
//! use rookery::{Runtime, Settings};
//! use serde_json::json;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> rookery::Result<()> {
//!     let model = ScriptedModel::new(async |talk| match (talk.task(), talk.step()) {
//!         ("Count the rooks.", 0) => Say::call("subagent", json!({ "prompt": "Count the elm." })),
//!         ("Count the elm.", _) => Say::text("12 rooks"),
//!         _ if talk.heard().contains("12 rooks") => Say::text("There are 12."),
//!         _ => Say::text("Waiting for the count."),
//!     });
//!     let builder = Runtime::builder(Settings::default()).model("scripted", model);
//!     let runtime = builder.agent_tools().build().await?;
//!
//!     let finish = runtime.run("Count the rooks.").await?;
//!     assert_eq!(finish.outcome.unwrap().text, "There are 12.");
//!     Ok(())
//! }
//! ```
//!
//! A runtime has only what its [`Builder`] is given. This one has a real model, a store on disk,
//! and tools that work in the current folder:
//!
//! ```no_run
//! # async fn build() -> rookery::Result<rookery::Runtime> {
//! let mut settings = rookery::Settings::default();
//! settings.set("model.default=anthropic/claude-sonnet-5-6")?;
//! settings.environment = rookery::settings::Secrets::from_env(); // for ANTHROPIC_API_KEY
//! let builder = rookery::Runtime::builder(settings).store("/var/lib/mine/agents.db");
//! builder.agent_tools().workflow_tools().workspace_tools().build().await
//! # }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Add a tool, a provider, a model or a hook | [`tool`], [`provider`], [`model`], [`Hook`] |
//! | Keep an agent for each user | [`Runtime::root`], [`Runtime::send`], [`Runtime::answer`] |
//! | Start children yourself | [`Runtime::spawn`], [`Runtime::spawn_continuable`] |
//! | Run a script, a loop or a table | [`workflow`] |
//! | Watch | [`Runtime::subscribe`], [`Runtime::follow`], [`log`] |
//! | Survive a deploy | [`Runtime::shutdown`], [`Runtime::recover`] |

mod agent;
pub mod log;
pub mod model;
mod ports;
mod process;
pub mod provider;
mod runtime;
pub mod settings;
mod store;
mod supervisor;
pub mod testing;
pub mod tool;
mod tree;
mod types;
pub mod workflow;

pub use async_trait::async_trait;
pub use tokio_util::sync::CancellationToken;

pub use self::ports::{
    AgentQuery, AgentScope, ChildRequest, Hook, Step, StepDecision, TreeQuery, Workspace,
};
pub use self::runtime::{
    Builder, Finding, Finish, MapResults, MapRow, Outgoing, Revision, Run, Runtime, Sent,
    TreeRequest,
};
#[doc(no_inline)]
pub use self::settings::Settings;
#[cfg(feature = "postgres")]
pub use self::store::without_password;
pub use self::types::{
    AgentId, AgentInfo, AgentKind, AgentStatus, Approval, CallId, Digest, Error, ErrorKind, Hold,
    Outcome, Pause, PauseCause, Result, SandboxMode, StopReason, Timestamp, ToolFilter, TreeId,
    TreeInfo, TreeStatus, Usage,
};
