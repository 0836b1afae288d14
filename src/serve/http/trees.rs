//! Looking at trees, resuming them and deleting them.

use axum::Json;
use axum::response::NoContent;
use futures::{StreamExt, TryStreamExt};
use rookery::workflow::WorkflowResult;
use rookery::{
    AgentId, AgentInfo, AgentKind, AgentQuery, AgentScope, Approval, ErrorKind, MapRow, Outcome,
    Revision, TreeId, TreeInfo, TreeQuery,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::create::Budget;
use super::error::{Refusal, Result};
use super::extract::{Body, Page, Paging, Params, Tree};
use super::{Api, Server};

/// A tree and what it came to.
#[derive(Serialize, JsonSchema)]
pub(super) struct TreeReport {
    #[serde(flatten)]
    tree: TreeInfo,
    /// The root's answer or the script's value. It is `null` unless the tree completed.
    result: Value,
    /// How the root ended, with the cause and any partial text.
    outcome: Option<Outcome>,
}

impl Server {
    async fn report(&self, id: TreeId) -> Result<Json<TreeReport>> {
        let tree = self.runtime.tree(id).await?;
        let outcome = match tree.status.is_finished() {
            true => self.runtime.outcome(id.root()).await?,
            false => None,
        };
        let result = match outcome.as_ref().filter(|outcome| outcome.is_completed()) {
            Some(run) if tree.kind == AgentKind::Workflow => {
                WorkflowResult::from(run.clone()).value
            }
            completed => completed.map(Outcome::result).unwrap_or_default(),
        };
        Ok(Json(TreeReport { tree, result, outcome }))
    }
}

pub(super) async fn get_tree(api: Api, Tree(id): Tree) -> Result<Json<TreeReport>> {
    api.report(id).await
}

pub(super) async fn list_trees(
    api: Api,
    Params(paging): Params<Paging<AgentId>>,
) -> Result<Json<Page<TreeInfo, TreeId>>> {
    let (after, limit) = (paging.after.map(AgentId::tree), paging.wanted()?);
    let trees = api.runtime.trees(&TreeQuery { workspace: None, after, limit }).await?;
    Ok(Json(Page::new(trees, limit, |tree| tree.id)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Deletion {
    /// Stop a tree that is running, rather than refuse.
    #[serde(default)]
    force: bool,
}

pub(super) async fn delete_tree(
    api: Api,
    Tree(id): Tree,
    Params(Deletion { force }): Params<Deletion>,
) -> Result<NoContent> {
    let tree = api.runtime.tree(id).await?;
    if tree.owned && !tree.status.is_finished() && !force {
        let message = format!("{id} is running; stop it first, or add ?force=true");
        return Err(Refusal::new(ErrorKind::Owned, message));
    }
    api.runtime.remove(id).await?;
    Ok(NoContent)
}

/// What to change as a tree resumes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resumption {
    #[serde(default)]
    limits: Budget,
}

pub(super) async fn resume_tree(
    api: Api,
    Tree(id): Tree,
    Body(Resumption { limits }): Body<Resumption>,
) -> Result<Json<TreeReport>> {
    api.may_direct(id).await?;
    let mut revision = Revision::default();
    if limits != Budget::default() {
        limits.apply(&api, revision.settings.insert(api.runtime.tree_settings(id).await?))?;
    }
    api.runtime.resume_workflow(id, revision).await?;
    api.report(id).await
}

pub(super) async fn list_agents(
    api: Api,
    Tree(id): Tree,
    Params(paging): Params<Paging<AgentId>>,
) -> Result<Json<Page<AgentInfo, AgentId>>> {
    let (after, limit) = (paging.after, paging.wanted()?);
    let query = AgentQuery { of: id.root(), scope: AgentScope::Subtree, after, limit };
    Ok(Json(Page::new(api.runtime.agents(query).await?, limit, |agent| agent.id)))
}

/// A call that waits for the operator.
#[derive(Serialize, JsonSchema)]
pub(super) struct Asking {
    /// Whose call it is.
    agent: AgentId,
    #[serde(flatten)]
    approval: Approval,
}

pub(super) async fn list_approvals(
    api: Api,
    Tree(id): Tree,
    Params(paging): Params<Paging<AgentId>>,
) -> Result<Json<Page<Asking, AgentId>>> {
    let (after, limit) = (paging.after, paging.wanted()?);
    api.runtime.tree(id).await?;
    let query = AgentQuery { after, ..AgentQuery::new(id.root(), AgentScope::Working) };
    let asking = api.runtime.all_agents(query).try_filter_map(async |agent| {
        Ok(agent.approval.map(|approval| Asking { agent: agent.id, approval }))
    });
    let asking = asking.take(limit).try_collect().await?;
    Ok(Json(Page::new(asking, limit, |asking| asking.agent)))
}

pub(super) async fn list_rows(
    api: Api,
    Tree(id): Tree,
    Params(paging): Params<Paging<usize>>,
) -> Result<Json<Page<MapRow, usize>>> {
    let limit = paging.wanted()?;
    let first = paging.after.map_or(0, |last| last.saturating_add(1));
    let results = api.runtime.map_results(id).await?;
    let results = results.ok_or_else(|| Refusal::invalid(format!("{id} has no rows")))?;
    let rows = results.rows(first).take(limit);
    Ok(Json(Page::new(rows.try_collect().await?, limit, |row| row.index)))
}
