//! What an unfinished agent is doing.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::headline;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activity {
    Queued,
    /// A request to its model is in flight.
    Thinking,
    /// What is wrong with its endpoint, and when that is tried again.
    Delayed(String),
    /// A few words, such as a tool's name.
    #[serde(untagged)]
    Other(String),
}

/// Why an agent that has work is not doing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// It waits for a slot.
    Queued,
    /// It waits out a rate limit, an outage or a broken request.
    Delayed,
}

impl Activity {
    pub(crate) fn other(words: &str) -> Self {
        Self::Other(headline(words, 160))
    }

    pub(super) fn hold(&self) -> Option<Hold> {
        match self {
            Self::Queued => Some(Hold::Queued),
            Self::Delayed(_) => Some(Hold::Delayed),
            Self::Thinking | Self::Other(_) => None,
        }
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Queued => "queued",
            Self::Thinking => "thinking",
            Self::Delayed(words) | Self::Other(words) => words,
        })
    }
}
