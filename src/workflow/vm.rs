//! The QuickJS sandbox that holds one script.

use std::cell::RefCell;
use std::rc::Rc;
use std::thread::{Builder, JoinHandle};

use rquickjs::context::{EvalOptions, intrinsic};
use rquickjs::{Coerced, Context, Ctx, Function, Object, Promise, Runtime, Value};
use serde_json::Value as Json;
use tokio_util::sync::CancellationToken;

use super::journal::{Call, Journal};
use super::stopwatch::{OVERRUN, Stopwatch};
use crate::types::Entry;
use crate::types::text::{clip, headline};

const PRELUDE: &str = include_str!("prelude.js");
/// What stack traces call the user's text.
const FILE: &str = "workflow-script";

pub(super) const MEMORY_BYTES: usize = 256 << 20;
const STACK_BYTES: usize = 4 << 20;
const OUT_OF_MEMORY: &str = "the script used more than 256 MiB of memory";

/// Everything but what could tell two runs apart: `performance`, and `WeakRef` with its view of
/// the collector. The prelude takes the clock out of `Date`.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

/// Starts a thread whose stack is well over the one that a script may use.
pub(super) fn thread<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    Builder::new().name("workflow".into()).stack_size(4 * STACK_BYTES).spawn(body)
}

/// Compiles a script without running it.
pub(super) fn check_syntax(body: &str) -> Result<(), String> {
    let body = body.to_owned();
    let check = move || {
        let vm = Vm::new(Some(&body), CancellationToken::new(), Stopwatch::default())?;
        vm.context.with(|ctx| vm.compute(&ctx, || compile(&ctx, &function(&body)).map(drop)))
    };
    let thread = thread(check).map_err(|error| error.to_string())?;
    thread.join().unwrap_or_else(|_| Err("the script cannot be compiled".into()))
}

/// Wraps a user's script without moving any line of it.
pub(super) fn function(body: &str) -> String {
    format!("(async function () {{{body}\n}})")
}

fn compile<'js>(ctx: &Ctx<'js>, function: &str) -> rquickjs::Result<Function<'js>> {
    let mut options = EvalOptions::default();
    (options.strict, options.filename) = (false, Some(FILE.into()));
    ctx.eval_with_options(function, options)
}

pub(super) struct Vm {
    context: Context,
    /// The user's text, for errors to quote. Empty for a fixed workflow.
    body: Rc<str>,
    stopwatch: Stopwatch,
}

impl Vm {
    pub(super) fn new(
        body: Option<&str>,
        stop: CancellationToken,
        stopwatch: Stopwatch,
    ) -> Result<Self, String> {
        let runtime = Runtime::new().map_err(|error| error.to_string())?;
        runtime.set_memory_limit(MEMORY_BYTES);
        runtime.set_max_stack_size(STACK_BYTES);
        let context = Context::custom::<Intrinsics>(&runtime).map_err(|error| error.to_string())?;
        let watched = stopwatch.clone();
        let interrupt = move || watched.is_over() || stop.is_cancelled();
        runtime.set_interrupt_handler(Some(Box::new(interrupt)));
        Ok(Self { context, body: body.unwrap_or_default().into(), stopwatch })
    }

    /// Runs `function` to its end. Its calls and lines go to `journal`, which gives the answers.
    /// When it has none, `pause` waits for one, or abandons the script by giving `false`.
    pub(super) fn run(
        &self,
        function: &str,
        setup: &Json,
        journal: &Rc<RefCell<Journal>>,
        mut pause: impl FnMut(&mut Journal) -> Result<bool, String>,
    ) -> Result<Option<Json>, String> {
        self.context.with(|ctx| {
            let (settle, result): (Function, Promise) = self.compute(&ctx, || {
                let prelude: Function = ctx.eval(PRELUDE)?;
                let setup = ctx.json_parse(setup.to_string())?;
                let engine: Object = prelude.call((self.natives(&ctx, journal)?, setup))?;
                let (settle, run): (_, Function) = (engine.get("settle")?, engine.get("run")?);
                Ok((settle, run.call((compile(&ctx, function)?,))?))
            })?;
            loop {
                if let Some(json) = result.result::<String>() {
                    let json = json.map_err(|error| self.explain(&ctx, error))?;
                    return serde_json::from_str(&json)
                        .map(Some)
                        .map_err(|error| error.to_string());
                }
                // One answer at a time, each with all that follows from it, as in the live run.
                let answer = journal.borrow_mut().next_answer();
                if let Some((id, answer)) = answer {
                    self.compute(&ctx, || settle.call::<_, ()>((id, &*answer)))?;
                } else if journal.borrow().is_idle() {
                    return Err("the script waits for a promise that nothing can settle".into());
                } else if !pause(&mut journal.borrow_mut())? {
                    return Ok(None);
                }
            }
        })
    }

    fn natives<'js>(
        &self,
        ctx: &Ctx<'js>,
        journal: &Rc<RefCell<Journal>>,
    ) -> rquickjs::Result<Object<'js>> {
        let natives = Object::new(ctx.clone())?;
        let to = journal.clone();
        let call = move |ctx: Ctx<'js>, request, label, phase| {
            (to.borrow_mut().call(Call { request, label, phase }))
                .ok_or_else(|| rquickjs::Exception::throw_internal(&ctx, "out of memory"))
        };
        natives.set("call", Function::new(ctx.clone(), call)?)?;
        let to = journal.clone();
        let phase = move |title: String| {
            to.borrow_mut().say(|| Entry::Phase { title: headline(&title, 80) });
        };
        natives.set("phase", Function::new(ctx.clone(), phase)?)?;
        let to = journal.clone();
        let log = move |text: String| {
            to.borrow_mut().say(|| Entry::Note { text: clip(&text, 2000, "").into() });
        };
        natives.set("log", Function::new(ctx.clone(), log)?)?;
        let (to, body) = (journal.clone(), self.body.clone());
        let warn = move |thrown: Value<'js>| {
            // Describing may run the script's own `toString`, which may call the journal.
            let warning = describe(&thrown, &body);
            to.borrow_mut().tally.warn(|| warning);
        };
        natives.set("warn", Function::new(ctx.clone(), warn)?)?;
        Ok(natives)
    }

    /// Does `work`, then every promise job that follows from it, within one time limit.
    fn compute<'js, T>(
        &self,
        ctx: &Ctx<'js>,
        work: impl FnOnce() -> rquickjs::Result<T>,
    ) -> Result<T, String> {
        self.stopwatch.start();
        let done = work().and_then(|done| match ctx.drain_jobs() {
            Ok(()) => Ok(done),
            Err(job) => Err(ctx.throw(job.into_value(ctx)?)),
        });
        let done = done.map_err(|error| self.explain(ctx, error));
        self.stopwatch.stop();
        done
    }

    fn explain(&self, ctx: &Ctx<'_>, error: rquickjs::Error) -> String {
        if !error.is_exception() {
            return error.to_string();
        }
        let thrown = ctx.catch();
        let is_over = self.stopwatch.is_over();
        // Describing may run the script's own code, which gets a time limit of its own.
        self.stopwatch.start();
        if is_over { locate(OVERRUN, &thrown, &self.body) } else { describe(&thrown, &self.body) }
    }
}

fn describe(thrown: &Value<'_>, body: &str) -> String {
    let fault = if thrown.is_object() && !thrown.is_error() {
        let json = thrown.ctx().json_stringify(thrown.clone()).ok().flatten();
        json.and_then(|json| json.to_string().ok())
    } else {
        thrown.get::<Coerced<String>>().ok().map(|text| text.0)
    };
    match fault.as_deref() {
        // QuickJS throws `null` when it has no room left for an error.
        Some("null") => "the script threw null, or ran out of memory".into(),
        Some("InternalError: out of memory") => locate(OUT_OF_MEMORY, thrown, body),
        Some(fault) => locate(&clip(fault, 4000, ""), thrown, body),
        None => "the script threw something that cannot be printed".into(),
    }
}

/// Adds to `fault` the innermost line of `body` in the stack trace of `thrown`.
fn locate(fault: &str, thrown: &Value<'_>, body: &str) -> String {
    let line = || {
        let stack = thrown.as_exception()?.stack()?;
        let (_, place) = stack.split_once(&format!("{FILE}:"))?;
        let number = place.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()?;
        // An unclosed bracket is noticed in the wrapper, past the last line.
        body.lines().enumerate().take(number).last()
    };
    match line() {
        Some((index, text)) => format!("line {}: {fault}\n    {}", index + 1, headline(text, 160)),
        None => fault.into(),
    }
}
