//! The [`TreePort`] that a supervisor gives to its activations.

use std::sync::Arc;

use actix::Addr;
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

use super::{Envelope, Forest, Parent, Supervisor, prepare};
use crate::agent::Services;
use crate::ports::{
    Act, AgentQuery, ChildRequest, Command, Log, LogQuery, NewChild, Receipt, Scope, Session,
    StartError, Terms, TreeContext, TreePort,
};
use crate::types::{AgentId, AgentInfo, AgentKind, Error, ErrorKind, Link, Outcome, Result};

pub(super) struct Handle {
    forest: Arc<Forest>,
    services: Arc<Services>,
    supervisor: Addr<Supervisor>,
}

impl Handle {
    pub(super) fn new(
        forest: Arc<Forest>,
        services: Arc<Services>,
        supervisor: Addr<Supervisor>,
    ) -> Self {
        Self { forest, services, supervisor }
    }
}

fn closing() -> Error {
    Error::new(ErrorKind::Draining, "the tree is closing")
}

#[async_trait]
impl TreePort for Handle {
    fn context(&self) -> &TreeContext {
        &self.services.context
    }

    fn has_tool(&self, name: &str) -> bool {
        self.services.tools.iter().any(|tool| tool.name() == name)
    }

    fn submit(
        &self,
        command: Command,
        session: Option<Box<dyn Session>>,
    ) -> BoxFuture<'static, Result<Receipt>> {
        let (envelope, answer) = Envelope::new(command);
        let session = session.map(|session| Arc::new(Some(session).into()));
        self.supervisor.do_send(Envelope { session, ..envelope });
        answer.map(|answer| answer.unwrap_or_else(|_| Err(closing()))).boxed()
    }

    async fn delegate(
        &self,
        scope: &Scope,
        request: ChildRequest,
        Terms { call, link, continuable, counted }: Terms,
    ) -> Result<Receipt> {
        // A workflow that is not a root has a script that a model wrote.
        if scope.descriptor.kind == AgentKind::Workflow
            && scope.descriptor.link != Link::Host
            && let Some(model) = &request.model
        {
            self.services.routes.check_chosen(&self.context().settings, model)?;
        }
        let parent = Parent { descriptor: &scope.descriptor, profile: &scope.profile };
        let drain = &self.context().drain;
        let prepared =
            drain.run_until_cancelled(prepare(&self.services, parent, request, continuable));
        match prepared.await.ok_or_else(closing)? {
            Ok((child, session)) => {
                let child = NewChild { link, counted, ..child };
                self.submit(scope.command(Vec::new(), Act::Spawn { call, child }), session).await
            }
            Err(StartError::Paused(pause)) => {
                self.submit(Command::Drain(Some(pause)), None).await?;
                Err(closing())
            }
            Err(error) => Err(error.into()),
        }
    }

    fn log(&self, query: LogQuery) -> Log {
        self.forest.store.log(query)
    }

    fn agents(&self, query: AgentQuery) -> BoxStream<'static, Result<AgentInfo>> {
        self.forest.store.agents(query)
    }

    async fn agent(&self, id: AgentId) -> Result<(AgentInfo, Option<Outcome>)> {
        self.forest.store.agent(id).await
    }

    async fn ended(&self, id: AgentId) -> Result<()> {
        self.forest.ended(id).await.map(drop)
    }
}
