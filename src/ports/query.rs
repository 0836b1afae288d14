//! What can be asked of the store. Every list is paged.

use std::path::PathBuf;

use futures::TryStreamExt;
use futures::stream::BoxStream;

use crate::types::{AgentId, Entry, Logged, Mail, Result, Seq, TreeId};

const PAGE: usize = 100;

/// A page of trees, newest first.
#[derive(Clone, Debug)]
pub struct TreeQuery {
    /// Only those that work in this folder.
    pub workspace: Option<PathBuf>,
    /// The last tree of the page before.
    pub after: Option<TreeId>,
    /// The page's size.
    pub limit: usize,
}

impl Default for TreeQuery {
    fn default() -> Self {
        Self { workspace: None, after: None, limit: PAGE }
    }
}

/// Which of an agent's relatives to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentScope {
    /// Its children, oldest first.
    Children,
    /// All beneath it, in pre-order.
    Descendants,
    /// Itself and all beneath it, in pre-order.
    Subtree,
    /// Those of its whole tree that have not ended, oldest first.
    Working,
}

/// A page of agents.
#[derive(Clone, Copy, Debug)]
pub struct AgentQuery {
    /// Whose relatives.
    pub of: AgentId,
    /// Which of them.
    pub scope: AgentScope,
    /// The last agent of the page before.
    pub after: Option<AgentId>,
    /// The page's size.
    pub limit: usize,
}

impl AgentQuery {
    /// The first page.
    pub fn new(of: AgentId, scope: AgentScope) -> Self {
        Self { of, scope, after: None, limit: PAGE }
    }
}

/// A page of a log, oldest first.
#[derive(Clone, Copy, Debug)]
pub struct LogQuery {
    pub(crate) tree: TreeId,
    pub(crate) agent: Option<AgentId>,
    pub(crate) after: Seq,
    pub(crate) until: Seq,
    pub(crate) limit: usize,
}

impl LogQuery {
    /// The entries of every agent in `tree`.
    pub fn tree(tree: TreeId) -> Self {
        Self { tree, agent: None, after: Seq(0), until: Seq(u64::MAX), limit: 5 * PAGE }
    }

    /// The entries of one agent.
    pub fn agent(agent: AgentId) -> Self {
        Self { agent: Some(agent), ..Self::tree(agent.tree()) }
    }

    /// The entries of `agent` from `seq` on, for a reader that wants only the first.
    pub(crate) fn at(agent: AgentId, seq: Seq) -> Self {
        Self::agent(agent).starting_at(seq).limit(1)
    }

    /// Only those after `seq`.
    pub fn after(self, seq: Seq) -> Self {
        Self { after: seq, ..self }
    }

    /// Only those from `seq` on.
    pub(crate) fn starting_at(self, seq: Seq) -> Self {
        self.after(Seq(seq.0.saturating_sub(1)))
    }

    /// Only those up to and including `seq`.
    pub fn until(self, seq: Seq) -> Self {
        Self { until: seq, ..self }
    }

    /// At most `limit` in a page.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }
}

/// Every entry that a [`LogQuery`] matches, read a page at a time.
pub(crate) type Log = BoxStream<'static, Result<Logged>>;

/// Where the first turn in `log` began, and the mail that it began with.
pub(crate) async fn first_turn(mut log: Log) -> Result<Option<(Seq, Vec<Mail>)>> {
    while let Some(Logged { seq, entry, .. }) = log.try_next().await? {
        if let Entry::TurnStarted { mail } = entry {
            return Ok(Some((seq, mail)));
        }
    }
    Ok(None)
}
