//! Every setting, with its default. `docs/settings.md` describes them.
//!
//! A tree stores the settings that it started with. Fields that may hold a secret are never
//! serialised; a resumed tree takes them from the process that resumes it.

mod endpoint;
mod external;
mod layers;
mod ranges;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::endpoint::{EndpointSettings, ModelSettings, Prices, Wire};
pub use self::external::{McpServerSettings, ProviderKind, ProviderSettings};
use crate::types::{SandboxMode, ToolFilter};

/// The settings of a runtime and, by default, of the trees that it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The default model, and what holds for every model.
    pub model: ModelDefaults,
    /// Bounds on a tree.
    pub limits: Limits,
    /// How children's news reaches a parent.
    pub reports: Reports,
    /// Background commands.
    pub jobs: Jobs,
    /// What commands and file tools may touch.
    pub sandbox: Sandbox,
    /// Which tools agents have.
    pub tools: Tools,
    /// Delegation tools by name, beside or instead of `subagent` and `subagent_fork`.
    pub delegation: BTreeMap<String, Delegation>,
    /// Model endpoints by name: new ones, or changes to built-in ones.
    pub endpoints: BTreeMap<String, EndpointSettings>,
    /// Models by `ENDPOINT/NAME`. Agents may choose among these for their children.
    pub models: BTreeMap<String, ModelSettings>,
    /// External agent products by provider name.
    pub providers: BTreeMap<String, ProviderSettings>,
    /// MCP servers by name.
    pub mcp: BTreeMap<String, McpServerSettings>,
    /// Where keys and base URLs are looked up, and what commands inherit once it is scrubbed.
    /// The runtime reads no other environment.
    #[serde(skip)]
    pub environment: Secrets,
}

impl Settings {
    /// Whether `name` is the alias of a configured model.
    pub(crate) fn has_alias(&self, name: &str) -> bool {
        self.models.values().any(|model| model.alias.as_deref() == Some(name))
    }

    /// Sets the model of agents that name none: an external `provider`'s, or else Rookery's own.
    pub fn choose_model(&mut self, provider: Option<&str>, model: String) {
        let is_external = |name: &&str| {
            self.providers.contains_key(*name)
                || ProviderKind::ALL.iter().any(|(known, _)| known == name)
        };
        match provider.filter(is_external) {
            Some(name) => self.providers.entry(name.into()).or_default().model = Some(model),
            None => self.model.default = Some(model),
        }
    }
}

/// The `model` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelDefaults {
    /// The model of agents that name none, as `ENDPOINT/NAME`.
    pub default: Option<String>,
    /// The context window in tokens, for models and endpoints that state none.
    pub context_window: u64,
    /// How long a started reply may go without progress.
    pub idle_timeout_s: f64,
    /// How long a request may wait for its first token.
    pub first_token_timeout_s: f64,
    /// How often a broken request is tried again.
    pub retries: u32,
}

impl Default for ModelDefaults {
    fn default() -> Self {
        Self {
            default: None,
            context_window: 128_000,
            idle_timeout_s: 120.0,
            first_token_timeout_s: 600.0,
            retries: 5,
        }
    }
}

/// The `limits` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Requests in flight per endpoint, and each workflow's width.
    pub max_running: usize,
    /// How deep delegation goes. The root is 0.
    pub max_depth: u32,
    /// Children ever started in a tree.
    pub max_agents: u32,
    /// Model replies per turn.
    pub max_steps: u32,
    /// Messages from a parent to one child, or job wakes in a row, since the operator last spoke.
    pub max_wakes: u32,
    /// Input plus output tokens per tree.
    pub max_tokens: Option<u64>,
    /// US dollars per tree.
    pub max_cost_usd: Option<f64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_running: 16,
            max_depth: 3,
            max_agents: 1000,
            max_steps: 500,
            max_wakes: 100,
            max_tokens: None,
            max_cost_usd: None,
        }
    }
}

/// The `reports` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Reports {
    /// Whether news wakes an idle parent.
    pub delivery: Delivery,
}

/// Whether a child's news wakes its idle parent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// Every report and notice does.
    #[default]
    Wakeup,
    /// Only a failure does, or the end of the last working child or job.
    Quiet,
}

/// The `jobs` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Jobs {
    /// How long an idle agent waits for its background commands before they are killed.
    pub linger_s: f64,
    /// Background commands that one agent may run at once.
    pub max_running: usize,
}

impl Default for Jobs {
    fn default() -> Self {
        Self { linger_s: 1800.0, max_running: 10 }
    }
}

/// The `sandbox` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Sandbox {
    /// What may be written. Unset, it is `workspace-write`, or `read-only` in a workspace that
    /// contains the user's config folder.
    pub mode: Option<SandboxMode>,
    /// More folders that `workspace-write` allows.
    pub writable: Vec<PathBuf>,
    /// Environment variables that commands get although they look like secrets.
    pub pass_env: Vec<String>,
}

/// The `tools` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Tools {
    /// The only tools that a root has. Unset, it has all.
    pub allow: Option<Vec<String>>,
    /// Tools that no agent has.
    pub deny: Vec<String>,
    /// Tools that a root may give its children without having them itself.
    pub grant: Vec<String>,
    /// Tools whose every call waits for the operator.
    pub approve: Vec<String>,
}

impl Tools {
    /// What is left to an external agent, whose calls cannot wait for approval. Tools that only
    /// Rookery has, such as the one that starts it, do not bear on it.
    pub(crate) fn unattended(&self) -> ToolFilter {
        const SHARED: [&str; 6] = ["read", "write", "edit", "glob", "grep", "bash"];
        let is_shared = |name: &&String| {
            name.starts_with("mcp") || SHARED.iter().any(|tool| ToolFilter::lists([*name], tool))
        };
        ToolFilter { allow: None, deny: self.approve.iter().filter(is_shared).cloned().collect() }
    }
}

/// One delegation tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Delegation {
    /// The provider that starts its children. Unset, `spawn` (`fork` for `subagent_fork`).
    pub provider: Option<String>,
    /// Unset, continuable where the provider can be and does not inherit history.
    pub mode: Option<DelegationMode>,
    /// Its children's persona.
    pub persona: Option<String>,
    /// Its children's tools.
    pub tools: Option<ToolFilter>,
    /// Its children's model.
    pub model: Option<String>,
}

/// Whether a delegation tool's children take follow-ups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DelegationMode {
    /// They do, and run in the background by default.
    Continuable,
    /// They do not, and run in the foreground by default.
    OneShot,
}

/// Names and values that must reach no log or store. `Debug` shows the names only.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secrets(pub BTreeMap<String, String>);

impl Secrets {
    /// This process's environment, less what is not Unicode.
    pub fn from_env() -> Self {
        let pairs = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self(pairs.collect())
    }

    /// The value of `name`, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
