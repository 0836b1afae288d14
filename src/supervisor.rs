//! One supervisor for each open tree: a thin actor around the [`Tree`] state machine.
//!
//! It decides, commits, then acts. Commands are applied as they come, also while a commit is in
//! flight; their replies and effects wait for the commit that holds them. If a commit fails or
//! the supervisor panics, all that was not durable is dropped with it and the tree is left as
//! the store has it, ready to be resumed.

mod authority;
mod commit;
mod delegate;
mod equip;
mod forest;
mod handle;
mod open;

use std::collections::HashMap;
use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture,
};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

pub(crate) use self::authority::bounded;
pub(crate) use self::delegate::{Parent, prepare, try_child};
use self::forest::Pulse;
pub(crate) use self::forest::{Forest, Parts};
use self::handle::Handle;
pub(crate) use self::open::Opening;
use crate::agent::{ActivationActor, Services, Signal};
use crate::ports::{Act, Command, Order, Receipt, Session, TreePort};
use crate::store::{Lease, NewTree, Term};
use crate::tree::Tree;
use crate::types::{AgentId, Error, ErrorKind, Result, Setup, Timestamp, TreeId};

/// A command on its way to a supervisor. One that is dropped unanswered was not committed,
/// unless the tree closed with an error.
pub(crate) struct Envelope {
    command: Command,
    /// An idempotency key: a command that has been answered under it is not applied again.
    key: Option<String>,
    session: Option<Handoff>,
    reply: Reply,
}

/// A new child's session. It stays with its sender unless the child is published.
pub(crate) type Handoff = Arc<Mutex<Option<Box<dyn Session>>>>;

type Reply = oneshot::Sender<Result<Receipt>>;

impl Envelope {
    fn new(command: Command) -> (Self, oneshot::Receiver<Result<Receipt>>) {
        let (reply, answer) = oneshot::channel();
        (Self { command, key: None, session: None, reply }, answer)
    }
}

/// Closes the tree without waiting for what is in flight.
struct Abort;

impl Message for Envelope {
    type Result = ();
}

impl Message for Abort {
    type Result = ();
}

struct Supervisor {
    id: TreeId,
    forest: Arc<Forest>,
    pulse: watch::Sender<Pulse>,
    open: Option<Open>,
    /// How it closed. Still unset when it is dropped, it panicked.
    verdict: Option<Result<()>>,
}

/// A supervisor that has its tree.
struct Open {
    tree: Tree,
    services: Arc<Services>,
    port: Arc<dyn TreePort>,
    ownership: Ownership,
    /// The term in which the latest commit was made.
    term: Term,
    phase: Phase,
    aborted: bool,
    /// What the next batch holds beside the tree's own changes.
    setup: Option<Setup>,
    answers: Vec<(String, Result<Receipt>)>,
    replies: Vec<(Reply, Result<Receipt>)>,
    /// Answers under a key that the store cannot give yet.
    unstored: HashMap<String, Result<Receipt>>,
    activations: HashMap<AgentId, Addr<ActivationActor>>,
    /// Sessions that wait for their child's first activation.
    sessions: HashMap<AgentId, Box<dyn Session>>,
}

enum Ownership {
    /// The first commit creates the tree.
    Unborn(Option<NewTree>),
    Leased(Lease),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    /// The open batch waits a moment for more.
    Gathering,
    /// A commit is in flight, or about to be.
    Committing,
    /// The last commit is in flight.
    Closing,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<Envelope> for Supervisor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope, ctx: &mut Context<Self>) {
        let Some(open) = self.open.as_mut().filter(|open| open.phase != Phase::Closing) else {
            return;
        };
        let Some(key) = envelope.key.clone() else { return self.apply(envelope, ctx) };
        if let Some(answer) = open.unstored.get(&key).cloned() {
            return self.repeat(envelope, answer, ctx);
        }
        let (store, id) = (self.forest.store.clone(), self.id);
        self.after(ctx, async move { store.answer(id, &key).await }, |this, answer, ctx| {
            match answer {
                Some(answer) => this.repeat(envelope, answer, ctx),
                None => this.apply(envelope, ctx),
            }
        });
    }
}

impl Handler<Abort> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Abort, ctx: &mut Context<Self>) {
        if let Some(open) = &mut self.open {
            open.aborted = true;
            self.commit_soon(ctx);
        }
    }
}

impl Supervisor {
    fn launch(
        forest: Arc<Forest>,
        id: TreeId,
        opening: Opening,
        pulse: watch::Sender<Pulse>,
    ) -> Addr<Self> {
        Self::start_in_arbiter(&forest.arbiter().clone(), move |ctx| {
            let opened = open::open(forest.clone(), id, opening);
            let supervisor = Self { id, forest, pulse, open: None, verdict: None };
            supervisor.after(ctx, opened, |this, opened, ctx| {
                let open::Opened { tree, services, ownership, setup } = opened;
                let port = Handle::new(this.forest.clone(), services.clone(), ctx.address());
                this.pulse.send_modify(|pulse| pulse.services = Arc::downgrade(&services));
                this.open = Some(Open {
                    tree,
                    services,
                    port: Arc::new(port),
                    ownership,
                    term: Term::default(),
                    phase: Phase::Idle,
                    aborted: false,
                    setup,
                    answers: Vec::new(),
                    replies: Vec::new(),
                    unstored: HashMap::new(),
                    activations: HashMap::new(),
                    sessions: HashMap::new(),
                });
            });
            supervisor
        })
    }

    /// Takes no command until `read` is done, so that commands keep their order. If it fails,
    /// the tree closes.
    fn after<T: 'static>(
        &self,
        ctx: &mut Context<Self>,
        read: impl Future<Output = Result<T>> + 'static,
        then: impl FnOnce(&mut Self, T, &mut Context<Self>) + 'static,
    ) {
        ctx.wait(read.into_actor(self).map(|result, this, ctx| match result {
            Ok(value) => then(this, value, ctx),
            Err(error) => this.close(Err(error), ctx),
        }));
    }

    fn apply(&mut self, envelope: Envelope, ctx: &mut Context<Self>) {
        let Some(open) = &mut self.open else { return };
        if let Some(id) = open.tree.missing(&envelope.command) {
            let store = self.forest.store.clone();
            return self.after(ctx, async move { store.node(id).await }, |this, node, ctx| {
                if let Some(open) = &mut this.open {
                    open.tree.recall(node);
                }
                this.apply(envelope, ctx);
            });
        }
        let Envelope { command, key, session, reply } = envelope;
        if let Command::Work { seat, act: Act::Exit(_), .. } = &command {
            open.activations.remove(&seat.agent);
        }
        let answer = open.tree.apply(command, Timestamp::now());
        if let (Ok(Receipt { agent: Some(child), .. }), Some(session)) = (&answer, session) {
            open.sessions.extend(session.lock().take().map(|session| (*child, session)));
        }
        if let Some(key) = key {
            open.unstored.insert(key.clone(), answer.clone());
            open.answers.push((key, answer.clone()));
        }
        // Holding work back needs no commit, and every request that it spares is money.
        if open.tree.is_draining() {
            open.services.context.drain.cancel();
        }
        open.replies.push((reply, answer));
        self.commit_soon(ctx);
    }

    /// Answers a command as it was answered before. Whoever repeats a message wants it read, so
    /// that also continues a tree that a crash cut off.
    fn repeat(&mut self, envelope: Envelope, answer: Result<Receipt>, ctx: &mut Context<Self>) {
        let Some(open) = &mut self.open else { return };
        if matches!(envelope.command, Command::Order(Order::Send { .. })) {
            open.tree.apply(Command::Recover, Timestamp::now()).ok();
        }
        open.replies.push((envelope.reply, answer));
        self.commit_soon(ctx);
    }

    fn close(&mut self, verdict: Result<()>, ctx: &mut Context<Self>) {
        self.verdict = Some(verdict);
        ctx.stop();
    }
}

/// Every way of closing ends here, a panic included, so nothing in it may panic.
impl Drop for Supervisor {
    fn drop(&mut self) {
        let panicked =
            || Err(Error::new(ErrorKind::Store, format!("the supervisor of {} stopped", self.id)));
        let verdict = self.verdict.take().unwrap_or_else(panicked);
        let mut abandoned = None;
        if let Some(open) = self.open.take() {
            open.activations.values().for_each(|actor| actor.do_send(Signal::Abort));
            open.services.context.drain.cancel();
            if let (Err(_), Ownership::Leased(lease)) = (&verdict, open.ownership) {
                abandoned = Some(lease);
            }
        }
        self.forest.forget(self.id, abandoned);
        if let (Err(error), Some(_), 0) = (&verdict, abandoned, self.pulse.receiver_count()) {
            tracing::warn!("{} has stopped, and can be resumed: {error}", self.id);
        }
        self.pulse.send_modify(|pulse| pulse.closed = Some(verdict));
    }
}
