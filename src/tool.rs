//! What agents can call.
//!
//! Implement [`Tool`] and add it with [`Builder::tool`](crate::Builder::tool). That needs the
//! crates `anyhow`, `serde` and `schemars`. The built-in tools come in sets, such as
//! [`Builder::workspace_tools`](crate::Builder::workspace_tools).
//!
//! ```
//! use rookery::tool::{CallContext, Effect, Tool, ToolOutput, ToolSpec};
//!
//! struct Count;
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Args {
//!     /// The text whose words to count
//!     text: String,
//! }
//!
//! #[rookery::async_trait]
//! impl Tool for Count {
//!     type Args = Args;
//!
//!     fn spec(&self) -> ToolSpec {
//!         ToolSpec::new::<Args>("count", "Count words.").effect(Effect::ReadOnly)
//!     }
//!
//!     async fn call(&self, args: Args, _: CallContext<'_>) -> anyhow::Result<ToolOutput> {
//!         Ok(args.text.split_whitespace().count().to_string().into())
//!     }
//! }
//! ```

mod control;
pub(crate) mod definition;
mod delegate;
mod job;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
pub(crate) mod workflow;
pub(crate) mod workspace;

pub(crate) use self::control::{AgentTools, Report};
pub use crate::ports::{AnyTool, CallContext, Effect, Tool, ToolOutput, ToolSpec};
