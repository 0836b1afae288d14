//! An agent's log, folded into the messages of its next request.
//!
//! The fold is the only way from log to wire, live and after a crash alike. It pairs every call
//! with a result, merges all that arrives between two replies into one message, and encodes each
//! finished message once.

use std::collections::HashMap;
use std::path::PathBuf;

use bytes::Bytes;

use super::{prompt, schema};
use crate::model::{RUN_BYTES, Route};
use crate::types::text::{BYTES_PER_TOKEN, clip, envelope, window_bytes};
use crate::types::{
    AgentId, CallId, CallResult, Compaction, Digest, Entry, Logged, Mail, MailKind, Message, Reply,
    ReplyStop, ToolCall, ToolResult,
};

/// The most that one result or report takes, however large the window.
const MAX_OUTPUT_BYTES: usize = 50_000;
/// Room for the note that a result gets when it is cut, so that it is not cut twice.
const MARKER_BYTES: usize = 1024;
/// What a result or a report keeps, however many arrive at once.
const MIN_SHARE_BYTES: usize = 200;
/// What an old result keeps once it is pruned.
pub(super) const PRUNED_BYTES: usize = 600;

const SHORTENED: &str = "this was shortened to save room";

#[derive(Clone)]
pub(super) struct History {
    agent: AgentId,
    route: Route,
    /// The window that the caps were worked out for.
    window: u64,
    /// The route's edition when the first message was encoded.
    edition: u8,
    /// The encoded messages up to the latest reply. The first `joined` pieces each hold many.
    sealed: Vec<Bytes>,
    joined: usize,
    sealed_bytes: usize,
    /// The server's count for the last request and its reply, and their size in bytes.
    counted: Option<(u64, usize)>,
    /// Whether the results of the latest reply are old ones, to be pruned.
    pruning: bool,
    /// The number of the latest reply.
    pub(super) step: u32,
    /// The calls of the latest reply.
    pub(super) calls: Vec<Call>,
    /// What has arrived since the latest reply.
    input: Vec<Input>,
    pub(super) seen: HashMap<PathBuf, Digest>,
    pub(super) turn: Progress,
    /// The value that answered the latest message. It stands through turns that only news began.
    pub(super) standing: Option<String>,
    /// The agent's count of turns when this was shelved.
    pub(super) turns: u32,
}

#[derive(Clone)]
pub(super) struct Call {
    pub(super) request: ToolCall,
    pub(super) stage: Stage,
    pub(super) result: Option<(String, bool)>,
}

/// How far a call has come, short of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    New,
    Approved,
    Started,
    Waiting(AgentId),
}

#[derive(Clone)]
enum Input {
    Mail(Mail, bool),
    Text(String),
    /// An unread result of a reply that a compaction dropped.
    Orphan(String),
}

/// What the open turn has come to so far.
#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The last thing that the agent said.
    pub(super) text: String,
    /// The latest reply had no calls, ended this way, and has not been answered.
    pub(super) stopped: Option<ReplyStop>,
    /// The arguments of an accepted `structured_output` call that has not been answered.
    pub(super) value: Option<String>,
    /// Replies without calls.
    pub(super) plain_answers: u32,
    pub(super) accepted_values: u32,
    pub(super) refused_values: u32,
    /// Replies in a row whose calls were cut off or malformed.
    pub(super) botched: u32,
}

impl History {
    pub(super) fn new(agent: AgentId, route: Route) -> Self {
        Self {
            agent,
            window: route.window(),
            edition: route.edition(),
            route,
            sealed: Vec::new(),
            joined: 0,
            sealed_bytes: 0,
            counted: None,
            pruning: false,
            step: 0,
            calls: Vec::new(),
            input: Vec::new(),
            seen: HashMap::new(),
            turn: Progress::default(),
            standing: None,
            turns: 0,
        }
    }

    /// Folds a stored history, as shortened by `compaction`.
    pub(super) fn replay(
        agent: AgentId,
        route: Route,
        compaction: &Compaction,
        log: impl IntoIterator<Item = Logged>,
    ) -> Self {
        let mut history = Self::new(agent, route);
        let head = [&compaction.task, &compaction.summary];
        history
            .input
            .extend(head.into_iter().filter(|text| !text.is_empty()).cloned().map(Input::Text));
        for Logged { seq, agent: author, entry, .. } in log {
            if seq < compaction.keep_from {
                continue;
            }
            history.fold(author, &entry);
            match entry {
                Entry::Reply { .. } => history.pruning = seq < compaction.prune_before,
                Entry::Compacted(_) => history.counted = None,
                _ => {}
            }
        }
        history
    }

    /// The same messages as the start of another agent's history. The bytes are shared.
    pub(super) fn forked(&self, agent: AgentId) -> Self {
        Self { agent, ..self.clone() }
    }

    /// Adds one of the agent's own entries. Adding a call's entry twice changes nothing.
    pub(super) fn apply(&mut self, entry: &Entry) {
        self.fold(self.agent, entry);
    }

    fn fold(&mut self, author: AgentId, entry: &Entry) {
        match entry {
            Entry::TurnStarted { mail } | Entry::Input { mail } => {
                if mail.iter().any(Mail::is_message) {
                    self.standing = None;
                }
                self.input
                    .extend(mail.iter().map(|mail| Input::Mail(mail.clone(), author.is_root())));
            }
            Entry::Reminder { text } => {
                self.input.push(Input::Text(prompt::runtime(text)));
                (self.turn.stopped, self.turn.value, self.standing) = (None, None, None);
                self.close_calls();
            }
            Entry::Reply { step, reply } => self.reply(*step, reply),
            Entry::Approved { call } => self.advance(*call, Stage::Approved),
            Entry::CallStarted { call } => self.advance(*call, Stage::Started),
            Entry::CallWaiting { call, child } => self.advance(*call, Stage::Waiting(*child)),
            Entry::CallEnded(result) => self.result(author, result),
            Entry::TurnEnded(_) => self.end_turn(),
            _ => {}
        }
    }

    pub(super) fn end_turn(&mut self) {
        self.close_calls();
        self.standing = std::mem::take(&mut self.turn).value.or(self.standing.take());
    }

    fn reply(&mut self, step: u32, reply: &Reply) {
        for message in [self.open_message(), self.route.encode(&Message::Assistant(reply.clone()))]
        {
            self.sealed_bytes += message.len();
            self.sealed.push(message);
        }
        self.join_small();
        self.input.clear();
        self.counted = (!reply.usage.estimated).then(|| (reply.usage.tokens(), self.sealed_bytes));
        (self.step, self.pruning) = (step, false);
        let unusable = |call: &ToolCall| match reply.stop {
            ReplyStop::End => call.defect.clone(),
            ReplyStop::MaxTokens => Some(prompt::CUT_OFF.to_owned()),
            ReplyStop::Refusal => Some(prompt::NOT_RUN.to_owned()),
        };
        let call = |request: &ToolCall| Call {
            request: request.clone(),
            stage: Stage::New,
            result: unusable(request).map(|why| (why, true)),
        };
        self.calls = reply.calls().map(call).collect();

        let (turn, text) = (&mut self.turn, reply.answer());
        let is_answer = self.calls.is_empty() || reply.stop == ReplyStop::Refusal;
        let is_botched = !is_answer && self.calls.iter().all(|call| call.result.is_some());
        turn.stopped = is_answer.then_some(reply.stop);
        turn.plain_answers += u32::from(is_answer);
        turn.botched = if is_botched { turn.botched + 1 } else { 0 };
        if !text.trim().is_empty() {
            turn.text = text;
        }
    }

    /// Joins the latest messages once they fill a run, so that no request has to copy them again.
    fn join_small(&mut self) {
        let small = &self.sealed[self.joined..];
        if small.iter().map(Bytes::len).sum::<usize>() >= RUN_BYTES {
            let run = small.concat();
            self.sealed.splice(self.joined.., [run.into()]);
            self.joined += 1;
        }
    }

    fn unanswered(&mut self, id: CallId) -> Option<&mut Call> {
        let call = self.calls.get_mut(id.index as usize).filter(|_| id.step == self.step);
        call.filter(|call| call.result.is_none())
    }

    fn advance(&mut self, id: CallId, stage: Stage) {
        if let Some(call) = self.unanswered(id) {
            call.stage = stage;
        }
    }

    fn result(&mut self, author: AgentId, result: &ToolResult) {
        // A fork inherits its parent's history, but must read a file itself before it writes it.
        if let Some(seen) = result.seen.as_ref().filter(|_| author == self.agent) {
            self.seen.insert(seen.path.clone(), seen.digest.clone());
        }
        if self.sealed.is_empty() {
            return self.input.push(Input::Orphan(result.text.clone()));
        }
        let Some(call) = self.unanswered(result.call) else { return };
        call.result = Some((result.text.clone(), result.is_error));
        if call.request.name != schema::TOOL {
            return;
        }
        if result.is_error {
            self.turn.refused_values += 1;
        } else {
            self.turn.value = Some(call.request.arguments.clone());
            self.turn.accepted_values += 1;
            self.close_calls();
        }
    }

    /// Answers the calls that will never have a result of their own.
    fn close_calls(&mut self) {
        for call in self.calls.iter_mut().filter(|call| call.result.is_none()) {
            let why = match call.stage {
                Stage::New | Stage::Approved => prompt::NOT_RUN.to_owned(),
                Stage::Started => prompt::OUTCOME_UNKNOWN.to_owned(),
                Stage::Waiting(child) => prompt::child_cancelled(child),
            };
            call.result = Some((why, true));
        }
    }

    /// The message that the next reply answers.
    pub(super) fn open_message(&self) -> Bytes {
        let share = self.share();
        let result_share = if self.pruning { share.min(PRUNED_BYTES) } else { share };
        let result = |call: &Call| {
            let (text, is_error) = call
                .result
                .as_ref()
                .map_or((prompt::NOT_RUN, true), |(text, is_error)| (text, *is_error));
            let rest = match call.stage {
                Stage::Waiting(child) => prompt::rest_of(child),
                _ => SHORTENED.to_owned(),
            };
            let text = clip(text, result_share, &rest).into_owned();
            CallResult { id: call.request.id.clone(), text, is_error }
        };
        let texts = self.input.iter().map(|input| match input {
            Input::Mail(mail, to_root) => prompt::mail(mail, *to_root, share),
            Input::Text(text) => text.clone(),
            Input::Orphan(text) => envelope("result", "", &clip(text, share, SHORTENED)),
        });
        let text = texts.collect::<Vec<_>>().join("\n\n");
        self.route.encode(&Message::User { results: self.calls.iter().map(result).collect(), text })
    }

    /// The bytes that each result and report of the open message may take, so that together they
    /// fit in two fifths of the window. Short ones leave their share to the long ones.
    fn share(&self) -> usize {
        let results = self.calls.iter().filter_map(|call| Some(call.result.as_ref()?.0.len()));
        let news = self.input.iter().filter_map(|input| match input {
            Input::Mail(Mail { kind: MailKind::Report | MailKind::Notice, text, .. }, _)
            | Input::Orphan(text) => Some(text.len()),
            _ => None,
        });
        let mut sizes: Vec<_> = results.chain(news).collect();
        sizes.sort_unstable();
        let (mut room, cap) = (window_bytes(self.window) / 5 * 2, self.output_cap() + MARKER_BYTES);
        for (placed, size) in sizes.iter().enumerate() {
            let even = room / (sizes.len() - placed);
            if cap.min(*size) > even {
                return even.max(MIN_SHARE_BYTES);
            }
            room -= cap.min(*size);
        }
        cap
    }

    /// The bytes that one result may take.
    pub(super) fn output_cap(&self) -> usize {
        (window_bytes(self.window) / 8).min(MAX_OUTPUT_BYTES)
    }

    /// Every message of the next request.
    pub(super) fn messages(&self) -> Vec<Bytes> {
        self.sealed.iter().cloned().chain([self.open_message()]).collect()
    }

    pub(super) fn bytes(&self) -> usize {
        self.sealed_bytes
    }

    /// The tokens in a request of `preamble` and `messages` bytes: the server's last count plus
    /// an estimate of what is new. A count too low to be true is not believed.
    pub(super) fn tokens(&self, preamble: usize, messages: usize) -> u64 {
        let estimate = |bytes: usize| (bytes / BYTES_PER_TOKEN) as u64;
        let guess = estimate(preamble + messages);
        self.counted.map_or(guess, |(tokens, bytes)| {
            tokens.saturating_add(estimate(messages - bytes)).max(guess / 2)
        })
    }

    /// Takes the messages of `refolded`, and keeps what is known of the turn and of files.
    pub(super) fn replace(&mut self, refolded: Self) {
        let (seen, turn) = (std::mem::take(&mut self.seen), std::mem::take(&mut self.turn));
        *self = Self {
            seen,
            turn,
            standing: self.standing.take(),
            turns: self.turns,
            counted: None,
            ..refolded
        };
    }

    /// Whether the route has since learnt to encode messages in another way.
    pub(super) fn is_outdated(&self) -> bool {
        self.edition != self.route.edition()
    }

    /// Whether this was folded for `route` as it is now.
    pub(super) fn suits(&self, route: &Route) -> bool {
        self.route.name() == route.name() && self.window == route.window() && !self.is_outdated()
    }
}

/// The compaction that is in force at the end of `log`.
pub(super) fn latest_compaction(log: &[Logged]) -> Compaction {
    let latest = log.iter().rev().find_map(|logged| match &logged.entry {
        Entry::Compacted(compaction) => Some(compaction.clone()),
        _ => None,
    });
    latest.unwrap_or_default()
}
