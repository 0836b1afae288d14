//! Looking at trees, whichever process runs them.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::broadcast::error::RecvError;

use super::Runtime;
use crate::ports::{AgentQuery, LogQuery, TreeQuery};
use crate::settings::Settings;
use crate::types::{AgentId, AgentInfo, Error, Event, Logged, Outcome, Result, TreeId, TreeInfo};

/// A subscriber fell behind and missed this many events. [`Runtime::follow`] misses none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} events were missed")]
pub struct Lagged(pub u64);

impl Runtime {
    /// The one agent or job whose id starts with `prefix`. The `ag_` may be left out.
    pub async fn resolve(&self, prefix: &str) -> Result<AgentId> {
        self.forest.store.resolve(prefix).await
    }

    /// One tree.
    pub async fn tree(&self, id: TreeId) -> Result<TreeInfo> {
        self.forest.tree(id).await
    }

    /// The tree that was started with this key, if any was.
    pub async fn tree_by_key(&self, key: &str) -> Result<Option<TreeInfo>> {
        let tree = self.forest.store.tree_by_key(key).await?;
        Ok(tree.map(|tree| TreeInfo { owned: tree.owned || self.owns(tree.id), ..tree }))
    }

    /// Waits until a tree may have moved on from how it was `seen`. For one that this process
    /// runs, that is its next commit; for any other, a short while.
    pub async fn changed(&self, seen: &TreeInfo) {
        self.forest.changed(seen).await;
    }

    /// A page of trees, newest first.
    pub async fn trees(&self, query: &TreeQuery) -> Result<Vec<TreeInfo>> {
        let mut trees = self.forest.store.trees(query).await?;
        trees.iter_mut().for_each(|tree| tree.owned |= self.owns(tree.id));
        Ok(trees)
    }

    /// The settings that a tree keeps, with this process's secrets.
    pub async fn tree_settings(&self, id: TreeId) -> Result<Settings> {
        self.settings().restore(self.forest.store.setup(id).await?.settings)
    }

    /// One agent.
    pub async fn agent(&self, id: AgentId) -> Result<AgentInfo> {
        Ok(self.forest.store.agent(id).await?.0)
    }

    /// What an agent's latest turn came to.
    pub async fn outcome(&self, id: AgentId) -> Result<Option<Outcome>> {
        Ok(self.forest.store.agent(id).await?.1)
    }

    /// A page of agents.
    pub async fn agents(&self, query: AgentQuery) -> Result<Vec<AgentInfo>> {
        self.forest.store.agents_page(query).await
    }

    /// Every agent that `query` matches, read a page at a time.
    pub fn all_agents(&self, query: AgentQuery) -> BoxStream<'static, Result<AgentInfo>> {
        self.forest.store.agents(query)
    }

    /// A page of a log.
    pub async fn log(&self, query: LogQuery) -> Result<Vec<Logged>> {
        self.forest.store.log_page(query).await
    }

    /// Every entry so far that `query` matches, read a page at a time.
    pub fn entries(&self, query: LogQuery) -> BoxStream<'static, Result<Logged>> {
        self.forest.store.log(query)
    }

    /// Every entry that `query` matches, past and future, with no gap. It reads from the store at
    /// its own pace, so it slows no agent. It ends only with an error, as when the tree is removed.
    pub fn follow(&self, query: LogQuery) -> BoxStream<'static, Result<Logged>> {
        let pages =
            stream::try_unfold((self.forest.clone(), query), |(forest, query)| async move {
                let mut page = forest.store.log_page(query).await?;
                while page.is_empty() {
                    let seen = forest.tree(query.tree).await?;
                    page = forest.store.log_page(query).await?;
                    if page.is_empty() {
                        forest.changed(&seen).await;
                    }
                }
                let next = page.last().map_or(query, |last| query.after(last.seq));
                Ok::<_, Error>(Some((stream::iter(page).map(Ok), (forest, next))))
            });
        pages.try_flatten().boxed()
    }

    /// What happens from now on in the trees that this process runs, streamed text included.
    /// A subscriber only observes: if it is slow or panics, no agent notices.
    pub fn subscribe(&self) -> BoxStream<'static, Result<Event, Lagged>> {
        let events = stream::unfold(self.forest.events.subscribe(), |mut events| async move {
            match events.recv().await {
                Ok(event) => Some((Ok(event), events)),
                Err(RecvError::Lagged(missed)) => Some((Err(Lagged(missed)), events)),
                Err(RecvError::Closed) => None,
            }
        });
        events.boxed()
    }
}
