//! Which calls have an outcome already, and the order in which the script hears of them.
//!
//! One rule gives both exact replay and reuse: of the calls that wait and have an outcome, the one
//! that settled first is answered first. After a crash that retraces the live run step by step,
//! so a race has the same winner. After an edit it keeps the old order wherever it still applies.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use serde_json::{Value, json};

use super::WorkflowResult;
use super::vm::MEMORY_BYTES;
use crate::types::text::headline;
use crate::types::{AgentId, Digest, Entry, JournalKey, Outcome, Seq, StopReason};

/// The most phases and log lines that one attempt stores.
const MAX_LINES: usize = 10_000;
const MAX_WARNINGS: usize = 5;

/// What a script asks for.
pub(super) struct Call {
    /// As JSON. It is all that identifies the call.
    pub(super) request: String,
    /// Set for an agent; work that the runtime does has none.
    pub(super) label: Option<String>,
    pub(super) phase: Option<String>,
}

/// An outcome, ready for the script.
struct Answer {
    seq: Seq,
    json: Box<str>,
    error: Option<Box<str>>,
}

/// A call that the script awaits.
struct Waiter {
    id: u32,
    label: Option<String>,
}

/// How far a run has come, in agents.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    pub(super) called: u32,
    pub(super) answered: u32,
    pub(super) failed: u32,
    pub(super) reused: u32,
    retried: u32,
    /// How many calls there will be in all, where that is known from the start.
    pub(super) planned: u32,
    warnings: Vec<String>,
}

impl Tally {
    pub(super) fn warn(&mut self, warning: impl FnOnce() -> String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(warning());
        }
    }

    /// The result of a run that ends here. `error` is dropped if it completed.
    pub(super) fn result(&self, stop_reason: StopReason, error: &str) -> WorkflowResult {
        WorkflowResult {
            value: Value::Null,
            stop_reason,
            error: (stop_reason != StopReason::Completed).then(|| error.into()),
            agents_spawned: self.called,
            reused: self.reused,
            retried: self.retried,
            failed: self.failed,
            warnings: self.warnings.clone(),
        }
    }
}

#[derive(Default)]
pub(super) struct Journal {
    /// Whether answers leave out what agents said. A map's script never reads it.
    terse: bool,
    /// Outcomes that no call has asked for yet.
    known: HashMap<JournalKey, Answer>,
    /// Calls that did not succeed in an earlier attempt, or are to be done again.
    failed_before: HashSet<JournalKey>,
    /// Work that has started in this attempt and not settled.
    running: HashSet<JournalKey>,
    /// Children of an earlier attempt that still work. A call that asks the same adopts one.
    adoptable: HashSet<JournalKey>,
    occurrences: HashMap<Digest, u32>,
    calls: u32,
    waiting: HashMap<JournalKey, Waiter>,
    ready: BTreeMap<Seq, (Waiter, Answer)>,
    /// Calls that wait for room to start, and the size of their requests.
    queue: VecDeque<(JournalKey, Call)>,
    queue_bytes: usize,
    lines: usize,
    /// How many lines the log has already.
    lines_stored: usize,
    pub(super) said: Vec<Entry>,
    pub(super) tally: Tally,
}

impl Journal {
    pub(super) fn new(terse: bool) -> Self {
        Self { terse, ..Self::default() }
    }

    /// Takes in an entry of an earlier attempt or run, where only successes stand.
    pub(super) fn inherit(&mut self, seq: Seq, entry: &Entry) {
        let Entry::Settled { key, child, outcome } = entry else { return };
        if outcome.is_completed() {
            self.failed_before.remove(key);
            self.known.insert(key.clone(), self.answer(seq, *child, outcome));
        } else {
            self.known.remove(key);
            self.failed_before.insert(key.clone());
        }
    }

    /// Notes which of this run's own children have outlived the attempt that started them.
    pub(super) fn track(&mut self, entry: &Entry) {
        match entry {
            Entry::Called { key, .. } => drop(self.adoptable.insert(key.clone())),
            Entry::Settled { key, .. } => drop(self.adoptable.remove(key)),
            _ => {}
        }
    }

    /// Voids a success of an earlier attempt, unless it came after `until`.
    pub(super) fn forget(&mut self, key: &JournalKey, until: Seq) {
        if self.known.get(key).is_some_and(|answer| answer.seq <= until) {
            self.known.remove(key);
            self.failed_before.insert(key.clone());
        }
    }

    /// Takes in an entry of this attempt, from the log or as it is committed.
    pub(super) fn record(&mut self, seq: Seq, entry: &Entry) {
        match entry {
            Entry::Called { key, .. } => drop(self.running.insert(key.clone())),
            Entry::Settled { key, child, outcome } => {
                self.running.remove(key);
                self.adoptable.remove(key);
                let answer = self.answer(seq, *child, outcome);
                match self.waiting.remove(key) {
                    Some(waiter) => drop(self.ready.insert(seq, (waiter, answer))),
                    None => drop(self.known.insert(key.clone(), answer)),
                }
            }
            Entry::Phase { .. } | Entry::Note { .. } => self.lines_stored += 1,
            _ => {}
        }
    }

    /// Accepts a call and gives its number, or `None` if too much waits to start.
    pub(super) fn call(&mut self, call: Call) -> Option<u32> {
        if self.queue_bytes + call.request.len() > MEMORY_BYTES {
            return None;
        }
        let content = Digest::of(&call.request);
        let count = self.occurrences.entry(content.clone()).or_default();
        let key = JournalKey { content, occurrence: *count };
        *count += 1;
        self.calls += 1;
        let waiter = Waiter { id: self.calls, label: call.label.clone() };
        let known = self.known.remove(&key);
        if waiter.label.is_some() {
            let retried = self.failed_before.remove(&key);
            let succeeded = known.as_ref().is_some_and(|answer| answer.error.is_none());
            self.tally.called += 1;
            self.tally.retried += u32::from(retried);
            self.tally.reused += u32::from(succeeded && !retried);
        }
        if let Some(answer) = known {
            self.ready.insert(answer.seq, (waiter, answer));
        } else {
            self.running.extend(self.adoptable.take(&key));
            if !self.running.contains(&key) {
                self.queue_bytes += call.request.len();
                self.queue.push_back((key.clone(), call));
            }
            self.waiting.insert(key, waiter);
        }
        Some(self.calls)
    }

    /// Keeps a phase or a log line, unless the log has it from before a crash.
    pub(super) fn say(&mut self, entry: impl FnOnce() -> Entry) {
        self.lines += 1;
        match self.lines {
            line if line <= self.lines_stored || line > MAX_LINES => {}
            MAX_LINES => self.said.push(Entry::Note { text: "[further lines are dropped]".into() }),
            _ => self.said.push(entry()),
        }
    }

    /// The next call to answer, by number, and its answer as JSON.
    pub(super) fn next_answer(&mut self) -> Option<(u32, Box<str>)> {
        let (_, (waiter, answer)) = self.ready.pop_first()?;
        if let Some(label) = waiter.label {
            self.tally.answered += 1;
            if let Some(error) = answer.error {
                self.tally.failed += 1;
                self.tally.warn(|| format!("{}: {error}", headline(&label, 48)));
            }
        }
        Some((waiter.id, answer.json))
    }

    /// The next call to start, if fewer than `width` are running.
    pub(super) fn next_start(&mut self, width: usize) -> Option<(JournalKey, Call)> {
        if self.running.len() >= width {
            return None;
        }
        let (key, call) = self.queue.pop_front()?;
        self.queue_bytes -= call.request.len();
        self.running.insert(key.clone());
        Some((key, call))
    }

    /// Whether no answer can ever come.
    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.ready.is_empty()
    }

    fn answer(&self, seq: Seq, child: Option<AgentId>, outcome: &Outcome) -> Answer {
        let Outcome { stop_reason, error, branch, declined, .. } = outcome;
        let error = (!outcome.is_completed())
            .then(|| error.clone().unwrap_or_else(|| stop_reason.to_string()));
        let json = match (child, &error) {
            // A row that cannot start has failed like any other, and the rest go on.
            _ if self.terse => json!(error.is_none()),
            (None, Some(error)) => json!({ "refused": error }),
            _ => {
                let result = outcome.result();
                let mut json = json!({ "id": child, "result": result, "stopReason": stop_reason });
                for (name, text) in [("error", &error), ("branch", branch)] {
                    if let Some(text) = text {
                        json[name] = text.as_str().into();
                    }
                }
                if !declined.is_empty() {
                    json["declined"] = json!(declined);
                }
                json
            }
        };
        let error = error.map(|error| headline(&error, 200).trim_end_matches(':').into());
        Answer { seq, json: json.to_string().into(), error }
    }
}
