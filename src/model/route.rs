//! One model at one endpoint: asking it until there is a reply.

mod failure;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use self::failure::{Failure, Tries};
use super::attempt::{Attempt, Pulse};
use super::endpoint::Spec;
use super::gate::{Gate, wait};
use super::http::Remote;
use super::{Caller, Fault, Model, ModelError, Prompt, hosted};
use crate::settings::Wire;
use crate::types::{Activity, Error, Message, Preamble, Reply, Result, Timestamp};

/// The Messages wire must name an output limit. A model that allows less says so.
const DEFAULT_OUTPUT: u64 = 32_000;
/// The least room worth asking for a reply in, and the least window worth believing.
const LEAST_TOKENS: u64 = 1024;

/// A model that agents can ask. Clones share what it has learnt.
#[derive(Clone)]
pub(crate) struct Route(Arc<Shared>);

struct Shared {
    spec: Spec,
    gate: Arc<Gate>,
    backend: Backend,
    window: AtomicU64,
    /// Zero for no limit of ours.
    max_output: AtomicU64,
    warned: AtomicBool,
}

enum Backend {
    Remote(Box<Remote>),
    Hosted(Arc<dyn Model>),
}

impl Route {
    pub(super) fn new(spec: Spec, gate: Arc<Gate>, model: Option<Arc<dyn Model>>) -> Result<Self> {
        let address = spec.endpoint.address.as_ref();
        let backend = match (model, address) {
            (Some(model), _) => Backend::Hosted(model),
            (None, Some(address)) => Backend::Remote(Box::new(Remote::new(&spec, address)?)),
            (None, None) => return Err(Error::invalid(format!("{} has no address", spec.name))),
        };
        let required = address.filter(|to| to.wire == Wire::Messages).map(|_| DEFAULT_OUTPUT);
        let max_output = spec.max_output.or(required).unwrap_or(0).into();
        let (window, warned) = (spec.window.into(), false.into());
        Ok(Self(Arc::new(Shared { spec, gate, backend, window, max_output, warned })))
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.0.spec
    }

    pub(super) fn gate(&self) -> &Arc<Gate> {
        &self.0.gate
    }

    /// `ENDPOINT/NAME`.
    pub(crate) fn name(&self) -> &str {
        &self.0.spec.name
    }

    /// The context window in tokens, as overflow errors have corrected it.
    pub(crate) fn window(&self) -> u64 {
        self.0.window.load(Relaxed)
    }

    /// The start of every request with this preamble.
    pub(crate) fn preamble(&self, preamble: &Preamble) -> Bytes {
        match &self.0.backend {
            Backend::Remote(remote) => remote.dialect.preamble(preamble),
            Backend::Hosted(_) => hosted::encode(preamble),
        }
    }

    /// Changes when the server has shown that messages must be encoded in another way.
    pub(crate) fn edition(&self) -> u8 {
        match &self.0.backend {
            Backend::Remote(remote) => remote.dialect.edition(),
            Backend::Hosted(_) => 0,
        }
    }

    /// A message's part of every request. In one edition, the same message gives the same bytes.
    pub(crate) fn encode(&self, message: &Message) -> Bytes {
        match (&self.0.backend, message) {
            (Backend::Remote(remote), _) => remote.dialect.encode(message),
            (_, Message::Assistant(reply)) if reply.route != self.name() => {
                hosted::encode(&hosted::stripped(reply))
            }
            _ => hosted::encode(message),
        }
    }

    /// Asks until there is a reply or no point. Dropping the future frees its slot at once.
    pub(crate) async fn respond(
        &self,
        prompt: Prompt<'_>,
        caller: &dyn Caller,
    ) -> Result<Reply, Fault> {
        let mut tries = Tries::default();
        loop {
            let slot = self.0.gate.enter(caller).await?;
            if caller.drain().is_cancelled() {
                return Err(Fault::Drained);
            }
            caller.admit().map_err(Fault::Paused)?;
            caller.progress(Activity::Thinking);
            // Boxed, so that a queued request holds none of this.
            let failure = match Box::pin(self.attempt(prompt, tries.room, caller)).await {
                Ok(reply) => {
                    slot.served();
                    if let Some(room) = tries.room.filter(|_| tries.is_guess) {
                        self.0.max_output.fetch_min(room, Relaxed);
                    }
                    return Ok(reply);
                }
                Err(failure) => failure,
            };
            let delay = self.judge(&failure, prompt.tokens, &mut tries, slot)?;
            if failure.spoken {
                caller.restart();
            }
            if let Some((why, delay)) = delay {
                wait(caller, &why, Timestamp::now() + delay).await?;
            }
        }
    }

    async fn attempt(
        &self,
        prompt: Prompt<'_>,
        room: Option<u64>,
        caller: &dyn Caller,
    ) -> Result<Reply, Failure> {
        let Shared { spec, gate, backend, .. } = &*self.0;
        let max_output = self.max_output(prompt.tokens, room);
        let pulse = Pulse::new(caller);
        let mut attempt = Attempt::new(&pulse, spec, prompt.tokens);
        let asking = async {
            match backend {
                Backend::Remote(remote) => remote.ask(prompt, max_output, gate, &mut attempt).await,
                Backend::Hosted(model) => {
                    let asked = hosted::ask(&**model, spec, prompt, max_output, &mut attempt).await;
                    if !matches!(asked, Err(ModelError::Unreachable(_))) {
                        gate.note_answer();
                    }
                    asked
                }
            }
        };
        let asked = tokio::select! {
            biased;
            asked = asking => asked,
            error = pulse.flatline(spec) => Err(error),
        };
        match asked.and_then(|()| attempt.draft.finish()) {
            Ok(reply) => {
                let usage = attempt.usage();
                self.suspect_truncation(prompt.tokens, usage.input);
                Ok(Reply { route: spec.name.clone(), usage, ..reply })
            }
            Err(error) => Err(Failure {
                error,
                max_output,
                retry_after: attempt.retry_after,
                suspended: pulse.was_suspended(),
                spoken: pulse.has_spoken(),
            }),
        }
    }

    /// The output limit to send: some servers refuse one that does not fit beside the prompt.
    fn max_output(&self, prompt_tokens: u64, room: Option<u64>) -> Option<u64> {
        let limit = Some(self.0.max_output.load(Relaxed)).filter(|limit| *limit > 0)?;
        let left = self.window().saturating_sub(prompt_tokens.saturating_add(prompt_tokens / 8));
        Some(limit.min(room.unwrap_or(left.max(LEAST_TOKENS))))
    }

    fn suspect_truncation(&self, sent: u64, counted: u64) {
        let plausible_window = counted >= 2 * LEAST_TOKENS - LEAST_TOKENS / 8;
        if plausible_window && counted < sent / 2 && !self.0.warned.swap(true, Relaxed) {
            let (name, endpoint) = (self.name(), &self.0.spec.endpoint.name);
            tracing::warn!(
                "{name} counted {counted} tokens in a prompt of about {sent}, so the server may be \
                 dropping its start; set endpoints.{endpoint}.context_window to the real window"
            );
        }
    }
}
