//! Writing: what one commit of one tree changes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::backend::{Statement, json, sql};
use super::{Lease, Store};
use crate::ports::Receipt;
use crate::types::{
    AgentId, AgentKind, AgentStatus, Descriptor, Error, ErrorKind, Logged, Mail, Outcome, Result,
    Seq, Setup, SharedProfile, State, Tally, TreeId, TreeStatus,
};

/// The format of the log entries that this version writes.
pub(super) const ENTRY_VERSION: i64 = 1;

/// The changes of one commit.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(crate) tally: Tally,
    /// Profiles that may not be stored yet.
    pub(crate) profiles: Vec<SharedProfile>,
    pub(crate) created: Vec<NewNode>,
    pub(crate) updated: Vec<NodeUpdate>,
    pub(crate) log: Vec<Arc<Logged>>,
    /// Mail that is still unread at the batch's end.
    pub(crate) posted: BTreeMap<(AgentId, Seq), Mail>,
    /// Mail of earlier batches that has been claimed.
    pub(crate) claimed: Vec<(AgentId, Seq)>,
    /// The answers to orders that had a key.
    pub(crate) answers: Vec<(String, Result<Receipt>)>,
    /// The tree's settings have changed.
    pub(crate) setup: Option<Setup>,
    /// This is the owner's last commit.
    pub(crate) release: bool,
}

#[derive(Debug)]
pub(crate) struct NewNode {
    pub(crate) id: AgentId,
    /// Its ancestors from the root down, then itself.
    pub(crate) lineage: Vec<AgentId>,
    pub(crate) descriptor: Arc<Descriptor>,
    pub(crate) profile: SharedProfile,
    pub(crate) state: State,
    pub(crate) answers: Vec<Outcome>,
}

#[derive(Debug)]
pub(crate) struct NodeUpdate {
    pub(crate) id: AgentId,
    pub(crate) state: State,
    /// Its answers, if they or its status changed.
    pub(crate) answers: Option<Vec<Outcome>>,
}

/// A tree that is not stored yet.
#[derive(Debug)]
pub(crate) struct NewTree {
    pub(crate) key: Option<String>,
    pub(crate) label: String,
    pub(crate) kind: AgentKind,
    pub(crate) workspace: PathBuf,
}

impl Store {
    /// Stores a tree's first batch, with this process as its owner. `None` means that its key,
    /// or by rare chance its id, is taken.
    pub(crate) async fn create(
        &self,
        id: TreeId,
        tree: NewTree,
        batch: &Batch,
    ) -> Result<Option<Lease>> {
        let lease = Lease { tree: id, epoch: 1 };
        let insert = sql!(
            "INSERT INTO trees
                 (id, key, label, kind, workspace, created_at, service, owner, epoch, due, tally)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 1, 1, ?9) ON CONFLICT DO NOTHING",
            id,
            tree.key,
            tree.label,
            json(&tree.kind),
            &*tree.workspace.to_string_lossy(),
            batch.tally.updated_at,
            self.service.as_deref(),
            self.backend.owner().await?,
            json(&batch.tally),
        );
        Ok(self.backend.write(insert, batch.statements(id)).await?.then_some(lease))
    }

    /// Applies `batch` whole and durably, unless another process has claimed the tree since.
    pub(crate) async fn commit(&self, lease: Lease, batch: &Batch) -> Result<()> {
        let fence = sql!(
            "UPDATE trees SET tally = ?3 WHERE id = ?1 AND epoch = ?2",
            lease.tree,
            lease.epoch,
            json(&batch.tally),
        );
        if self.backend.write(fence, batch.statements(lease.tree)).await? {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Owned, format!("another process has taken over {}", lease.tree)))
    }
}

impl Batch {
    fn statements(&self, tree: TreeId) -> Vec<Statement> {
        let setup = self.setup.iter().map(|setup| {
            sql!(
                "INSERT INTO setups VALUES (?1, ?2) ON CONFLICT (tree) DO UPDATE SET body = ?2",
                tree,
                json(setup),
            )
        });
        let profiles = self.profiles.iter().map(|profile| {
            sql!(
                "INSERT INTO profiles VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
                tree,
                profile.digest().as_str(),
                json(&**profile),
            )
        });
        let outcomes = (self.created.iter().map(|new| (new.id, &new.answers)))
            .chain(self.updated.iter().filter_map(|node| Some((node.id, node.answers.as_ref()?))))
            .filter(|(_, answers)| !answers.is_empty())
            .map(|(agent, answers)| {
                sql!(
                    "INSERT INTO answers VALUES (?1, ?2)
                     ON CONFLICT (agent) DO UPDATE SET body = ?2",
                    agent,
                    json(answers)
                )
            });
        let log = self.log.iter().map(|logged| {
            sql!(
                "INSERT INTO log VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
                tree,
                logged.seq,
                logged.agent,
                logged.parent,
                logged.at,
                ENTRY_VERSION,
                json(&logged.entry),
            )
        });
        let posted = self.posted.iter().map(|(&(agent, seq), mail)| {
            sql!("INSERT INTO inbox VALUES (?1, ?2, ?3)", agent, seq, json(mail))
        });
        let claimed = self.claimed.iter().map(|&(agent, seq)| {
            sql!("DELETE FROM inbox WHERE agent = ?1 AND seq = ?2", agent, seq)
        });
        let answers = self.answers.iter().map(|(key, answer)| {
            sql!(
                "INSERT INTO orders (tree, key, answer) VALUES (?1, ?2, ?3)
                 ON CONFLICT (tree, key) DO UPDATE SET answer = ?3, body = NULL",
                tree,
                key.as_str(),
                json(answer),
            )
        });
        let release = self.release.then(|| {
            let due = self.tally.status == TreeStatus::Running;
            sql!("UPDATE trees SET owner = NULL, due = ?2 WHERE id = ?1", tree, due)
        });
        (setup.chain(profiles))
            .chain(self.created.iter().map(NewNode::insert))
            .chain(self.updated.iter().map(NodeUpdate::update))
            .chain(outcomes)
            .chain(log.chain(posted).chain(claimed).chain(answers).chain(release))
            .collect()
    }
}

impl NewNode {
    fn insert(&self) -> Statement {
        let path =
            self.lineage.iter().flat_map(|id| id.ordinal().to_be_bytes().into_iter().skip(1));
        sql!(
            "INSERT INTO agents VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
            self.id,
            self.id.tree(),
            self.descriptor.parent,
            self.id.letters(),
            path.collect::<Vec<u8>>(),
            self.profile.digest().as_str(),
            self.state.status != AgentStatus::Ready,
            json(&self.descriptor),
            json(&self.state),
        )
    }
}

impl NodeUpdate {
    fn update(&self) -> Statement {
        match &self.answers {
            // The common case sets no indexed column, so it touches no index.
            None => sql!("UPDATE agents SET state = ?2 WHERE id = ?1", self.id, json(&self.state)),
            Some(_) => sql!(
                "UPDATE agents SET state = ?2, working = ?3 WHERE id = ?1",
                self.id,
                json(&self.state),
                self.state.status != AgentStatus::Ready,
            ),
        }
    }
}
