//! Workflows: scripts that start agents, and the two fixed ones, Ralph and map.
//!
//! Make a [`Workflow`], a [`Ralph`] or a [`Map`], and give it to
//! [`Runtime::run_workflow`](crate::Runtime::run_workflow).

// A run is a node of its tree, and its log is its journal. The script and the journal live on a
// thread of their own (`worker`). This side, on the actor's thread, only starts the work that the
// worker asks for. Every outcome reaches the script by way of a commit, so a replay sees the order
// that the live run saw.
mod file;
mod input;
mod journal;
mod map;
mod meta;
mod progress;
mod ralph;
mod result;
mod rows;
mod stopwatch;
mod template;
#[cfg(test)]
mod tests;
mod vm;
mod work;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::mpsc::UnboundedReceiver;

pub(crate) use self::input::Program;
pub use self::input::Workflow;
pub use self::map::Map;
pub(crate) use self::map::Redo;
use self::progress::Progress;
pub use self::ralph::Ralph;
pub use self::result::WorkflowResult;
use self::stopwatch::{OVERRUN, Stopwatch};
use crate::ports::{Act, Exit, Scope};
use crate::types::{Activity, ErrorKind, Logged, Outcome, Seq, StopReason};

/// How often a run stores how far it has come.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// Runs the attempt that began at `turn_from`, from wherever its journal ends. `settled` carries
/// each of the run's `Settled` entries once it is durable.
pub(crate) async fn run(
    scope: &Scope,
    turn_from: Seq,
    settled: UnboundedReceiver<Arc<Logged>>,
) -> Exit {
    let stopwatch = Stopwatch::default();
    let (mut steps, _stop_on_drop) =
        match worker::spawn(scope, turn_from, settled, stopwatch.clone()) {
            Ok(worker) => worker,
            Err(error) => {
                return Exit::Ended(Outcome::failed(format!("no thread for it: {error}")));
            }
        };
    let mut working = FuturesUnordered::new();
    let mut progress = Progress::new();
    let mut tick = tokio::time::interval(PROGRESS_EVERY);
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            () = scope.cancel.cancelled() => {
                let result = progress.tally.result(StopReason::Aborted, "the run was cancelled");
                return Exit::Ended(result.into());
            }
            () = scope.context().drain.cancelled() => return Exit::Yielded,
            step = steps.recv() => {
                let step = match step {
                    Some(Ok(step)) => step,
                    Some(Err(error)) if error.kind == ErrorKind::InvalidInput => {
                        return Exit::Ended(Outcome::failed(error));
                    }
                    Some(Err(_)) => return Exit::Yielded,
                    None => return Exit::Crashed("the script's thread panicked".into()),
                };
                progress.update(step.tally, &step.said);
                if !step.said.is_empty() {
                    drop(scope.submit(step.said, Act::Record));
                }
                if let Some(result) = step.result {
                    return Exit::Ended(result.into());
                }
                working.extend(step.work.into_iter().map(|(key, work)| work.perform(scope, key)));
            }
            Some(done) = working.next() => {
                if done.is_err() && !scope.cancel.is_cancelled() {
                    return Exit::Yielded;
                }
            }
            _ = tick.tick() => {
                if stopwatch.is_overlooked() {
                    return Exit::Ended(progress.tally.result(StopReason::Error, OVERRUN).into());
                }
                if let Some(line) = progress.line() {
                    scope.progress(Activity::other(&line));
                }
            }
        }
    }
}
