//! The script's thread: it reads the journal, replays it, and then follows the live run.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use futures::TryStreamExt;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::journal::{Journal, Tally};
use super::stopwatch::Stopwatch;
use super::vm::{self, Vm};
use super::work::{Planner, Work, row_key};
use super::{Program, Workflow, WorkflowResult};
use crate::ports::{LogQuery, Scope, TreePort};
use crate::types::{
    AgentId, Entry, Error, ErrorKind, JournalKey, Link, Logged, Result, Seq, SharedProfile,
    StopReason,
};

/// All that the script has asked for since it last had nothing to do.
pub(super) struct Step {
    pub(super) work: Vec<(JournalKey, Work)>,
    pub(super) said: Vec<Entry>,
    pub(super) tally: Tally,
    /// Set in the last step.
    pub(super) result: Option<WorkflowResult>,
}

/// Starts the thread. It ends when the guard is dropped, even in mid-computation.
pub(super) fn spawn(
    scope: &Scope,
    turn_from: Seq,
    settled: UnboundedReceiver<Arc<Logged>>,
    stopwatch: Stopwatch,
) -> std::io::Result<(UnboundedReceiver<Result<Step>>, DropGuard)> {
    let (steps, receiver) = mpsc::unbounded_channel();
    let stop = CancellationToken::new();
    let source = Source {
        tree: scope.tree.clone(),
        run: scope.seat.agent,
        turn_from,
        is_for_agent: scope.descriptor.link != Link::Host,
    };
    let profile = scope.profile.clone();
    let tokio = Handle::current();
    let mut worker =
        Worker { tokio, settled, steps, stop: stop.clone(), stopwatch, read_to: turn_from };
    vm::thread(move || {
        let last = worker.run(&source, profile);
        worker.steps.send(last).ok();
    })?;
    Ok((receiver, stop.drop_guard()))
}

/// Where an attempt's journal is.
struct Source {
    tree: Arc<dyn TreePort>,
    run: AgentId,
    turn_from: Seq,
    /// Whether an agent started the run, rather than a person or the host.
    is_for_agent: bool,
}

/// An attempt as its log tells it.
struct Attempt {
    workflow: Workflow,
    journal: Journal,
    /// For Ralph, each earlier round's handoff, if it gave one.
    handoffs: Vec<Option<Value>>,
    /// And what those rounds last read in the prompt file.
    last_read: Option<String>,
    read_to: Seq,
}

impl Source {
    async fn load(&self) -> Result<Attempt> {
        let own = LogQuery::agent(self.run);
        let before = Seq(self.turn_from.0.saturating_sub(1));
        let mut workflow = self.input(own.starting_at(self.turn_from)).await?;
        let mut journal = Journal::new(matches!(workflow.program, Program::Map(_)));

        let mut earlier = vec![own.until(before)];
        let mut follows = workflow.follows;
        while let Some(run) = follows {
            earlier.push(LogQuery::agent(run));
            follows = self.input(LogQuery::agent(run)).await?.follows;
        }
        let (mut handoffs, mut last_read) = (Vec::new(), None);
        for query in earlier.into_iter().rev() {
            let mut log = self.tree.log(query);
            while let Some(Logged { seq, agent, entry, .. }) = log.try_next().await? {
                if agent == self.run {
                    journal.track(&entry);
                }
                match (&workflow.program, entry) {
                    // Rounds change the workspace, so Ralph goes on from the last one. Reuse
                    // would only walk it to the same dead end again.
                    (Program::Ralph(_), Entry::Settled { child: Some(_), outcome, .. }) => {
                        handoffs.push(outcome.value);
                    }
                    // Of the runtime's own work, only a read gives text.
                    (Program::Ralph(_), Entry::Settled { outcome, .. }) => {
                        let text = outcome.value.as_ref().and_then(Value::as_str).map(str::trim);
                        last_read =
                            text.filter(|it| !it.is_empty()).map(String::from).or(last_read);
                    }
                    (Program::Ralph(_), _) => {}
                    (_, entry) => journal.inherit(seq, &entry),
                }
            }
        }
        if let Program::Map(map) = &mut workflow.program {
            map.restore_rows(self.tree.log(own.limit(1))).await?;
            journal.tally.planned = map.count() as u32;
            for redo in &map.redo {
                redo.rows.iter().for_each(|row| journal.forget(&row_key(*row), redo.until));
            }
        }

        let mut read_to = self.turn_from;
        let mut log = self.tree.log(own.after(self.turn_from));
        while let Some(Logged { seq, entry, .. }) = log.try_next().await? {
            journal.record(seq, &entry);
            read_to = seq;
        }
        Ok(Attempt { workflow, journal, handoffs, last_read, read_to })
    }

    /// The input of the first attempt that `query` matches.
    async fn input(&self, query: LogQuery) -> Result<Workflow> {
        let input = Workflow::first_in(self.tree.log(query.limit(1))).await?;
        input.ok_or_else(|| Error::invalid("the run's log has no input"))
    }
}

struct Worker {
    tokio: Handle,
    settled: UnboundedReceiver<Arc<Logged>>,
    steps: UnboundedSender<Result<Step>>,
    stop: CancellationToken,
    stopwatch: Stopwatch,
    /// Entries up to here came from the log, and may come through `settled` once more.
    read_to: Seq,
}

impl Worker {
    /// Runs the attempt, and gives its last step.
    fn run(&mut self, source: &Source, profile: SharedProfile) -> Result<Step> {
        let attempt = self.tokio.block_on(self.stop.run_until_cancelled(source.load()));
        let Attempt { workflow, journal, handoffs, last_read, read_to } =
            attempt.ok_or_else(closed)??;
        self.read_to = read_to;
        let settings = &source.tree.context().settings;
        let (width, most) = (settings.limits.max_running.max(1), settings.limits.max_agents);
        let (body, function, args) = match &workflow.program {
            Program::Script { source, args, .. } => {
                (Some(source.as_str()), vm::function(source), args.clone())
            }
            Program::Ralph(ralph) => {
                let args = json!({
                    "ralph": ralph, "handoffs": handoffs, "lastRead": last_read,
                    "forAgent": source.is_for_agent,
                });
                (None, include_str!("ralph.js").into(), args)
            }
            Program::Map(map) => {
                let args = json!({ "rows": map.count(), "width": width });
                (None, include_str!("map.js").into(), args)
            }
        };
        let (most, setting) = match workflow.max_total_agents {
            Some(own) if own < most => (own, "maxTotalAgents"),
            _ => (most, "limits.max_agents"),
        };
        let setup =
            json!({ "args": args, "most": most, "setting": setting, "fixed": body.is_none() });
        let planner = Planner { workflow: &workflow, tree: &*source.tree, profile: &profile };
        let journal = Rc::new(RefCell::new(journal));

        let vm =
            Vm::new(body, self.stop.clone(), self.stopwatch.clone()).map_err(Error::invalid)?;
        let ended =
            vm.run(&function, &setup, &journal, |journal| self.pause(journal, &planner, width));

        let mut journal = journal.borrow_mut();
        let (mut value, mut error) = match ended {
            Ok(value) => (value.ok_or_else(closed)?, None),
            Err(error) => (Value::Null, Some(error)),
        };
        // A fixed workflow that falls short still says how far it came.
        if body.is_none()
            && let Some(Value::String(cause)) =
                value.as_object_mut().and_then(|fields| fields.shift_remove("error"))
        {
            error = Some(cause);
        }
        let stop_reason = if error.is_some() { StopReason::Error } else { StopReason::Completed };
        let result = journal.tally.result(stop_reason, &error.unwrap_or_default());
        Ok(Step { result: Some(WorkflowResult { value, ..result }), ..step(&mut journal, vec![]) })
    }

    /// Takes in one more outcome, or gives `false` if the run is closing. Work is handed over
    /// only when no outcome is waiting, so a burst of them costs one hand-off.
    fn pause(
        &mut self,
        journal: &mut Journal,
        planner: &Planner<'_>,
        width: usize,
    ) -> Result<bool, String> {
        let logged = match self.settled.try_recv() {
            Ok(logged) => Some(logged),
            Err(_) => {
                let work = std::iter::from_fn(|| journal.next_start(width))
                    .map(|(key, call)| planner.plan(&key, call).map(|work| (key, work)))
                    .collect::<Result<_, _>>()?;
                self.steps.send(Ok(step(journal, work))).ok();
                self.tokio.block_on(self.stop.run_until_cancelled(self.settled.recv())).flatten()
            }
        };
        let Some(logged) = logged else { return Ok(false) };
        if logged.seq > self.read_to {
            journal.record(logged.seq, &logged.entry);
        }
        Ok(true)
    }
}

fn step(journal: &mut Journal, work: Vec<(JournalKey, Work)>) -> Step {
    let said = std::mem::take(&mut journal.said);
    Step { work, said, tally: journal.tally.clone(), result: None }
}

fn closed() -> Error {
    Error::new(ErrorKind::Draining, "the run is closing")
}
