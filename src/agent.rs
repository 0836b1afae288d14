//! An agent is a stored log; an activation is the actor that runs one stretch of its work.
//!
//! An activation keeps nothing that matters: it can be dropped at any await, and the next one
//! goes on from the log.

mod calls;
mod check;
mod compact;
mod history;
mod listener;
mod prompt;
mod recall;
mod schema;
mod services;
mod session;
mod turn;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, ArbiterHandle, AsyncContext, Context, Handler,
    Message, WrapFuture,
};
use futures::FutureExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub(crate) use self::schema::AnswerSchema;
pub(crate) use self::services::Services;
pub(crate) use self::session::start_request;
use crate::ports::{Act, Exit, Scope, Session, Workspace, spans};
use crate::process::worktree;
use crate::store::Term;
use crate::tree::{Activation, Duty};
use crate::types::text::panic_message;
use crate::types::{AgentKind, Error, ErrorKind, Logged, Outcome, StopReason, Worktree};
use crate::workflow;

/// Everything that an activation starts from.
pub(crate) struct Assignment {
    pub(crate) scope: Scope,
    pub(crate) services: Arc<Services>,
    pub(crate) activation: Activation,
    /// The session that was opened for it before it was published.
    pub(crate) session: Option<Box<dyn Session>>,
    /// How long its tree is sure to be this process's.
    pub(crate) term: Term,
}

pub(crate) struct ActivationActor {
    cancel: CancellationToken,
    /// For a workflow: where its journal's new outcomes go.
    journal: Option<mpsc::UnboundedSender<Arc<Logged>>>,
}

/// What a supervisor tells an activation.
pub(crate) enum Signal {
    /// End the turn.
    Cancel,
    /// One of a workflow's calls has settled.
    Settled(Arc<Logged>),
    /// Vanish: the tree is closed.
    Abort,
}

impl Message for Signal {
    type Result = ();
}

impl Actor for ActivationActor {
    type Context = Context<Self>;
}

impl Handler<Signal> for ActivationActor {
    type Result = ();

    fn handle(&mut self, signal: Signal, ctx: &mut Context<Self>) {
        match (signal, &self.journal) {
            (Signal::Cancel, _) => self.cancel.cancel(),
            (Signal::Settled(logged), Some(journal)) => drop(journal.send(logged)),
            (Signal::Settled(_), None) => {}
            (Signal::Abort, _) => ctx.stop(),
        }
    }
}

impl ActivationActor {
    pub(crate) fn launch(arbiter: &ArbiterHandle, assignment: Assignment) -> Addr<Self> {
        Self::start_in_arbiter(arbiter, |ctx| {
            let cancel = assignment.scope.cancel.clone();
            let is_workflow = assignment.scope.descriptor.kind == AgentKind::Workflow;
            let (journal, settled) = is_workflow.then(mpsc::unbounded_channel).unzip();
            let actor = Self { cancel, journal };
            // A task of its own trades pieces of a stream with its connection's task directly. In
            // the actor's context, each piece would cost a poll of the mailbox and a system call.
            let work = AbortOnDropHandle::new(tokio::spawn(run(assignment, settled)));
            ctx.spawn(work.into_actor(&actor).map(|_, _, ctx| ctx.stop()));
            actor
        })
    }
}

type Settled = Option<mpsc::UnboundedReceiver<Arc<Logged>>>;

async fn run(assignment: Assignment, settled: Settled) {
    let Assignment { scope, services, activation, session, term } = assignment;
    if let Some(backoff) = activation.backoff {
        tokio::time::sleep(backoff).await;
    }
    if activation.state.turn.as_ref().is_some_and(|turn| turn.cancelled.is_some()) {
        scope.cancel.cancel();
    }
    let span = spans::turn(&scope);
    if let Duty::Begin(mail) = &activation.duty {
        spans::heard(&span, mail);
    }
    let work = work(&scope, &services, activation, session, settled).instrument(span.clone());
    let exit = tokio::select! {
        biased;
        // The next activation waits for a commit, which fails if another node has the tree by then.
        () = term.over() => Ok(Exit::Yielded),
        exit = AssertUnwindSafe(work).catch_unwind() => exit,
    };
    let exit = exit.unwrap_or_else(|panic| Exit::Crashed(panic_message(&*panic).to_owned()));
    spans::exited(&span, &exit);
    drop(scope.act(Act::Exit(exit)));
}

async fn work(
    scope: &Scope,
    services: &Services,
    activation: Activation,
    session: Option<Box<dyn Session>>,
    settled: Settled,
) -> Exit {
    if let Some(worktree) = &scope.descriptor.worktree {
        let (source, target) = (source(scope, worktree), &scope.workspace);
        if matches!(activation.duty, Duty::Wrap) {
            // Its terminals must not write while their folder is committed and removed.
            services.release(scope.seat.agent);
            let label = &scope.descriptor.label;
            let closed = Box::pin(worktree::close(&source, target, worktree.owner, label)).await;
            return Exit::Wrapped(closed.map_err(|error| format!("{error:#}")));
        }
        // Once its first work has been handed back, the parent may have merged that.
        let is_first = worktree.owner == scope.seat.agent && activation.state.endings == 0;
        let base = worktree.base.as_deref().filter(|_| is_first);
        if let Err(error) = Box::pin(worktree::open(&source, target, worktree.owner, base)).await {
            return Exit::Ended(Outcome::failed(format!("{error:#}")));
        }
    }
    // Each kind's future is boxed, so that an activation is only as large as its own kind.
    match (scope.descriptor.kind, settled) {
        (_, Some(settled)) => {
            Box::pin(workflow::run(scope, activation.state.turn_from, settled)).await
        }
        (AgentKind::Agent, _) => Box::pin(turn::run(scope, services, activation)).await,
        _ => Box::pin(session::run(scope, services, activation, session)).await,
    }
}

/// The workspace that `worktree` was cut from, or the tree's own if that one has been closed.
fn source(scope: &Scope, worktree: &Worktree) -> Workspace {
    let tree = scope.context();
    tree.workspace(worktree.within.filter(|_| tree.root(worktree.within).exists()), &scope.profile)
}

/// How an activation ends when the supervisor or the store refuses it.
fn exit_for(error: Error) -> Exit {
    match error.kind {
        ErrorKind::Draining => Exit::Yielded,
        ErrorKind::Cancelled => Exit::Ended(Outcome::ended(StopReason::Aborted, error)),
        ErrorKind::Store => Exit::Crashed(error.message),
        _ => Exit::Ended(Outcome::failed(error)),
    }
}

/// Resolves, with the turn's outcome, once the turn is cancelled or has used up its time.
async fn cut_short(scope: &Scope) -> Outcome {
    let timed_out = async {
        let Some(seconds) = scope.profile.timeout_s else { return std::future::pending().await };
        scope.clock.reaches(Duration::from_secs(seconds)).await;
        Outcome::failed(format!("timed out after {seconds} s"))
    };
    let cut = scope.cancel.run_until_cancelled(timed_out).await;
    cut.unwrap_or_else(Outcome::cancelled)
}
