//! Committing the open batch, and then doing what waited for it.

use std::sync::Arc;

use crate::agent::{ActivationActor, Assignment, Signal};
use crate::ports::{Receipt, Scope};
use crate::store::{Batch, Lease, Term};
use crate::tree::{Activation, Effect};
use crate::types::{Entry, Error, ErrorKind, Event, Result, Timestamp};
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use tokio_util::sync::CancellationToken;

use super::{Forest, Open, Ownership, Phase, Reply, Supervisor, bounded};

/// A commit rewrites a dozen pages however little it holds, so with this many activations it pays
/// to wait this long for a fuller one.
const BUSY: usize = 16;
const GATHERING: Duration = Duration::from_millis(3);

impl Supervisor {
    /// Commits once the mailbox is empty, so that all it holds shares one commit. A busy tree
    /// first gives half of its activations a moment to join in.
    pub(super) fn commit_soon(&mut self, ctx: &mut Context<Self>) {
        let Some(open) = &mut self.open else { return };
        let active = open.activations.len();
        let is_due = active < BUSY || 2 * open.replies.len() >= active;
        match (open.phase, is_due) {
            (Phase::Idle | Phase::Gathering, true) => {
                open.phase = Phase::Committing;
                ctx.spawn(actix::fut::ready(()).map(|(), this: &mut Self, ctx| this.commit(ctx)));
            }
            (Phase::Idle, false) => {
                open.phase = Phase::Gathering;
                // Actix may still run a timer that is cancelled, so the timer looks for itself.
                ctx.run_later(GATHERING, |this, ctx| {
                    if this.open.as_ref().is_some_and(|open| open.phase == Phase::Gathering) {
                        this.commit(ctx);
                    }
                });
            }
            _ => {}
        }
    }

    fn commit(&mut self, ctx: &mut Context<Self>) {
        let Some(open) = &mut self.open else { return };
        let (mut batch, effects) = open.tree.take(Timestamp::now());
        (batch.setup, batch.answers) = (open.setup.take(), std::mem::take(&mut open.answers));
        batch.release |= open.aborted;
        open.phase = if batch.release { Phase::Closing } else { Phase::Committing };
        let replies = std::mem::take(&mut open.replies);
        let (store, id) = (self.forest.store.clone(), self.id);
        let (lease, unborn) = match &mut open.ownership {
            Ownership::Leased(lease) => (Some(*lease), None),
            Ownership::Unborn(tree) => (None, tree.take()),
        };
        let write = async move {
            let term = store.term().await?;
            let lease = match (lease, unborn) {
                (Some(lease), _) => store.commit(lease, &batch).await.map(|()| Some(lease))?,
                (None, Some(tree)) => store.create(id, tree, &batch).await?,
                (None, None) => None,
            };
            let taken = || Error::new(ErrorKind::Owned, "a tree with that key exists");
            Ok((lease.ok_or_else(taken)?, term, batch))
        };
        ctx.spawn(write.into_actor(self).map(|written, this, ctx| match written {
            Ok((lease, term, batch)) => this.committed(lease, term, batch, effects, replies, ctx),
            Err(error) => this.close(Err(error), ctx),
        }));
    }

    fn committed(
        &mut self,
        lease: Lease,
        term: Term,
        batch: Batch,
        effects: Vec<Effect>,
        replies: Vec<(Reply, Result<Receipt>)>,
        ctx: &mut Context<Self>,
    ) {
        let Some(open) = &mut self.open else { return };
        (open.ownership, open.term) = (Ownership::Leased(lease), term);
        open.tree.committed();
        batch.answers.iter().for_each(|(key, _)| drop(open.unstored.remove(key)));
        for logged in batch.log {
            if let (Entry::Settled { .. }, Some(workflow)) =
                (&logged.entry, open.activations.get(&logged.agent))
            {
                workflow.do_send(Signal::Settled(logged.clone()));
            }
            self.forest.events.send(Event::Logged(logged)).ok();
        }
        self.pulse.send_if_modified(|pulse| {
            std::mem::replace(&mut pulse.seq, batch.tally.seq) != pulse.seq
        });
        // Effects go first, so that a stop has been signalled when it is acknowledged.
        let effects = effects
            .into_iter()
            .filter(|effect| !batch.release || matches!(effect, Effect::Release(_)));
        effects.for_each(|effect| open.perform(effect, &self.forest));
        replies.into_iter().for_each(|(reply, answer)| drop(reply.send(answer)));
        if batch.release {
            return self.close(Ok(()), ctx);
        }
        open.phase = Phase::Idle;
        if open.aborted || !open.replies.is_empty() {
            self.commit_soon(ctx);
        }
    }
}

impl Open {
    fn perform(&mut self, effect: Effect, forest: &Forest) {
        match effect {
            Effect::Activate(activation) => self.activate(*activation, forest),
            Effect::Cancel(agent) => {
                self.activations.get(&agent).inspect(|actor| actor.do_send(Signal::Cancel));
            }
            Effect::Release(agent) => {
                self.sessions.remove(&agent);
                self.services.release(agent);
            }
            Effect::Timer(wait, command) => {
                let (port, drain) =
                    (Arc::downgrade(&self.port), self.services.context.drain.clone());
                actix::spawn(drain.run_until_cancelled_owned(async move {
                    tokio::time::sleep(wait).await;
                    port.upgrade().inspect(|port| drop(port.submit(*command, None)));
                }));
            }
        }
    }

    fn activate(&mut self, activation: Activation, forest: &Forest) {
        let Activation { seat, ref descriptor, ref profile, .. } = activation;
        let profile = bounded(profile, seat.agent, &self.services.context.settings);
        let scope = Scope::new(
            self.port.clone(),
            seat,
            descriptor.clone(),
            profile,
            CancellationToken::new(),
        );
        let (services, session) = (self.services.clone(), self.sessions.remove(&seat.agent));
        let assignment =
            Assignment { scope, services, activation, session, term: self.term.clone() };
        self.activations.insert(seat.agent, ActivationActor::launch(forest.arbiter(), assignment));
    }
}
