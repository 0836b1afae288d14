//! An endpoint's slots: handed out in order of arrival, and fewer while it refuses requests.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Caller, Fault};
use crate::types::{Activity, Timestamp};

/// Timers stand still while a laptop sleeps, so a long wait looks at the wall clock this often.
const GLANCE: Duration = Duration::from_secs(10);
/// The longest wait that a server can ask for. After it, one request asks again.
const LONGEST_WAIT: Duration = Duration::from_hours(24);

pub(super) struct Gate {
    permits: Semaphore,
    pace: Mutex<Pace>,
    answered: AtomicBool,
}

/// Free permits and held slots always add up to `width + excess`.
#[derive(Default)]
struct Pace {
    slots: usize,
    /// How many requests may be in flight now.
    width: usize,
    /// Held slots that vanish when they are given back.
    excess: usize,
    /// Counts the narrowings. Of requests sent together and refused together, one narrows.
    round: u64,
    /// The width that was last refused.
    refused: usize,
    /// Replies since the width changed.
    successes: usize,
    /// Narrowings since the last reply.
    strikes: u32,
    cool_until: Option<Timestamp>,
}

/// The right to have one request in flight.
pub(super) struct Slot<'a> {
    gate: &'a Gate,
    round: u64,
}

impl Gate {
    pub(super) fn new(slots: usize) -> Self {
        Self {
            permits: Semaphore::new(slots),
            pace: Mutex::new(Pace { slots, width: slots, ..Pace::default() }),
            answered: AtomicBool::new(false),
        }
    }

    /// Whether the host has ever answered, with anything.
    pub(super) fn has_answered(&self) -> bool {
        self.answered.load(Relaxed)
    }

    pub(super) fn note_answer(&self) {
        self.answered.store(true, Relaxed);
    }

    /// Waits for a slot and for the end of any cooldown.
    pub(super) async fn enter(&self, caller: &dyn Caller) -> Result<Slot<'_>, Fault> {
        'queue: loop {
            let permit = match self.permits.try_acquire() {
                Ok(permit) => permit,
                Err(_) => {
                    caller.progress(Activity::Queued);
                    let turn = caller.drain().run_until_cancelled(self.permits.acquire());
                    turn.await.and_then(Result::ok).ok_or(Fault::Drained)?
                }
            };
            permit.forget();
            let mut slot = Slot { gate: self, round: 0 };
            loop {
                let until = {
                    let mut pace = self.pace.lock();
                    pace.cool_until.take_if(|until| *until <= Timestamp::now());
                    slot.round = pace.round;
                    match pace.cool_until {
                        _ if pace.excess > 0 => continue 'queue,
                        Some(until) => until,
                        None => return Ok(slot),
                    }
                };
                // The jitter keeps those who waited together from leaving together.
                let jitter = Duration::from_millis(fastrand::u64(..100));
                wait(caller, "rate limited", until + jitter).await?;
            }
        }
    }
}

impl Slot<'_> {
    /// The endpoint refused this request: cools it down and halves its width.
    pub(super) fn refused(&self, retry_after: Option<Duration>) {
        let permits = &self.gate.permits;
        let mut pace = self.gate.pace.lock();
        if pace.round == self.round {
            let busy = pace.width.saturating_sub(permits.available_permits());
            // A request that was refused alone says nothing about how many the endpoint takes.
            pace.refused = if busy > 1 { busy } else { pace.width };
            let cut = pace.width - (pace.refused / 2).max(1);
            pace.width -= cut;
            pace.excess += cut - permits.forget_permits(cut);
            pace.round += 1;
            pace.strikes += 1;
            pace.successes = 0;
        }
        let pause = retry_after.unwrap_or_else(|| backoff(pace.strikes + 1));
        pace.cool_until = pace.cool_until.max(Some(Timestamp::now() + pause.min(LONGEST_WAIT)));
    }

    /// The endpoint served this request. A whole width of those widens it by a quarter.
    pub(super) fn served(&self) {
        let mut pace = self.gate.pace.lock();
        pace.strikes = 0;
        pace.successes += 1;
        let step = pace.width.div_ceil(4).min(pace.slots - pace.width);
        // Trying the refused width again may cost everyone a cooldown, so it takes more proof.
        let risky = (pace.width + 1..=pace.width + step).contains(&pace.refused);
        if step > 0 && pace.successes >= pace.width * if risky { 4 } else { 1 } {
            let spared = step.min(pace.excess);
            pace.excess -= spared;
            pace.width += step;
            pace.successes = 0;
            self.gate.permits.add_permits(step - spared);
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut pace = self.gate.pace.lock();
        match pace.excess {
            0 => self.gate.permits.add_permits(1),
            _ => pace.excess -= 1,
        }
    }
}

/// The pause after `failures` in a row: up to half a second, doubling to half a minute.
pub(super) fn backoff(failures: u32) -> Duration {
    let most = 250 << failures.min(7);
    Duration::from_millis(fastrand::u64(most / 2..=most))
}

/// Waits until the wall clock shows `until`, and tells the caller why.
pub(super) async fn wait(caller: &dyn Caller, why: &str, until: Timestamp) -> Result<(), Fault> {
    let date = httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + until.since(Timestamp(0)));
    let time = date.rsplit(' ').nth(1).unwrap_or_default();
    caller.progress(Activity::Delayed(format!("{why}; retrying at {time} UTC")));
    while let left = until.since(Timestamp::now())
        && !left.is_zero()
    {
        let nap = tokio::time::sleep(left.min(GLANCE));
        caller.drain().run_until_cancelled(nap).await.ok_or(Fault::Drained)?;
    }
    Ok(())
}
