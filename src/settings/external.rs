use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Prices, Secrets};

/// One `providers.NAME` section: how to run an external agent product.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ProviderSettings {
    /// The protocol. Unset, the one that has the section's name, or else `acp`.
    pub kind: Option<ProviderKind>,
    /// The program. Unset, the product's own name on `PATH`.
    pub command: Option<String>,
    /// Arguments, ahead of those that the protocol needs.
    pub args: Vec<String>,
    /// More environment variables. With `pass_env`, the only credentials that it gets.
    #[serde(skip_serializing)]
    pub env: Secrets,
    /// The names in `env`, which fill themselves in. A tree stores no values, and by these it
    /// knows when the process that resumes it lacks one.
    pub needs_env: BTreeSet<String>,
    /// Variables of the runtime's environment that it gets although they look like secrets.
    pub pass_env: Vec<String>,
    /// Its state folders, which it may write in any sandbox, beside those known for the product.
    pub writable: Vec<String>,
    /// Whether to decline whatever it asks permission for, even within the sandbox.
    pub decline_all: bool,
    /// How many of its children work at once.
    pub max_running: usize,
    /// How long it may take to become ready.
    pub start_timeout_s: f64,
    /// How long a turn may go without progress.
    pub idle_timeout_s: f64,
    /// The model of children that name none, by the product's own name for it.
    pub model: Option<String>,
    /// What its tokens cost, for a product that does not say.
    pub prices: Option<Prices>,
    /// For `dsh-sdk`: the model's provider there. Unset, `deepseek-official`.
    pub model_provider: Option<String>,
    /// For `dsh-sdk`: how hard the model thinks.
    pub reasoning_effort: Option<String>,
    /// For `dsh-sdk`: the most tokens in one reply.
    pub max_tokens: Option<u32>,
}

impl Default for ProviderSettings {
    fn default() -> Self {
        Self {
            kind: None,
            command: None,
            args: Vec::new(),
            env: Secrets::default(),
            needs_env: BTreeSet::new(),
            pass_env: Vec::new(),
            writable: Vec::new(),
            decline_all: false,
            max_running: 4,
            start_timeout_s: 60.0,
            // Claude Code lets one command run for ten minutes in silence.
            idle_timeout_s: 900.0,
            model: None,
            prices: None,
            model_provider: None,
            reasoning_effort: None,
            max_tokens: None,
        }
    }
}

/// The protocols of external agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ProviderKind {
    /// The Agent Client Protocol.
    Acp,
    /// `codex app-server`.
    Codex,
    /// `claude -p` with streaming JSON.
    ClaudeCode,
    /// DeepSeek Harness's SDK protocol.
    DshSdk,
}

impl ProviderKind {
    /// Each kind, and the name of the provider of that kind that needs no section.
    pub(crate) const ALL: [(&str, Self); 4] = [
        ("acp", Self::Acp),
        ("codex", Self::Codex),
        ("claude-code", Self::ClaudeCode),
        ("dsh-sdk", Self::DshSdk),
    ];
}

/// One `mcp.NAME` section: a server whose tools agents may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct McpServerSettings {
    /// The program of a stdio server.
    pub command: Option<String>,
    /// Its arguments.
    pub args: Vec<String>,
    /// Its environment variables, beyond the scrubbed ones.
    #[serde(skip_serializing)]
    pub env: Secrets,
    /// Its working directory, relative to the workspace. Unset, the user's home folder.
    pub cwd: Option<PathBuf>,
    /// How long one call may take. Unset, 300.
    pub timeout_s: Option<f64>,
    /// The address of a streamable HTTP server.
    pub url: Option<String>,
    /// Its request headers.
    #[serde(skip_serializing)]
    pub headers: Secrets,
}
