//! How long a script has computed without a pause, by its thread's CPU clock. By the wall clock, a
//! busy machine would fail a sound script.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

const LIMIT: Duration = Duration::from_secs(5);
/// Time for the engine to stop by itself, which lets it name the script's line.
const SLACK: Duration = Duration::from_secs(1);
pub(super) const OVERRUN: &str = "the script computed for 5 s without waiting for an agent";

/// Clones share the clock and when it was started.
#[derive(Clone, Default)]
pub(super) struct Stopwatch(Arc<Mutex<Option<(libc::clockid_t, Duration)>>>);

impl Stopwatch {
    /// Times the calling thread, from now.
    pub(super) fn start(&self) {
        let clock = own_clock();
        *self.0.lock() = Some((clock, read(clock)));
    }

    pub(super) fn stop(&self) {
        *self.0.lock() = None;
    }

    /// Whether the limit has passed. For the script's own thread.
    pub(super) fn is_over(&self) -> bool {
        self.elapsed() > LIMIT
    }

    /// Whether the engine has missed the limit, for any thread. It looks at the time only every
    /// so many operations, and one that is a call of a built-in function can take long.
    pub(super) fn is_overlooked(&self) -> bool {
        cfg!(target_os = "linux") && self.elapsed() > LIMIT + SLACK
    }

    fn elapsed(&self) -> Duration {
        self.0.lock().map_or(Duration::ZERO, |(clock, start)| read(clock).saturating_sub(start))
    }
}

/// The calling thread's CPU clock. Only Linux has a name for it that other threads can use, and
/// asking for that cannot fail in a live thread.
fn own_clock() -> libc::clockid_t {
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
    let mut clock = libc::CLOCK_THREAD_CPUTIME_ID;
    #[cfg(target_os = "linux")]
    // SAFETY: the thread is alive, and the call writes only to `clock`.
    unsafe {
        libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock)
    };
    clock
}

/// Zero, once the clock's thread has ended.
fn read(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
