//! Children that the host program starts, under any agent.

use tokio_util::sync::CancellationToken;

use super::{Runtime, Sent};
use crate::ports::{ChildRequest, Command, NewChild, Order};
use crate::supervisor::{Handoff, Opening, Parent, bounded, prepare};
use crate::types::{AgentId, AgentStatus, Error, ErrorKind, Link, Outcome, Result};

/// A published one-shot child.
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
        let id = self.adopt(parent, request, Link::Host, cancel).await?.agent;
        let (forest, cancel) = (self.forest.clone(), cancel.clone());
        self.forest.arbiter().spawn(async move {
            if cancel.run_until_cancelled(forest.closed(id.tree())).await.is_none() {
                let stop = || Command::Order(Order::Stop { agent: id });
                forest.ask(id.tree(), stop, None).await.ok();
            }
        });
        Ok(Run { runtime: self.clone(), id })
    }

    /// Starts a continuable child of `parent`, and returns once its first message is durable.
    /// Its reports and endings reach the parent. Follow up with [`Runtime::send`].
    pub async fn spawn_continuable(&self, parent: AgentId, request: ChildRequest) -> Result<Sent> {
        self.adopt(parent, request, Link::Notice, &CancellationToken::new()).await
    }

    async fn adopt(
        &self,
        parent: AgentId,
        request: ChildRequest,
        link: Link,
        cancel: &CancellationToken,
    ) -> Result<Sent> {
        let tree = parent.tree();
        let (services, node) =
            futures::try_join!(self.forest.services(tree), self.forest.store.node(parent))?;
        let profile = bounded(&node.profile, parent, &services.context.settings);
        let above = Parent { descriptor: &node.descriptor, profile: &profile };
        let (child, session) = tokio::select! {
            biased;
            () = cancel.cancelled() => return Err(Error::new(ErrorKind::Cancelled, "the start was cancelled")),
            prepared = prepare(&services, above, request, link == Link::Notice) => prepared?,
        };
        let (child, session) = (NewChild { link, ..child }, Handoff::new(session.into()));
        // The tree may be closing just as the child arrives.
        loop {
            let (opening, command) =
                (Opening::Stored(None), Command::Adopt { parent, child: child.clone() });
            if let Some(receipt) =
                self.forest.try_ask(tree, opening, command, Some(session.clone())).await?
            {
                return Sent::new(&receipt, true);
            }
        }
    }
}
