//! One try at a reply: its deadlines and its bill.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::draft::Draft;
use super::endpoint::Spec;
#[cfg(test)]
use super::tests::wall_clock;
use super::{Caller, ModelError};
use crate::types::text::BYTES_PER_TOKEN;
use crate::types::{Activity, Usage};

/// Ends a reply that trickles for ever.
const LONGEST: Duration = Duration::from_hours(6);
/// A gap between the wall clock and the timers' clock that only a suspended machine explains.
const SUSPENDED: Duration = Duration::from_secs(5);

#[cfg(not(test))]
fn wall_clock() -> SystemTime {
    SystemTime::now()
}

/// The signs of life of an attempt.
pub(super) struct Pulse<'a> {
    caller: &'a dyn Caller,
    started: Instant,
    started_at: SystemTime,
    /// Milliseconds from the start to the latest progress.
    latest: AtomicU64,
    /// Whether tokens are flowing, so that the shorter deadline applies.
    flowing: AtomicBool,
    spoken: AtomicBool,
}

impl<'a> Pulse<'a> {
    pub(super) fn new(caller: &'a dyn Caller) -> Self {
        let (started, started_at) = (Instant::now(), wall_clock());
        Self {
            caller,
            started,
            started_at,
            latest: 0.into(),
            flowing: false.into(),
            spoken: false.into(),
        }
    }

    /// Notes progress, and passes on the answer's new `text`, if any.
    pub(super) fn beat(&self, text: &str) {
        self.latest.store(self.started.elapsed().as_millis() as u64, Relaxed);
        self.flowing.store(true, Relaxed);
        self.caller.progress(Activity::Thinking);
        if !text.is_empty() {
            self.spoken.store(true, Relaxed);
            self.caller.delta(text);
        }
    }

    /// Gives the next token as long as a first one gets.
    pub(super) fn hush(&self) {
        self.flowing.store(false, Relaxed);
    }

    /// Whether the caller has seen any text.
    pub(super) fn has_spoken(&self) -> bool {
        self.spoken.load(Relaxed)
    }

    /// Whether the machine slept during the attempt, which breaks connections.
    pub(super) fn was_suspended(&self) -> bool {
        (wall_clock().duration_since(self.started_at))
            .is_ok_and(|wall| wall > self.started.elapsed() + SUSPENDED)
    }

    /// Ends when a deadline passes. Progress only stores a number; the timer finds it on waking.
    pub(super) async fn flatline(&self, spec: &Spec) -> ModelError {
        loop {
            let latest = self.latest.load(Relaxed);
            let (patience, what, setting) = match self.flowing.load(Relaxed) {
                false => (spec.first_token, "no first token", "model.first_token_timeout_s"),
                true => (spec.idle, "no progress", "model.idle_timeout_s"),
            };
            let elapsed = self.started.elapsed();
            if elapsed > LONGEST.max(spec.first_token) {
                return ModelError::Rejected(format!("the reply went on for {elapsed:.0?}"));
            }
            let left = (Duration::from_millis(latest) + patience).saturating_sub(elapsed);
            if left.is_zero() {
                return ModelError::Transient(format!("{what} for {patience:?} ({setting})"));
            }
            tokio::time::sleep(left.min(spec.idle).min(spec.first_token)).await;
        }
    }
}

/// A request in flight. However it ends, dropping it tells the caller what it cost.
pub(super) struct Attempt<'a> {
    pub pulse: &'a Pulse<'a>,
    pub draft: Draft,
    /// The `Retry-After` of an HTTP error.
    pub retry_after: Option<Duration>,
    spec: &'a Spec,
    prompt_tokens: u64,
}

impl<'a> Attempt<'a> {
    pub(super) fn new(pulse: &'a Pulse<'a>, spec: &'a Spec, prompt_tokens: u64) -> Self {
        Self { pulse, draft: Draft::default(), retry_after: None, spec, prompt_tokens }
    }

    /// What the server counted, with estimates for what it did not, at the model's prices.
    pub(super) fn usage(&self) -> Usage {
        let mut usage = self.draft.usage;
        let written = self.draft.size.div_ceil(BYTES_PER_TOKEN) as u64;
        if written > 0 && usage.input == 0 {
            (usage.input, usage.estimated) = (self.prompt_tokens, true);
        }
        // Until a stream ends, its count of output is only the opening one.
        if usage.output < written && (usage.output == 0 || self.draft.stop.is_none()) {
            (usage.output, usage.estimated) = (written, true);
        }
        if let Some(prices) = self.spec.prices {
            usage.cost_usd = prices.cost(&usage);
        }
        usage
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let usage = self.usage();
        if usage.tokens() > 0 {
            self.pulse.caller.spent(usage);
        }
    }
}
