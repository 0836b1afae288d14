//! What a run comes to.

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::types::{Outcome, StopReason, is_default};

/// What a run came to. It is also the `value` of the run's [`Outcome`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkflowResult {
    /// What the script returned. Ralph and map say how far they came, even if they failed.
    pub value: Value,
    /// `Completed`, `Error`, or `Aborted`, which is written `cancelled`.
    #[serde(serialize_with = "write_stop_reason")]
    pub stop_reason: StopReason,
    /// The cause, unless it completed.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// How many `agent()` calls were accepted, reused ones included.
    pub agents_spawned: u32,
    /// How many of them the journal answered with an earlier success.
    #[serde(skip_serializing_if = "is_default")]
    pub reused: u32,
    /// How many of them had failed in an earlier attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub retried: u32,
    /// How many of them failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: u32,
    /// The first few causes of a `null`: failed agents, and throws in `parallel` or `pipeline`.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
}

impl From<WorkflowResult> for Outcome {
    fn from(result: WorkflowResult) -> Self {
        let text = match (&result.error, &result.value) {
            (None, _) => String::new(),
            (Some(_), Value::Null) => result.warnings.join("\n"),
            (Some(_), value) => value.to_string(),
        };
        let (stop_reason, error) = (result.stop_reason, result.error.clone());
        Self {
            stop_reason,
            text,
            error,
            value: serde_json::to_value(result).ok(),
            ..Self::default()
        }
    }
}

impl From<Outcome> for WorkflowResult {
    fn from(outcome: Outcome) -> Self {
        let result = outcome.value.and_then(|value| serde_json::from_value(value).ok());
        Self {
            stop_reason: outcome.stop_reason,
            error: outcome.error,
            ..result.unwrap_or_default()
        }
    }
}

fn write_stop_reason<S: Serializer>(reason: &StopReason, out: S) -> Result<S::Ok, S::Error> {
    match reason {
        StopReason::Aborted => out.serialize_str("cancelled"),
        reason => reason.serialize(out),
    }
}
