//! The actor around one provider. It takes many starts at once, and contains its panics.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message};
use async_trait::async_trait;
use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::ports::{
    Plan, Provider, ProviderInfo, RESTART_BACKOFF, Session, SessionContext, StartError,
    StartRequest,
};
use crate::types::text::panic_message;
use crate::types::{Outcome, Pause};

/// A provider in the registry. Dropping the future of a call cancels the provider's work.
#[derive(Clone)]
pub(crate) struct Registered {
    pub(crate) info: Arc<ProviderInfo>,
    pub(super) address: Addr<ProviderActor>,
}

impl Registered {
    pub(crate) async fn prepare(&self, request: Arc<StartRequest>) -> Result<Plan, StartError> {
        self.ask(|reply| Start::Prepare(request, reply)).await
    }

    pub(crate) async fn open(
        &self,
        request: Arc<StartRequest>,
    ) -> Result<Box<dyn Session>, StartError> {
        self.ask(|reply| Start::Open(request, reply)).await
    }

    async fn ask<T>(&self, start: impl FnOnce(Reply<T>) -> Start) -> Result<T, StartError> {
        let (reply, answer) = oneshot::channel();
        self.address.do_send(start(reply));
        answer.await.unwrap_or_else(|_| Err(StartError::Failed("the runtime has shut down".into())))
    }
}

pub(super) struct ProviderActor {
    provider: Arc<dyn Provider>,
    sessions: Arc<Semaphore>,
}

impl ProviderActor {
    pub(super) fn new(provider: Arc<dyn Provider>, max_sessions: Option<usize>) -> Self {
        let slots = max_sessions.unwrap_or(usize::MAX).clamp(1, Semaphore::MAX_PERMITS);
        Self { provider, sessions: Arc::new(Semaphore::new(slots)) }
    }
}

impl Actor for ProviderActor {
    type Context = Context<Self>;
}

type Reply<T> = oneshot::Sender<Result<T, StartError>>;

enum Start {
    Prepare(Arc<StartRequest>, Reply<Plan>),
    Open(Arc<StartRequest>, Reply<Box<dyn Session>>),
}

impl Message for Start {
    type Result = ();
}

impl Handler<Start> for ProviderActor {
    type Result = ();

    /// Each start is a task of its own: it must not wait for the others, and it goes on if the
    /// provider is removed meanwhile.
    fn handle(&mut self, start: Start, _: &mut Context<Self>) {
        let (provider, sessions) = (self.provider.clone(), self.sessions.clone());
        match start {
            Start::Prepare(request, reply) => actix::spawn(answer(reply, async move {
                restarting(|| provider.prepare(&request)).await
            })),
            Start::Open(request, reply) => actix::spawn(answer(reply, async move {
                let slot = sessions.acquire_owned().await.expect("the semaphore is never closed");
                let session = restarting(|| provider.open(&request)).await?;
                Ok(Box::new(Slotted { session, _slot: slot }) as Box<dyn Session>)
            })),
        };
    }
}

async fn answer<T>(mut reply: Reply<T>, work: impl Future<Output = Result<T, StartError>>) {
    tokio::select! {
        biased;
        () = reply.closed() => {}
        result = work => drop(reply.send(result)),
    }
}

async fn restarting<T, F>(attempt: impl Fn() -> F) -> Result<T, StartError>
where
    F: Future<Output = Result<T, StartError>>,
{
    let mut backoffs = RESTART_BACKOFF.into_iter();
    loop {
        match (AssertUnwindSafe(attempt()).catch_unwind().await, backoffs.next()) {
            (Ok(result), _) => return result,
            (Err(_), Some(backoff)) => tokio::time::sleep(backoff).await,
            (Err(panic), None) => {
                let message = format!("the provider keeps panicking: {}", panic_message(&*panic));
                return Err(StartError::Failed(message));
            }
        }
    }
}

/// A session that holds one of its provider's slots.
struct Slotted {
    session: Box<dyn Session>,
    _slot: OwnedSemaphorePermit,
}

#[async_trait]
impl Session for Slotted {
    async fn turn(&mut self, prompt: &str, cx: SessionContext<'_>) -> Result<Outcome, Pause> {
        self.session.turn(prompt, cx).await
    }

    async fn close(self: Box<Self>) {
        self.session.close().await;
    }
}
