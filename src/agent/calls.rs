//! Running the tool calls of one reply.

use std::fs;
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::panic::AssertUnwindSafe;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tracing::Instrument;

use super::history::{Call, Stage};
use super::prompt;
use super::turn::{Flow, Turn};
use crate::ports::{Act, AnyTool, CallContext, Effect, Exit, Output, spans};
use crate::process::{Keys, blocking, make_private};
use crate::types::text::{clip, panic_message, suggestion};
use crate::types::{
    Activity, Approval, CallId, Entry, Error, ErrorKind, Result, ToolFilter, ToolResult,
};

/// What came of running a call.
enum Ran {
    /// A result to log.
    Ended(ToolResult),
    /// A result that the supervisor has logged.
    Logged(ToolResult),
    /// No result yet: a child will give it, or the tree is closing.
    Pending,
}

impl Turn<'_> {
    /// Runs the open calls in order, neighbours that are safe together at once.
    pub(super) async fn run_calls(&mut self) -> Result<Flow> {
        let mut next = 0;
        while let Some(call) = self.history.calls.get(next) {
            let id = self.call_id(next);
            let tool = self.tool(call);
            match (call.stage, tool) {
                _ if call.result.is_some() => next += 1,
                _ if self.scope.context().drain.is_cancelled() => return Ok(Break(Exit::Yielded)),
                (Stage::Waiting(_), _) => return Ok(Break(Exit::Yielded)),
                (Stage::Started, _) => self.refuse(id, prompt::OUTCOME_UNKNOWN.into()),
                (_, None) => {
                    let name = &call.request.name;
                    let hint = suggestion(name, self.kit.tools.iter().map(AnyTool::name));
                    self.refuse(id, format!("You have no tool named `{name}`{hint}"));
                }
                (Stage::New, Some(_)) if self.needs_approval(call) => {
                    let (tool, arguments) =
                        (call.request.name.clone(), call.request.arguments.clone());
                    self.commit(Act::Ask(Approval { call: id, tool, arguments })).await?;
                    return Ok(Break(Exit::Yielded));
                }
                (_, Some(tool)) => {
                    let joins = |call: &&Call| {
                        let is_new = call.stage == Stage::New && call.result.is_none();
                        let is_safe = self.tool(call).is_some_and(|tool| tool.spec.concurrent);
                        tool.spec.concurrent && is_new && is_safe && !self.needs_approval(call)
                    };
                    let neighbours =
                        self.history.calls[next + 1..].iter().take_while(joins).count();
                    if !self.run_together(next..next + 1 + neighbours).await? {
                        return Ok(Break(Exit::Yielded));
                    }
                }
            }
        }
        Ok(Continue(()))
    }

    fn call_id(&self, index: usize) -> CallId {
        CallId { step: self.history.step, index: index as u32 }
    }

    fn tool(&self, call: &Call) -> Option<&AnyTool> {
        self.kit.tools.iter().find(|tool| tool.name() == call.request.name)
    }

    fn needs_approval(&self, call: &Call) -> bool {
        ToolFilter::lists(&self.scope.context().settings.tools.approve, &call.request.name)
    }

    fn refuse(&mut self, call: CallId, why: String) {
        self.log(Entry::CallEnded(ToolResult::error(call, why)));
    }

    /// Runs the calls in `group`, and says whether all of them have their result.
    async fn run_together(&mut self, group: Range<usize>) -> Result<bool> {
        let effect = |call| self.tool(call).map(|tool| tool.spec.effect);
        let calls = &self.history.calls[group.clone()];
        let only_reads = calls.iter().all(|call| effect(call) == Some(Effect::ReadOnly));
        let activity = Activity::other(&calls[0].request.name);
        if effect(&calls[0]) == Some(Effect::Effectful) {
            self.log(Entry::CallStarted { call: self.call_id(group.start) });
        }
        // A read changes nothing, so it need not wait for the commit before it.
        let must_wait = self.has_unsent() && !only_reads;
        let committed = self.commit(Act::Running(activity));
        if must_wait {
            committed.await?;
        }

        let size = group.len();
        let running: FuturesUnordered<_> = group.map(|index| self.trace_call(index)).collect();
        let drain = &self.scope.context().drain;
        let give_up = async {
            if only_reads { drain.cancelled().await } else { std::future::pending().await }
        };
        let finished: Vec<_> = running.take_until(give_up).collect().await;
        let mut answered = 0;
        for ran in finished {
            match ran {
                Ran::Ended(result) => self.log(Entry::CallEnded(result)),
                Ran::Logged(result) => self.history.apply(&Entry::CallEnded(result)),
                Ran::Pending => continue,
            }
            answered += 1;
        }
        Ok(answered == size)
    }

    async fn trace_call(&self, index: usize) -> Ran {
        let call = &self.history.calls[index].request;
        let span = spans::tool(call);
        let ran = self.run_call(index).instrument(span.clone()).await;
        match &ran {
            Ran::Ended(result) | Ran::Logged(result) => spans::returned(&span, call, result),
            Ran::Pending => spans::end(&span, "waiting"),
        }
        ran
    }

    async fn run_call(&self, index: usize) -> Ran {
        let (call, id) = (&self.history.calls[index], self.call_id(index));
        let Some(tool) = self.tool(call) else { return Ran::Pending };
        let output_cap = self.history.output_cap();
        let cx = CallContext { scope: self.scope, call: id, seen: &self.history.seen, output_cap };
        let called = AssertUnwindSafe(tool.call(&call.request.arguments, cx)).catch_unwind().await;
        let mut result = match called.map(|returned| returned.map(|output| output.0)) {
            Ok(Ok(Output::Deferred)) => return Ran::Pending,
            Ok(Ok(Output::Logged(text))) => return Ran::Logged(ToolResult::ok(id, text)),
            Ok(Ok(Output::Text(text, seen))) => ToolResult { seen, ..ToolResult::ok(id, text) },
            Ok(Err(error)) if self.is_closing(&error) => return Ran::Pending,
            Ok(Err(error)) => ToolResult::error(id, format!("{error:#}")),
            Err(panic) => {
                ToolResult::error(id, format!("The tool panicked: {}", panic_message(&*panic)))
            }
        };
        result.text = Keys::of(&self.scope.workspace.settings).masked(result.text);
        if result.text.len() > output_cap + 512 {
            result.text = spill(result.text, cx).await;
        } else if result.text.trim().is_empty() {
            result.text = "(no output)".into();
        }
        Ran::Ended(result)
    }

    fn is_closing(&self, error: &anyhow::Error) -> bool {
        let kind = error.downcast_ref::<Error>().map(|error| error.kind);
        kind == Some(ErrorKind::Draining) && self.scope.context().drain.is_cancelled()
    }
}

/// Cuts a long result to head and tail, and saves all of it where `read` and `grep` reach it.
async fn spill(text: String, cx: CallContext<'_>) -> String {
    let (folder, cap) = (cx.workspace().spill.clone(), cx.output_cap);
    let path = folder.join(format!("{}.txt", cx.key()));
    let save = move || {
        let rest = match make_private(&folder).and_then(|()| fs::write(&path, &text)) {
            Ok(()) => format!("all of it is in {}", path.display()),
            Err(error) => format!("it could not be saved: {error}"),
        };
        clip(&text, cap, &rest).into_owned()
    };
    blocking(save).await
}
