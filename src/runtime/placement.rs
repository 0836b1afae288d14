//! Which of a service's trees this process takes on.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;

use super::Runtime;
use crate::ports::Command;
use crate::types::{Error, ErrorKind, Result, TreeId, TreeInfo, TreeStatus};

/// How long trees are left for nodes that have less than their share. Those may be full or leaving.
const COURTESY: Duration = Duration::from_millis(1800);
/// How many trees the host is asked about at once.
const ASKED_AT_ONCE: usize = 32;

#[derive(Default)]
pub(super) struct Placement {
    /// The most trees to run, once this process has looked for work in a cluster.
    most: Mutex<Option<usize>>,
    /// Since when there have been trees that no node takes.
    backlog: Mutex<Option<Instant>>,
}

impl Runtime {
    /// Goes on with this [service](super::Builder::service)'s trees that have work and no owner,
    /// until this process runs `most` trees, and returns those that it took. Paused ones stay
    /// paused.
    ///
    /// The nodes of a cluster call this every second or so. Each takes its share first, and more
    /// only if the others leave it. From the first call on, a tree that is started here while
    /// `most` are running is stored and left for a node with room.
    pub async fn recover(&self, most: usize) -> Result<Vec<TreeId>> {
        self.recover_if(most, |_| std::future::ready(true)).await
    }

    /// As [`Runtime::recover`], but leaves alone the trees that `admits` says no to.
    pub async fn recover_if<F: Future<Output = bool>>(
        &self,
        most: usize,
        admits: impl Fn(TreeId) -> F,
    ) -> Result<Vec<TreeId>> {
        if !self.forest.store.has_service() {
            return Err(Error::invalid(
                "only a runtime that was built with a `service` name recovers trees",
            ));
        }
        *self.placement.most.lock() = self.is_clustered().then_some(most);
        let mut taken = Vec::new();
        loop {
            let vacant = self.vacant(most, &admits).await?;
            let mut was_beaten = false;
            let take = |&tree| self.forest.ask(tree, || Command::Recover, None);
            for (tree, answer) in vacant.iter().zip(join_all(vacant.iter().map(take)).await) {
                match answer {
                    Ok(_) => taken.push(*tree),
                    Err(error) if error.kind == ErrorKind::Owned => was_beaten = true,
                    Err(error) => tracing::warn!("cannot recover {tree}: {error}"),
                }
            }
            // Every node goes for the oldest trees, so one that came second looks again.
            if !was_beaten {
                return Ok(taken);
            }
        }
    }

    /// Whether the store is one that several machines share.
    pub fn is_clustered(&self) -> bool {
        self.forest.store.is_clustered()
    }

    /// The trees to take now.
    async fn vacant<F: Future<Output = bool>>(
        &self,
        most: usize,
        admits: &impl Fn(TreeId) -> F,
    ) -> Result<Vec<TreeId>> {
        // The list may name a tree of ours that has finished by the time it comes.
        let were_ours: HashSet<_> = self.owned().into_iter().collect();
        let (mut due, elsewhere) = self.forest.store.due().await?;
        let all = due.len() + elsewhere;
        due.retain(|tree| !were_ours.contains(tree) && !self.owns(*tree));
        let peers = if due.is_empty() { 0 } else { self.forest.store.peers().await? };
        let backlog = *self.placement.backlog.lock();
        let is_overdue = backlog.is_some_and(|since| since.elapsed() >= COURTESY);
        let share = if is_overdue || peers == 0 { most } else { most.min(all.div_ceil(peers + 1)) };
        let room = share.saturating_sub(self.owned().len());
        let mut vacant = Vec::new();
        for trees in due.chunks(ASKED_AT_ONCE) {
            let verdicts = join_all(trees.iter().copied().map(admits)).await;
            vacant
                .extend(trees.iter().zip(verdicts).filter_map(|(tree, yes)| yes.then_some(*tree)));
            if vacant.len() > room {
                break;
            }
        }
        *self.placement.backlog.lock() =
            (vacant.len() > room).then(|| backlog.unwrap_or_else(Instant::now));
        vacant.truncate(room);
        Ok(vacant)
    }

    /// The first command of a new tree: to run here, or to wait in the store for a node with room.
    pub(super) fn first_command(&self) -> Command {
        match *self.placement.most.lock() {
            Some(most) if self.owned().len() >= most => Command::Drain(None),
            _ => Command::Recover,
        }
    }

    /// Whether a process runs `tree`, or a node of this cluster is going to.
    pub(super) async fn is_attended(&self, tree: &TreeInfo) -> Result<bool> {
        let may_wait = tree.status == TreeStatus::Running && self.placement.most.lock().is_some();
        Ok(tree.owned || may_wait && self.forest.store.is_served(tree.id).await?)
    }
}
