//! What is done about each way that an attempt can fail.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::model::error::{stated_output_cap, stated_prompt, stated_window};
use crate::model::gate::{Slot, backoff};
use crate::model::{Fault, ModelError};
use crate::types::text::{clip, headline};
use crate::types::{Pause, PauseCause, Result};

use super::{Backend, LEAST_TOKENS, Route, Shared};

/// No model's window is smaller, so the refusal of a shorter prompt says nothing about it.
const LEAST_GUESS: u64 = 4096;

/// How often one request is reshaped to suit a refusal.
const MAX_RESHAPES: u32 = 2;

/// What one request has been through.
#[derive(Default)]
pub(super) struct Tries {
    failures: u32,
    outages: u32,
    reshapes: u32,
    /// The output that fits beside the prompt, as the server has counted it.
    pub(super) room: Option<u64>,
    /// The server named no window, so `room` is a guess, to be kept if it works.
    pub(super) is_guess: bool,
}

/// An attempt that failed.
pub(super) struct Failure {
    pub(super) error: ModelError,
    pub(super) max_output: Option<u64>,
    pub(super) retry_after: Option<Duration>,
    pub(super) suspended: bool,
    pub(super) spoken: bool,
}

/// When to try again and why, if not at once.
pub(super) type Delay = Option<(String, Duration)>;

impl Route {
    /// Decides whether and when to try again. The slot is given up, since no wait holds one.
    pub(super) fn judge(
        &self,
        failure: &Failure,
        tokens: u64,
        tries: &mut Tries,
        slot: Slot,
    ) -> Result<Delay, Fault> {
        let Shared { spec, gate, backend, .. } = &*self.0;
        let cause = self.redact(&failure.error.to_string());
        let mut message = format!("{}: {cause}", spec.name);
        // On Chat Completions, OpenAI's newer models refuse tools unless reasoning is off.
        if spec.endpoint.name == "openai" && cause.contains("v1/responses") {
            message += &format!(" (use the model openai-responses/{})", spec.model());
        }
        let pause = |fix: &str| {
            Fault::Paused(Pause::new(PauseCause::Endpoint, format!("{message} ({fix})")))
        };
        let unanswered = || {
            let endpoint = &spec.endpoint.name;
            pause(&format!("check the network, the server and the base URL of `{endpoint}`"))
        };
        let later = |count| {
            let asked = failure.retry_after.unwrap_or_default().min(Duration::from_hours(24));
            Ok(Some((headline(&cause, 100), backoff(count) + asked)))
        };
        tracing::debug!("{message}");
        match &failure.error {
            ModelError::RateLimited(_, retry_after) => {
                slot.refused(*retry_after);
                Ok(None)
            }
            ModelError::Unreachable(_) if tries.outages > 0 && !gate.has_answered() => {
                Err(unanswered())
            }
            ModelError::Unreachable(_) => {
                tries.outages += 1;
                later(tries.outages)
            }
            ModelError::Transient(_) if failure.suspended => later(1),
            ModelError::Transient(_) if tries.failures < spec.retries => {
                tries.failures += 1;
                later(tries.failures)
            }
            ModelError::Transient(_) if !gate.has_answered() => Err(unanswered()),
            ModelError::Transient(_) => {
                Err(Fault::Failed(format!("{message} (attempt {})", tries.failures + 1)))
            }
            ModelError::Overflow(_) => {
                tries.is_guess = stated_window(&cause).is_none();
                tries.room = self.correct_window(&cause, tokens, failure.max_output);
                let enough =
                    tries.room.zip(failure.max_output).is_some_and(|(room, sent)| room < sent);
                tries.reshape(enough).ok_or(Fault::Overflow(message))
            }
            ModelError::Denied(_) => {
                let key_env = spec.endpoint.address.as_ref().and_then(|to| to.key_env.as_deref());
                Err(pause(&format!("check {} and its account", key_env.unwrap_or("the key"))))
            }
            ModelError::UnknownModel(_) if spec.is_default => {
                Err(pause("check the model's name and the endpoint's base URL"))
            }
            ModelError::UnknownModel(_) => Err(Fault::Failed(message)),
            ModelError::Rejected(_) => {
                let cap = stated_output_cap(&cause).filter(|cap| Some(*cap) < failure.max_output);
                cap.inspect(|cap| self.0.max_output.store(*cap, Relaxed));
                let adapted = tries.reshapes == 0
                    && matches!(backend, Backend::Remote(to) if to.dialect.adapt(&cause));
                tries.reshape(cap.is_some() || adapted).ok_or(Fault::Failed(message))
            }
        }
    }

    /// Lowers the window after an overflow. Returns the room left for a reply, if that is enough.
    fn correct_window(&self, cause: &str, tokens: u64, sent: Option<u64>) -> Option<u64> {
        let Some(window) = stated_window(cause) else {
            // Where the output limit is the larger part of the request, it is the first suspect.
            let room = sent.filter(|sent| *sent > tokens).map(|sent| sent / 4);
            let room = room.filter(|room| *room >= LEAST_TOKENS);
            if room.is_none() && tokens >= LEAST_GUESS {
                self.0.window.fetch_min(tokens - tokens / 10, Relaxed);
            }
            return room;
        };
        self.0.window.fetch_min(window.max(LEAST_TOKENS), Relaxed);
        // Some servers count the output limit into the size that they name.
        let named = stated_prompt(cause).unwrap_or(0);
        let is_sum = sent.is_some_and(|sent| {
            named > window && named >= sent + tokens / 2 && 2 * tokens < window
        });
        let room = window.checked_sub(if is_sum { named - sent? } else { named }.max(tokens))?;
        // vLLM names only a lower bound of the prompt, so the room keeps a margin.
        Some(room - room / 4).filter(|room| *room >= LEAST_TOKENS)
    }

    /// Servers quote the key that they refuse, and may say anything at any length.
    fn redact(&self, cause: &str) -> String {
        let key = self.0.spec.endpoint.address.as_ref().and_then(|to| to.key.as_deref());
        // What is shorter is a placeholder such as `none`, and would blank out ordinary words.
        let key = key.filter(|key| key.len() > 6);
        let cause = key.map_or_else(|| cause.into(), |key| cause.replace(key, "[key]"));
        clip(&cause, 2000, "").replace(char::is_control, " ")
    }
}

impl Tries {
    /// Allows a retry at once, if the request has `changed` and not too often.
    fn reshape(&mut self, changed: bool) -> Option<Delay> {
        self.reshapes += 1;
        (changed && self.reshapes <= MAX_RESHAPES).then_some(None)
    }
}
