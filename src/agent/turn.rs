//! The model loop: ask, run the calls, ask again.
//!
//! Each pass decides what to do from the history alone, so going on after a crash, an approval
//! or a wait for children is the same code as going on after a step.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::check::{Verdict, check};
use super::history::History;
use super::listener::Listener;
use super::recall::{fold, read_log, recall};
use super::services::Kit;
use super::{Services, cut_short, exit_for, prompt, schema};
use crate::model::{Fault, Prompt, Route};
use crate::ports::{Act, Exit, Receipt, Scope, Step, StepDecision};
use crate::tree::{Activation, Duty};
use crate::types::{Entry, Outcome, Pause, PauseCause, ReplyStop, Result, Seq, StopReason};

/// Replies in a row whose calls are all cut off or malformed, before the turn fails.
const MAX_BOTCHED: u32 = 4;
/// Compactions for one request that the server finds too long.
const MAX_OVERFLOWS: u32 = 3;

pub(super) type Flow = ControlFlow<Exit>;

/// One activation of the loop.
pub(super) struct Turn<'a> {
    pub(super) scope: &'a Scope,
    services: &'a Services,
    pub(super) route: Route,
    pub(super) kit: Arc<Kit>,
    pub(super) history: History,
    pub(super) context_from: Seq,
    steps: u32,
    steps_before: u32,
    /// Entries that are in the history, and go out with the next command.
    unsent: Vec<Entry>,
    /// The text of the reply that is streaming in.
    streamed: Mutex<String>,
}

pub(super) async fn run(scope: &Scope, services: &Services, activation: Activation) -> Exit {
    let has_claimed = matches!(activation.duty, Duty::Begin(_));
    let mut turn = match Turn::prepare(scope, services, activation).await {
        Ok(turn) => turn,
        Err(exit) => return exit,
    };
    let (exit, is_whole) = tokio::select! {
        biased;
        outcome = cut_short(scope) => (Exit::Ended(outcome), false),
        exit = turn.drive(has_claimed) => match exit {
            Ok(exit) => (exit, true),
            Err(error) => (exit_for(error), false),
        },
    };
    turn.finish(exit, is_whole)
}

impl<'a> Turn<'a> {
    async fn prepare(
        scope: &'a Scope,
        services: &'a Services,
        Activation { state, duty, .. }: Activation,
    ) -> Result<Self, Exit> {
        let model = scope.profile.model.as_deref();
        // The route worked when the agent was made. If it does not now, as when a tree is resumed
        // without its key, that is no fault of this agent's.
        let route =
            services.routes.route(&scope.context().settings, model).map_err(|error| match scope
                .cancel
                .is_cancelled()
            {
                true => Exit::Ended(Outcome::ended(StopReason::Aborted, error)),
                false => Exit::Paused(Pause::new(PauseCause::Endpoint, error)),
            })?;
        let kit = services.kit(scope, &route).map_err(exit_for)?;
        let history = recall(scope, services, &route, &state, duty).await.map_err(exit_for)?;
        scope.assume_thinking();
        Ok(Self {
            scope,
            services,
            route,
            kit,
            history,
            context_from: state.context_from,
            steps: state.steps,
            steps_before: state.turn.map_or(0, |turn| turn.steps_before),
            unsent: Vec::new(),
            streamed: Mutex::default(),
        })
    }

    /// Hands over the last entries, and keeps the history for the next activation if it `is_whole`:
    /// a future that was dropped part-way may have committed more than it saw.
    fn finish(mut self, mut exit: Exit, is_whole: bool) -> Exit {
        if !self.unsent.is_empty() {
            drop(self.commit(Act::Record));
        }
        if let Exit::Ended(outcome) = &mut exit {
            if !outcome.is_completed() && outcome.text.is_empty() {
                let streamed = self.streamed.into_inner();
                let said = std::mem::take(&mut self.history.turn.text);
                outcome.text = if streamed.trim().is_empty() { said } else { streamed };
            }
            self.history.end_turn();
        }
        if is_whole && !self.scope.context().drain.is_cancelled() {
            self.services.shelve(self.scope.seat.agent, self.history);
        }
        exit
    }

    pub(super) fn log(&mut self, entry: Entry) {
        self.history.apply(&entry);
        self.unsent.push(entry);
    }

    pub(super) fn commit(&mut self, act: Act) -> BoxFuture<'static, Result<Receipt>> {
        self.scope.submit(std::mem::take(&mut self.unsent), act)
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    async fn drive(&mut self, mut has_claimed: bool) -> Result<Exit> {
        loop {
            if let Break(exit) = self.run_calls().await? {
                return Ok(exit);
            }
            match self.judge().await? {
                Some(Verdict::Final(outcome)) => return Ok(Exit::Ended(outcome)),
                Some(Verdict::Again(text)) => self.log(Entry::Reminder { text }),
                None => {}
            }
            if let Break(exit) = self.step(std::mem::take(&mut has_claimed)).await? {
                return Ok(exit);
            }
        }
    }

    /// Whether the turn is over, given all that the agent has said.
    async fn judge(&mut self) -> Result<Option<Verdict>> {
        let schema = self.services.schema(&self.scope.profile)?;
        let turn = &self.history.turn;
        let misses = turn.refused_values + turn.plain_answers;
        let max_steps = self.scope.context().settings.limits.max_steps;
        let standing =
            self.history.standing.as_ref().filter(|_| turn.stopped == Some(ReplyStop::End));
        let (answer, attempt) = match (turn.stopped, turn.value.as_ref().or(standing), &schema) {
            (_, Some(arguments), Some(schema)) => {
                let value = serde_json::from_str(arguments).map(|value| schema.unbox(value)).ok();
                (Outcome { value, ..Outcome::default() }, turn.accepted_values)
            }
            (Some(ReplyStop::End), _, None) => (Outcome::completed(&turn.text), turn.plain_answers),
            (Some(ReplyStop::MaxTokens), ..) => {
                return Ok(fail(
                    StopReason::MaxTokens,
                    "the reply reached the model's output limit",
                ));
            }
            (Some(ReplyStop::Refusal), ..) => {
                return Ok(fail(StopReason::Refusal, "the model declined"));
            }
            _ if turn.botched >= MAX_BOTCHED => {
                let cause =
                    format!("{MAX_BOTCHED} replies in a row had cut-off or malformed calls");
                return Ok(fail(StopReason::MaxTokens, &cause));
            }
            (_, _, Some(_)) if misses > schema::RETRIES => {
                let cause = format!("no answer fitted the output schema in {misses} attempts");
                return Ok(fail(StopReason::Error, &cause));
            }
            _ if self.steps - self.steps_before >= max_steps => {
                let cause =
                    format!("the turn took all the {max_steps} steps that limits.max_steps allows");
                return Ok(fail(StopReason::Error, &cause));
            }
            (Some(ReplyStop::End), _, Some(_)) => (Outcome::completed(&turn.text), 0),
            (None, ..) => return Ok(None),
        };
        let lacks_value = schema.is_some() && answer.value.is_none();
        if !lacks_value && self.scope.profile.check.is_none() {
            return Ok(Some(Verdict::Final(answer)));
        }
        // An agent that ends its turn to wait for a child has not answered yet.
        Ok(Some(match self.commit(Act::Record).await?.expects_news {
            true => Verdict::Final(answer),
            false if lacks_value => Verdict::Again(prompt::ANSWER_MISSING.into()),
            false => check(self.scope, answer, attempt).await,
        }))
    }

    /// Claims the waiting mail, unless the turn's start just has, and gets the next reply.
    async fn step(&mut self, has_claimed: bool) -> Result<Flow> {
        if self.scope.context().drain.is_cancelled() {
            return Ok(Break(Exit::Yielded));
        }
        if !has_claimed {
            let mail = self.commit(Act::Step).await?.mail;
            self.history.apply(&Entry::Input { mail });
            self.scope.assume_thinking();
        }
        for hook in self.services.hooks.iter() {
            let step = Step {
                agent: self.scope.seat.agent,
                label: &self.scope.descriptor.label,
                depth: self.scope.descriptor.depth,
                number: self.steps + 1,
                spent: self.scope.context().meter.spent(),
            };
            match hook.before_step(step).await {
                StepDecision::Proceed => {}
                StepDecision::Remind(text) => {
                    self.log(Entry::Reminder { text });
                    self.commit(Act::Record).await?;
                }
                StepDecision::Refuse(reason) => {
                    return Ok(Break(Exit::Ended(Outcome::ended(StopReason::Refusal, reason))));
                }
            }
        }
        self.ask().await
    }

    /// Makes the request, compacting the history before it or when the server finds it too long.
    async fn ask(&mut self) -> Result<Flow> {
        let (mut overflows, mut may_compact) = (0, true);
        loop {
            while self.history.is_outdated() {
                let log = read_log(self.scope, self.context_from).await?;
                self.history.replace(fold(self.scope, &self.route, log));
            }
            let messages = self.history.messages();
            let size = messages.iter().map(|message| message.len()).sum();
            let tokens = self.history.tokens(self.kit.preamble.len(), size);
            if tokens > self.route.window() / 5 * 4 && std::mem::take(&mut may_compact) {
                match Box::pin(self.compact(size, false)).await? {
                    Ok(_) => continue,
                    Err(fault) => return Ok(Break(exit_for_fault(fault))),
                }
            }
            let prompt = Prompt { preamble: &self.kit.preamble, messages: &messages, tokens };
            let listener = Listener { scope: self.scope, streamed: Some(&self.streamed) };
            let fault = match listener.request(&self.route, prompt).await {
                Ok(reply) => {
                    self.steps += 1;
                    self.streamed.get_mut().clear();
                    self.log(Entry::Reply { step: self.steps, reply });
                    return Ok(Continue(()));
                }
                Err(Fault::Overflow(message)) if overflows < MAX_OVERFLOWS => {
                    (overflows, may_compact) = (overflows + 1, false);
                    match Box::pin(self.compact(size, true)).await? {
                        Ok(true) => continue,
                        Ok(false) => Fault::Overflow(message),
                        Err(fault) => fault,
                    }
                }
                Err(Fault::Failed(_)) if self.history.is_outdated() => continue,
                Err(fault) => fault,
            };
            return Ok(Break(exit_for_fault(fault)));
        }
    }
}

fn fail(stop_reason: StopReason, cause: &str) -> Option<Verdict> {
    Some(Verdict::Final(Outcome::ended(stop_reason, cause)))
}

fn exit_for_fault(fault: Fault) -> Exit {
    match fault {
        Fault::Drained => Exit::Yielded,
        Fault::Paused(pause) => Exit::Paused(pause),
        Fault::Failed(cause) => Exit::Ended(Outcome::failed(cause)),
        Fault::Overflow(cause) => {
            let cause =
                format!("the conversation cannot be made to fit the context window: {cause}");
            Exit::Ended(Outcome::ended(StopReason::MaxTokens, cause))
        }
    }
}
