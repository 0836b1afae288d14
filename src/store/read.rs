//! Reading. Any process may read any tree, and every query walks an index.

use std::collections::HashMap;
use std::fmt::Display;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::Store;
use super::backend::{Row, Statement, damaged, decode, sql};
use super::batch::ENTRY_VERSION;
use crate::ports::{AgentQuery, AgentScope, Log, LogQuery, TreeQuery};
use crate::types::{
    AgentId, AgentInfo, Error, ErrorKind, Inbox, Logged, Node, Outcome, Profile, Result, Seq,
    Setup, SharedProfile, Tally, Timestamp, TreeId, TreeInfo,
};

macro_rules! trees_where {
    ($rest:literal) => {
        concat!(
            "SELECT id, key, label, kind, workspace, created_at, owner, tally FROM trees WHERE ",
            $rest
        )
    };
}

macro_rules! agents_where {
    ($rest:literal) => {
        concat!("SELECT id, descriptor, state FROM agents WHERE ", $rest)
    };
}

macro_rules! nodes_where {
    ($rest:literal) => {
        concat!(
            "SELECT id, profile, descriptor, state, COALESCE(body, '[]')
             FROM agents LEFT JOIN answers ON agent = id WHERE ",
            $rest
        )
    };
}

pub(super) fn not_found(id: impl Display) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no {id} in this store"))
}

/// In these answers, `owned` means by another process. This one knows best what it has open.
impl Store {
    pub(crate) async fn tree(&self, id: TreeId) -> Result<TreeInfo> {
        let found = self.tree_infos(sql!(trees_where!("id = ?1"), id)).await?.pop();
        found.ok_or_else(|| not_found(id))
    }

    pub(crate) async fn tree_by_key(&self, key: &str) -> Result<Option<TreeInfo>> {
        Ok(self.tree_infos(sql!(trees_where!("key = ?1"), key)).await?.pop())
    }

    pub(crate) async fn trees(&self, query: &TreeQuery) -> Result<Vec<TreeInfo>> {
        let before = match query.after {
            Some(id) => self.tree(id).await?.created_at,
            None => Timestamp(u64::MAX),
        };
        let id = query.after.map_or(0, |id| id.root().key());
        let statement = match &query.workspace {
            None => sql!(
                trees_where!(
                    "(created_at, id) < (?1, ?2) ORDER BY created_at DESC, id DESC LIMIT ?3"
                ),
                before,
                id,
                query.limit,
            ),
            Some(workspace) => sql!(
                trees_where!(
                    "workspace = ?4 AND (created_at, id) < (?1, ?2)
                     ORDER BY created_at DESC, id DESC LIMIT ?3"
                ),
                before,
                id,
                query.limit,
                &*workspace.to_string_lossy(),
            ),
        };
        self.tree_infos(statement).await
    }

    async fn tree_infos(&self, query: Statement) -> Result<Vec<TreeInfo>> {
        let mut trees = Vec::new();
        for mut row in self.backend.read(query).await? {
            let (id, key, label, kind) = (row.id()?, row.maybe_text()?, row.text()?, row.json()?);
            let (workspace, created_at, owner) = (row.text()?, row.int()?, row.maybe_int()?);
            let tally: Tally = row.json()?;
            trees.push(TreeInfo {
                id: id.tree(),
                key,
                label,
                kind,
                workspace: workspace.into(),
                status: tally.status,
                pause: tally.pause,
                owned: self.is_owned_elsewhere(owner).await?,
                agents: tally.nodes,
                working: tally.working,
                usage: tally.usage,
                seq: tally.seq,
                created_at: Timestamp(created_at as u64),
                updated_at: tally.updated_at,
            });
        }
        Ok(trees)
    }

    pub(crate) async fn setup(&self, tree: TreeId) -> Result<Setup> {
        let rows = self.backend.read(sql!("SELECT body FROM setups WHERE tree = ?1", tree));
        rows.await?.pop().ok_or_else(|| not_found(tree))?.json()
    }

    /// An agent and its latest answer.
    pub(crate) async fn agent(&self, id: AgentId) -> Result<(AgentInfo, Option<Outcome>)> {
        let query = sql!(
            "SELECT id, descriptor, state, COALESCE(body, '[]')
             FROM agents LEFT JOIN answers ON agent = id WHERE id = ?1",
            id,
        );
        let mut row = self.backend.read(query).await?.pop().ok_or_else(|| not_found(id))?;
        Ok((agent_info(&mut row)?, row.json::<Vec<Outcome>>()?.pop()))
    }

    pub(crate) async fn agents_page(&self, query: AgentQuery) -> Result<Vec<AgentInfo>> {
        let AgentQuery { of, scope, after, limit } = query;
        let after_key = after.map_or(-1, AgentId::key);
        let statement = match scope {
            AgentScope::Children => sql!(
                agents_where!("parent = ?1 AND id > ?2 ORDER BY id LIMIT ?3"),
                of,
                after_key,
                limit,
            ),
            AgentScope::Working => sql!(
                agents_where!("working = 1 AND tree = ?1 AND id > ?2 ORDER BY id LIMIT ?3"),
                of.tree(),
                after_key,
                limit,
            ),
            AgentScope::Descendants | AgentScope::Subtree => {
                let top = self.path(of).await?;
                // A path followed by a zero is the least one above it.
                let from = match (after, scope) {
                    (Some(after), _) => {
                        [self.path(after).await?.max(top.clone()), vec![0]].concat()
                    }
                    (None, AgentScope::Subtree) => top.clone(),
                    (None, _) => [&top[..], &[0]].concat(),
                };
                sql!(
                    agents_where!("tree = ?1 AND path >= ?2 AND path < ?3 ORDER BY path LIMIT ?4"),
                    of.tree(),
                    from,
                    [&top[..], &[0xff; 4]].concat(),
                    limit,
                )
            }
        };
        self.backend.read(statement).await?.iter_mut().map(agent_info).collect()
    }

    /// Every agent that `query` matches, read a page at a time.
    pub(crate) fn agents(&self, query: AgentQuery) -> BoxStream<'static, Result<AgentInfo>> {
        let pages = stream::try_unfold((self.clone(), Some(query)), |(store, query)| async move {
            let Some(query) = query else { return Ok::<_, Error>(None) };
            let page = store.agents_page(query).await?;
            let last = page.last().filter(|_| page.len() >= query.limit);
            let next = last.map(|last| AgentQuery { after: Some(last.id), limit: 1000, ..query });
            Ok(Some((stream::iter(page).map(Ok), (store, next))))
        });
        pages.try_flatten().boxed()
    }

    async fn path(&self, id: AgentId) -> Result<Vec<u8>> {
        let rows = self.backend.read(sql!("SELECT path FROM agents WHERE id = ?1", id));
        rows.await?.pop().ok_or_else(|| not_found(id))?.blob()
    }

    /// The one agent whose id starts with `prefix`, with or without its `ag_`.
    pub(crate) async fn resolve(&self, prefix: &str) -> Result<AgentId> {
        let letters = prefix.strip_prefix("ag_").or_else(|| prefix.strip_prefix("jb_"));
        let letters = letters.unwrap_or(prefix);
        if letters.is_empty() || !letters.bytes().all(|letter| letter.is_ascii_alphanumeric()) {
            return Err(not_found(format_args!("`{}`", prefix.escape_debug())));
        }
        let query = sql!(
            "SELECT id FROM agents WHERE name BETWEEN ?1 AND ?2 LIMIT 2",
            letters,
            format!("{letters}zzzzzzzzzzzz"),
        );
        match &mut self.backend.read(query).await?[..] {
            [] => Err(not_found(prefix)),
            [only] => only.id(),
            [one, another, ..] => Err(Error::invalid(format!(
                "{prefix} could be {} or {}; type more of it",
                one.id()?,
                another.id()?
            ))),
        }
    }

    pub(crate) async fn log_page(&self, query: LogQuery) -> Result<Vec<Logged>> {
        let LogQuery { tree, agent, after, until, limit } = query;
        let text = match agent {
            Some(_) => {
                "SELECT seq, agent, parent, at, version, body FROM log
                 WHERE agent = ?1 AND seq > ?2 AND seq <= ?3 ORDER BY seq LIMIT ?4"
            }
            None => {
                "SELECT seq, agent, parent, at, version, body FROM log
                 WHERE tree = ?1 AND seq > ?2 AND seq <= ?3 ORDER BY seq LIMIT ?4"
            }
        };
        let statement = sql!(text, agent.unwrap_or(tree.root()), after, until, limit);
        self.backend.read(statement).await?.iter_mut().map(logged).collect()
    }

    /// Every entry that `query` matches, read a page at a time.
    pub(crate) fn log(&self, query: LogQuery) -> Log {
        let pages = stream::try_unfold((self.clone(), Some(query)), |(store, query)| async move {
            let Some(query) = query else { return Ok::<_, Error>(None) };
            let page = store.log_page(query).await?;
            let last = page.last().filter(|_| page.len() >= query.limit);
            let next = last.map(|last| query.after(last.seq));
            Ok(Some((stream::iter(page).map(Ok), (store, next))))
        });
        pages.try_flatten().boxed()
    }

    pub(crate) async fn node(&self, id: AgentId) -> Result<Node> {
        let agent = sql!(nodes_where!("id = ?1"), id);
        let mail = sql!("SELECT agent, body FROM inbox WHERE agent = ?1 ORDER BY seq", id);
        self.nodes(agent, mail).await?.pop().ok_or_else(|| not_found(id))
    }

    pub(super) async fn working_nodes(&self, tree: TreeId) -> Result<Vec<Node>> {
        let agents = sql!(nodes_where!("working = 1 AND tree = ?1 ORDER BY id"), tree);
        let mail = sql!(
            "SELECT agent, body FROM inbox
             WHERE agent IN (SELECT id FROM agents WHERE working = 1 AND tree = ?1) ORDER BY seq",
            tree,
        );
        self.nodes(agents, mail).await
    }

    async fn nodes(&self, agents: Statement, mail: Statement) -> Result<Vec<Node>> {
        let (agents, mail) =
            futures::try_join!(self.backend.read(agents), self.backend.read(mail))?;
        let mut inboxes = HashMap::<AgentId, Inbox>::new();
        for mut row in mail {
            inboxes.entry(row.id()?).or_default().push(row.json()?);
        }
        let mut profiles = HashMap::<String, SharedProfile>::new();
        let mut nodes = Vec::with_capacity(agents.len());
        for mut row in agents {
            let (id, digest) = (row.id()?, row.text()?);
            let profile = match profiles.get(&digest) {
                Some(known) => known.clone(),
                None => self.profile(id.tree(), &digest).await?,
            };
            profiles.insert(digest, profile.clone());
            let (descriptor, state, answers) = (row.json()?, row.json()?, row.json()?);
            let inbox = inboxes.remove(&id).unwrap_or_default();
            nodes.push(Node { id, descriptor, profile, state, answers, inbox });
        }
        Ok(nodes)
    }

    async fn profile(&self, tree: TreeId, digest: &str) -> Result<SharedProfile> {
        let query = sql!("SELECT body FROM profiles WHERE tree = ?1 AND digest = ?2", tree, digest);
        let mut row = self.backend.read(query).await?.pop().ok_or_else(|| not_found(tree))?;
        row.json::<Profile>().map(Into::into)
    }
}

fn agent_info(row: &mut Row) -> Result<AgentInfo> {
    Ok(AgentInfo::new(row.id()?, row.json()?, row.json()?))
}

fn logged(row: &mut Row) -> Result<Logged> {
    let (seq, agent) = (Seq(row.int()? as u64), row.id()?);
    let (parent, at) = (row.maybe_int()?.map(AgentId::from_key), Timestamp(row.int()? as u64));
    match row.int()? {
        ENTRY_VERSION => Ok(Logged { seq, agent, parent, at, entry: decode(&row.text()?)? }),
        version => Err(damaged(format_args!("a log entry has the unknown version {version}"))),
    }
}
