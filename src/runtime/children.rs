//! Children that the host program starts, under any agent.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::workflow::vetted;
use super::{Runtime, Sent};
use crate::agent::Services;
use crate::ports::{ChildRequest, Command, NewChild, Order, Session};
use crate::supervisor::{Handoff, Opening, Parent, bounded, prepare};
use crate::types::{
    AgentId, AgentKind, AgentStatus, Error, ErrorKind, Link, Node, Outcome, Result, SharedProfile,
};
use crate::workflow::Workflow;

/// A published one-shot child or workflow.
#[must_use = "a run goes on until it ends or is disposed"]
pub struct Run {
    runtime: Runtime,
    id: AgentId,
}

impl Run {
    /// The child's id.
    pub fn id(&self) -> AgentId {
        self.id
    }

    /// Waits for the child to end. Its failure is an outcome; an error means that its tree has
    /// stopped running.
    pub async fn result(&self) -> Result<Outcome> {
        if !self.runtime.forest.ended(self.id).await? {
            return Err(Error::new(
                ErrorKind::Draining,
                format!("{} must be resumed", self.id.tree()),
            ));
        }
        Ok(self.runtime.outcome(self.id).await?.unwrap_or_default())
    }

    /// Cancels whatever the child still does, and waits until it is quiet. It can be repeated.
    pub async fn dispose(&self) -> Result<()> {
        if self.runtime.agent(self.id).await?.status != AgentStatus::Ready {
            self.runtime.stop(self.id).await?;
        }
        self.runtime.forest.ended(self.id).await.map(drop)
    }
}

impl Runtime {
    /// Starts a one-shot child of `parent`, and returns when it is published. Its answer goes to
    /// the [`Run`], not to the parent.
    ///
    /// If `cancel` fires before publication, this fails and leaves no trace. After it, the run
    /// ends as `aborted`.
    pub async fn spawn(
        &self,
        parent: AgentId,
        request: ChildRequest,
        cancel: &CancellationToken,
    ) -> Result<Run> {
        let sent = self.delegate(parent, request, Link::Host, cancel).await?;
        Ok(self.watched(sent.agent, cancel))
    }

    /// As [`Runtime::spawn`], for a workflow whose agents have `parent`'s authority and depth.
    /// [`WorkflowResult`](crate::workflow::WorkflowResult) is made `from` its outcome.
    pub async fn spawn_workflow(
        &self,
        parent: AgentId,
        workflow: impl Into<Workflow>,
        cancel: &CancellationToken,
    ) -> Result<Run> {
        let workflow = workflow.into();
        let (services, _, profile) = self.authority(parent).await?;
        let (tree, name) = (&services.context, workflow.name.clone());
        let input = vetted(workflow, &tree.settings, tree.workspace.clone()).await?;
        let child = NewChild::new(AgentKind::Workflow, &name, input, profile.for_job(), Link::Host);
        if cancel.is_cancelled() {
            return Err(cancelled());
        }
        Ok(self.watched(self.adopt(parent, child, None).await?.agent, cancel))
    }

    /// Starts a continuable child of `parent`, and returns once its first message is durable.
    /// Its reports and endings reach the parent. Follow up with [`Runtime::send`].
    pub async fn spawn_continuable(&self, parent: AgentId, request: ChildRequest) -> Result<Sent> {
        self.delegate(parent, request, Link::Notice, &CancellationToken::new()).await
    }

    /// The run of `id`, which is stopped if `cancel` fires.
    fn watched(&self, id: AgentId, cancel: &CancellationToken) -> Run {
        let (forest, cancel) = (self.forest.clone(), cancel.clone());
        self.forest.arbiter().spawn(async move {
            if cancel.run_until_cancelled(forest.closed(id.tree())).await.is_none() {
                let stop = || Command::Order(Order::Stop { agent: id });
                forest.ask(id.tree(), stop, None).await.ok();
            }
        });
        Run { runtime: self.clone(), id }
    }

    async fn authority(&self, agent: AgentId) -> Result<(Arc<Services>, Node, SharedProfile)> {
        let (services, node) =
            futures::try_join!(self.forest.services(agent.tree()), self.forest.store.node(agent))?;
        let profile = bounded(&node.profile, agent, &services.context.settings);
        Ok((services, node, profile))
    }

    async fn delegate(
        &self,
        parent: AgentId,
        request: ChildRequest,
        link: Link,
        cancel: &CancellationToken,
    ) -> Result<Sent> {
        let (services, node, profile) = self.authority(parent).await?;
        let above = Parent { descriptor: &node.descriptor, profile: &profile };
        let (child, session) = tokio::select! {
            biased;
            () = cancel.cancelled() => return Err(cancelled()),
            prepared = prepare(&services, above, request, link == Link::Notice) => prepared?,
        };
        self.adopt(parent, NewChild { link, ..child }, session).await
    }

    async fn adopt(
        &self,
        parent: AgentId,
        child: NewChild,
        session: Option<Box<dyn Session>>,
    ) -> Result<Sent> {
        let session = Handoff::new(session.into());
        // The tree may be closing just as the child arrives.
        loop {
            let command = Command::Adopt { parent, child: child.clone() };
            let asked = self.forest.try_ask(
                parent.tree(),
                Opening::Stored(None),
                command,
                Some(session.clone()),
            );
            if let Some(receipt) = asked.await? {
                return Sent::new(&receipt, true);
            }
        }
    }
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the start was cancelled")
}
