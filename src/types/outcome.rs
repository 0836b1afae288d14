use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How a turn or an agent ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    /// It finished its work.
    #[default]
    Completed,
    /// The model ran out of output or context.
    MaxTokens,
    /// It was interrupted, cancelled or stopped.
    #[serde(alias = "cancelled")]
    Aborted,
    /// The model, or a hook, declined.
    Refusal,
    /// It failed.
    Error,
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a turn or an agent came to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Outcome {
    /// How it ended.
    pub stop_reason: StopReason,
    /// The answer. Unless it completed, this is partial.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// Structured output, or a workflow's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    /// The cause, unless it completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The git branch that holds an isolated agent's changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// What an external agent asked to do beyond its sandbox, and was refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub declined: Vec<String>,
}

impl Outcome {
    /// A finished answer.
    pub fn completed(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// An early end and its cause.
    pub fn ended(stop_reason: StopReason, cause: impl fmt::Display) -> Self {
        Self { stop_reason, error: Some(cause.to_string()), ..Self::default() }
    }

    /// A failure and its cause.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self::ended(StopReason::Error, cause)
    }

    pub(crate) fn cancelled() -> Self {
        Self::ended(StopReason::Aborted, "cancelled")
    }

    /// The same, with what had been said so far.
    pub fn with_text(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self }
    }

    /// Whether it completed.
    pub fn is_completed(&self) -> bool {
        self.stop_reason == StopReason::Completed
    }

    /// The value, else the text; or `null` unless it completed.
    pub fn result(&self) -> Value {
        match &self.value {
            _ if !self.is_completed() => Value::Null,
            Some(value) => value.clone(),
            None => self.text.as_str().into(),
        }
    }

    /// The value as JSON if there is one, else the text.
    pub fn answer(&self) -> String {
        self.value.as_ref().map_or_else(|| self.text.clone(), Value::to_string)
    }
}
