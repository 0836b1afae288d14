//! A tree's life once it has started: waiting, pausing, resuming and removing.

use std::sync::Arc;

use serde::Serialize;

use super::Runtime;
use crate::ports::Command;
use crate::settings::Settings;
use crate::supervisor::Opening;
use crate::types::{
    AgentKind, Error, ErrorKind, Outcome, Pause, PauseCause, Result, TreeId, TreeInfo, TreeStatus,
};

/// A tree that no longer runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finish {
    /// Where it stands: finished, paused, or `running` with no owner.
    pub tree: TreeInfo,
    /// What its root came to, if the tree is finished.
    pub outcome: Option<Outcome>,
}

impl Runtime {
    /// Waits until no process runs `tree`. An error means that this process could not go on with
    /// it, as on a full disk; it is whole, and can be resumed.
    pub async fn wait(&self, tree: TreeId) -> Result<Finish> {
        loop {
            match self.forest.closed(tree).await {
                // Another process has it, and that is who we wait for.
                Err(error) if error.kind == ErrorKind::Owned => {}
                closed => closed?,
            }
            let info = self.tree(tree).await?;
            if self.is_attended(&info).await? {
                self.forest.changed(&info).await;
                continue;
            }
            let outcome = self.outcome(tree.root()).await?.filter(|_| info.status.is_finished());
            return Ok(Finish { tree: info, outcome });
        }
    }

    /// Whether this process runs `tree` now.
    pub fn owns(&self, tree: TreeId) -> bool {
        self.forest.is_open(tree)
    }

    /// The trees that this process runs now.
    pub fn owned(&self) -> Vec<TreeId> {
        self.forest.open_trees()
    }

    /// Goes on with a tree that is paused or whose owner died. A failed one tries again what
    /// failed, and a completed one is left as it is.
    pub async fn resume(&self, tree: TreeId) -> Result<()> {
        self.resume_as(tree, None, None).await
    }

    /// As [`Runtime::resume`], with settings that replace the tree's from now on. Start from
    /// [`Runtime::tree_settings`].
    pub async fn resume_with(&self, tree: TreeId, settings: Settings) -> Result<()> {
        self.resume_as(tree, Some(settings), None).await
    }

    /// Replaces the settings of a tree that no process runs, and leaves it as it stands.
    pub async fn configure(&self, tree: TreeId, settings: Settings) -> Result<()> {
        self.check_change(tree, &settings).await?;
        let opening = Opening::Stored(Some(Arc::new(settings)));
        self.forest.try_ask(tree, opening, Command::Drain(None), None).await?;
        self.forest.closed(tree).await
    }

    /// Refuses settings that would break a model which works with the tree's present ones.
    async fn check_change(&self, tree: TreeId, settings: &Settings) -> Result<()> {
        settings.validate()?;
        let (routes, present) = (&self.forest.parts.routes, self.tree_settings(tree).await?);
        let is_same = settings.model.default == present.model.default;
        match routes.route(settings, None) {
            Err(error) if !is_same || routes.route(&present, None).is_ok() => Err(error),
            _ => Ok(()),
        }
    }

    /// Resumes `tree`. A workflow root takes `input` in place of its last one.
    pub(super) async fn resume_as(
        &self,
        tree: TreeId,
        settings: Option<Settings>,
        mut input: Option<String>,
    ) -> Result<()> {
        if let Some(settings) = &settings {
            self.check_change(tree, settings).await?;
        }
        let (info, settings) = (self.tree(tree).await?, settings.map(Arc::new));
        let retries = matches!(info.status, TreeStatus::Failed | TreeStatus::Stopped);
        if info.kind == AgentKind::Workflow && retries && input.is_none() {
            input = self.workflow(tree).await?.map(|run| run.encode()).transpose()?;
        }
        loop {
            let (opening, command) =
                (Opening::Stored(settings.clone()), Command::Resume { input: input.clone() });
            if self.forest.try_ask(tree, opening, command, None).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// Pauses a tree that this process runs. What is in flight may finish until `patience`
    /// resolves; what is cut off then is taken up on resume, as after a crash.
    pub async fn pause(&self, tree: TreeId, patience: impl Future<Output = ()>) -> Result<()> {
        self.forest
            .pause(tree, Pause::new(PauseCause::Operator, "the operator asked for it"), patience)
            .await
    }

    /// Deletes a tree and frees its space. One that is unfinished is stopped first, which commits
    /// the work in each open worktree. Branches stay, and no other tree loses anything.
    pub async fn remove(&self, tree: TreeId) -> Result<()> {
        if !self.tree(tree).await?.status.is_finished() {
            self.stop(tree.root()).await?;
        }
        self.wait(tree).await?;
        if self.owns(tree) {
            return Err(Error::new(ErrorKind::Owned, format!("{tree} was reopened meanwhile")));
        }
        self.forest.store.remove(tree).await?;
        let home = self.forest.parts.homes.join(tree.to_string());
        tokio::fs::remove_dir_all(home.join("output")).await.ok();
        for folder in [home.join("worktrees"), home] {
            tokio::fs::remove_dir(folder).await.ok();
        }
        Ok(())
    }
}
