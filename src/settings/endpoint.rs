use serde::{Deserialize, Serialize};

use crate::types::Usage;

/// The protocol that an endpoint speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wire {
    /// OpenAI Chat Completions.
    Chat,
    /// Anthropic Messages.
    Messages,
    /// OpenAI Responses.
    Responses,
}

/// One `endpoints.NAME` section. What is unset comes from the built-in endpoint of that name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct EndpointSettings {
    /// Its protocol. A new endpoint speaks Chat Completions unless this is set.
    pub wire: Option<Wire>,
    /// Its address. A built-in endpoint's `*_BASE_URL` variable wins over this, unless it is
    /// `pinned`.
    pub base_url: Option<String>,
    /// Whether `base_url` wins over the variable. [`Settings::set`](super::Settings::set) pins it.
    pub pinned: bool,
    /// The environment variable that holds its key.
    pub api_key_env: Option<String>,
    /// Requests in flight, instead of `limits.max_running`.
    pub slots: Option<usize>,
    /// Its models' context window in tokens.
    pub context_window: Option<u64>,
    /// Its models' prices.
    pub prices: Option<Prices>,
}

/// One `models."ENDPOINT/NAME"` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelSettings {
    /// A short name for agents and definitions to use, such as `haiku`.
    pub alias: Option<String>,
    /// Requests in flight. With these it has slots and a cooldown apart from its endpoint's.
    pub slots: Option<usize>,
    /// Its context window in tokens.
    pub context_window: Option<u64>,
    /// The most tokens in one reply.
    pub max_output_tokens: Option<u64>,
    /// How hard it reasons, in the provider's own words, such as `high`.
    pub reasoning_effort: Option<String>,
    /// Its prices.
    pub prices: Option<Prices>,
}

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// Prompt tokens.
    pub input: f64,
    /// Generated tokens.
    pub output: f64,
    /// Prompt tokens read from the cache. Unset, they cost as `input`.
    pub cache_read: Option<f64>,
    /// Prompt tokens written to the cache. Unset, they cost as `input`.
    pub cache_write: Option<f64>,
}

impl Prices {
    /// What `usage` costs, in US dollars.
    pub(crate) fn cost(&self, usage: &Usage) -> f64 {
        let fresh = usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
        let millionths = fresh as f64 * self.input
            + usage.cache_read as f64 * self.cache_read.unwrap_or(self.input)
            + usage.cache_write as f64 * self.cache_write.unwrap_or(self.input)
            + usage.output as f64 * self.output;
        millionths / 1e6
    }
}
