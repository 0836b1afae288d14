//! The traits that hosts implement, and the narrow handle through which tools, sessions and
//! workflows reach their tree's supervisor.

mod clock;
mod command;
mod hook;
mod provider;
mod query;
mod request;
mod scope;
pub(crate) mod spans;
mod tool;
mod tree;
mod workspace;

use clock::WorkClock;
pub(crate) use command::{Act, Command, Exit, NewChild, Order, RESTART_BACKOFF, Receipt, Seat};
pub use hook::{Hook, Step, StepDecision};
pub(crate) use provider::unsupported;
pub use provider::{
    Capabilities, Plan, Provider, ProviderInfo, Session, SessionContext, StartError, StartRequest,
};
pub use query::{AgentQuery, AgentScope, LogQuery, TreeQuery};
pub(crate) use query::{Log, first_turn};
pub use request::ChildRequest;
pub(crate) use request::Definition;
pub(crate) use scope::Scope;
pub use spans::{CONTENT_TARGET, SPANS_TARGET};
pub use tool::{AnyTool, CallContext, Effect, Tool, ToolOutput, ToolSpec};
pub(crate) use tool::{Output, Toolset};
pub(crate) use tree::{Meter, Terms, TreeContext, TreePort};
pub use workspace::Workspace;
