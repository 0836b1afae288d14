//! What running code knows of its tree.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use super::{
    AgentQuery, ChildRequest, Command, Definition, Log, LogQuery, Receipt, Scope, Session,
    Workspace,
};
use crate::settings::Settings;
use crate::types::{
    AgentId, AgentInfo, CallId, Event, Link, Outcome, Pause, PauseCause, Profile, Result, Usage,
};

/// The way to an open tree's supervisor and store.
#[async_trait]
pub(crate) trait TreePort: Send + Sync + 'static {
    fn context(&self) -> &TreeContext;

    /// Whether the tree has a tool of this name, whoever may use it.
    fn has_tool(&self, name: &str) -> bool;

    /// Queues `command` at once, whether or not the answer is awaited. The answer comes after
    /// its commit. `session` goes to the activation of the child that the command starts.
    fn submit(
        &self,
        command: Command,
        session: Option<Box<dyn Session>>,
    ) -> BoxFuture<'static, Result<Receipt>>;

    /// Checks `request` against its provider and the parent's authority, has the provider
    /// prepare it, and publishes it. Dropping the future before that leaves no trace.
    async fn delegate(
        &self,
        parent: &Scope,
        request: ChildRequest,
        terms: Terms,
    ) -> Result<Receipt>;

    /// Every entry that `query` matches, read a page at a time.
    fn log(&self, query: LogQuery) -> Log;

    /// Every agent that `query` matches, read a page at a time.
    fn agents(&self, query: AgentQuery) -> BoxStream<'static, Result<AgentInfo>>;

    /// An agent of this tree and its latest answer.
    async fn agent(&self, id: AgentId) -> Result<(AgentInfo, Option<Outcome>)>;

    /// Resolves once an agent of this tree has ended.
    async fn ended(&self, id: AgentId) -> Result<()>;
}

/// How a new child is tied to its parent.
pub(crate) struct Terms {
    /// The call whose result commits with the child's creation.
    pub(crate) call: Option<CallId>,
    pub(crate) link: Link,
    pub(crate) continuable: bool,
    /// Whether it counts against `limits.max_agents`.
    pub(crate) counted: bool,
}

/// What all the agents of an open tree share.
pub(crate) struct TreeContext {
    pub(crate) settings: Arc<Settings>,
    /// The tree's folder, with links resolved.
    pub(crate) workspace: PathBuf,
    /// Where that is in its git checkout. A worktree is the whole checkout.
    pub(crate) in_checkout: PathBuf,
    /// The tree's own folder in the runtime's state. It may not exist yet.
    pub(crate) home: PathBuf,
    pub(crate) private: Arc<[PathBuf]>,
    /// The workspace's `AGENTS.md`.
    pub(crate) instructions: String,
    pub(crate) definitions: Vec<Definition>,
    /// What is wrong with each file that was skipped.
    pub(crate) broken_definitions: Vec<String>,
    pub(crate) meter: Meter,
    /// Fires when nothing more may start. What is in flight finishes, commits and yields.
    pub(crate) drain: CancellationToken,
    pub(crate) events: broadcast::Sender<Event>,
}

impl TreeContext {
    /// The folder that is the workspace inside `worktree`'s owner, or outside any worktree.
    pub(crate) fn root(&self, worktree: Option<AgentId>) -> PathBuf {
        let Some(owner) = worktree else { return self.workspace.clone() };
        let mut root = self.home.join("worktrees").join(owner.to_string());
        root.extend(&self.in_checkout);
        root
    }

    /// Refuses a new request once a budget is spent.
    pub(crate) fn admit(&self) -> Result<(), Pause> {
        let (spent, limits) = (self.meter.spent(), &self.settings.limits);
        let message = match (limits.max_tokens, limits.max_cost_usd) {
            (Some(cap), _) if spent.tokens() >= cap => {
                format!(
                    "at least {} tokens are spent and limits.max_tokens is {cap}",
                    spent.tokens()
                )
            }
            (_, Some(cap)) if spent.cost_usd >= cap => {
                format!("at least ${:.2} is spent and limits.max_cost_usd is {cap}", spent.cost_usd)
            }
            _ => return Ok(()),
        };
        Err(Pause::new(PauseCause::Budget, message))
    }

    pub(crate) fn workspace(&self, worktree: Option<AgentId>, profile: &Profile) -> Workspace {
        let root = self.root(worktree);
        Workspace {
            cwd: root.iter().chain(&profile.cwd).collect(),
            root,
            sandbox: profile.sandbox,
            settings: self.settings.clone(),
            spill: self.home.join("output"),
            private: self.private.clone(),
        }
    }
}

/// A tree's spending, counted the moment it is known and so ahead of the store. That is what
/// keeps a budget's overshoot to the requests in flight.
pub(crate) struct Meter(Mutex<Usage>);

impl Meter {
    pub(crate) fn new(spent: Usage) -> Self {
        Self(Mutex::new(spent))
    }

    pub(crate) fn spent(&self) -> Usage {
        *self.0.lock()
    }

    pub(super) fn charge(&self, usage: Usage) {
        *self.0.lock() += usage;
    }
}
