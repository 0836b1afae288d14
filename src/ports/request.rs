use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::types::{SandboxMode, ToolFilter};

/// A child to start. What is unset is inherited from its parent, except the persona.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChildRequest {
    /// Its task.
    pub prompt: String,
    /// Its short description. Unset, the prompt's first line.
    pub label: Option<String>,
    /// The provider that starts it. Unset, `spawn`.
    pub provider: Option<String>,
    /// The name of an agent definition that supplies its persona, tools and model.
    pub definition: Option<String>,
    /// Its model. Needs the `agent_options` capability.
    pub model: Option<String>,
    /// Who it is told it is. Needs the `persona` capability.
    pub persona: Option<String>,
    /// Its tools, within what its parent may grant. Needs the `tool_filter` capability.
    pub tools: Option<ToolFilter>,
    /// The tools that it may give its own children. Unset, those that it has.
    pub grant: Option<ToolFilter>,
    /// The JSON Schema of its answer. Needs the `output_schema` capability.
    pub output_schema: Option<Value>,
    /// The most bytes that this answer may take as JSON. A longer one is asked for again.
    pub max_output_bytes: Option<usize>,
    /// A depth cap for it and its descendants. Needs the `depth_limit` capability.
    pub max_depth: Option<u32>,
    /// A sandbox narrower than its parent's.
    pub sandbox: Option<SandboxMode>,
    /// Its working directory, inside the workspace.
    pub cwd: Option<PathBuf>,
    /// Whether it works in a git worktree of its own.
    pub isolated: bool,
    /// A command that must exit 0 before its answer counts. It gets three attempts.
    pub check: Option<String>,
    /// More environment variables for that command. They are stored.
    pub check_env: BTreeMap<String, String>,
    /// How many seconds a turn may work.
    pub timeout_s: Option<u64>,
    /// The workflow phase that it belongs to.
    pub phase: Option<String>,
}

impl ChildRequest {
    /// A child with this task and nothing else of its own.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }
}

/// A named kind of agent that a parent can ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Definition {
    /// The name that requests use.
    pub(crate) name: String,
    /// When to choose it.
    pub(crate) description: String,
    /// Who it is told it is.
    pub(crate) persona: String,
    /// Its tools. Names that this runtime lacks are ignored.
    pub(crate) tools: Option<ToolFilter>,
    /// The tools that it may give its own children.
    pub(crate) grant: Option<ToolFilter>,
    /// Its model, as `ENDPOINT/NAME` or an alias. An alias that is not configured is ignored.
    pub(crate) model: Option<String>,
    /// Whether it always works in a git worktree of its own.
    pub(crate) isolated: bool,
}
