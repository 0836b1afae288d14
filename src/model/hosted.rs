//! Models that a library host brings.

use async_trait::async_trait;
use bytes::Bytes;
use serde::Serialize;
use serde_json::Deserializer;

use super::attempt::{Attempt, Pulse};
use super::endpoint::Spec;
use super::{ModelError, Prompt};
use crate::types::{Block, Message, Preamble, Reply};

/// A model of the host's own, registered under an endpoint name.
///
/// It gets the same slots, deadlines, retries, budgets and checks as a built-in endpoint.
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// Makes one attempt at a reply. An interrupt or a deadline drops the future.
    ///
    /// The runtime fills in the reply's route, missing call ids, missing usage and the cost.
    async fn respond(&self, request: ModelRequest<'_>) -> Result<Reply, ModelError>;
}

/// What a [`Model`] is asked.
#[non_exhaustive]
pub struct ModelRequest<'a> {
    /// The model's name, without the endpoint.
    pub model: &'a str,
    /// The system prompt and the tools.
    pub preamble: Preamble,
    /// The conversation. It starts and ends with a user message, and every call has its result.
    pub messages: Vec<Message>,
    /// The most tokens in the reply, if the settings say.
    pub max_output_tokens: Option<u64>,
    /// How hard to reason, if the settings say.
    pub reasoning_effort: Option<&'a str>,
    /// Where to show the reply while it is written.
    pub stream: ModelStream<'a>,
}

/// Shows a reply while it is written. A [`Model`] need not use it.
#[derive(Clone, Copy)]
pub struct ModelStream<'a>(&'a Pulse<'a>);

impl ModelStream<'_> {
    /// Passes on more of the answer's text. It counts as progress, even when empty: from the
    /// first call on, `model.idle_timeout_s` applies between calls.
    pub fn delta(&self, text: &str) {
        self.0.beat(text);
    }
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("messages have string keys only").into()
}

/// `message` without the fields that only the route that wrote it understands.
pub(super) fn stripped(reply: &Reply) -> Message {
    let mut reply = reply.clone();
    reply.blocks.retain_mut(|block| {
        match block {
            Block::Text { raw, .. } => raw.clear(),
            Block::Call(call) => call.raw.clear(),
            Block::Opaque { .. } => return false,
        }
        true
    });
    Message::Assistant(reply)
}

pub(super) async fn ask(
    model: &dyn Model,
    spec: &Spec,
    prompt: Prompt<'_>,
    max_output_tokens: Option<u64>,
    attempt: &mut Attempt<'_>,
) -> Result<(), ModelError> {
    let unreadable = |error: serde_json::Error| ModelError::Rejected(error.to_string());
    let messages =
        prompt.messages.iter().flat_map(|piece| Deserializer::from_slice(piece).into_iter());
    let request = ModelRequest {
        model: spec.model(),
        preamble: serde_json::from_slice(prompt.preamble).map_err(unreadable)?,
        messages: messages.collect::<Result<_, _>>().map_err(unreadable)?,
        max_output_tokens,
        reasoning_effort: spec.effort.as_deref(),
        stream: ModelStream(attempt.pulse),
    };
    let reply = model.respond(request).await?;
    if !attempt.pulse.has_spoken() {
        attempt.pulse.beat(&reply.text());
    }
    attempt.draft.adopt(reply);
    Ok(())
}
