//! What the tools tell of runs. All of it lands in a model's context, so all of it has a bound.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use rookery::workflow::WorkflowResult;
use rookery::{
    AgentId, AgentInfo, AgentKind, AgentQuery, AgentScope, AgentStatus, MapResults, MapRow,
    StopReason, Timestamp, TreeQuery,
};
use serde_json::{Value, json};

use super::Server;
use super::tools::{List, Results, Wait};

/// Clients give up on a call after a minute.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A page as JSON. Codex cuts the middle out of a result of over 10,000 bytes.
const PAGE_BYTES: usize = 8000;
const BRIEF_BYTES: usize = 1000;
const ITEM_BYTES: usize = 80;
const AGENTS_SHOWN: usize = 10;
const RUNS_LISTED: usize = 20;

/// The longest start of `text` that takes `cap` bytes at most as JSON.
fn start(text: &str, cap: usize) -> &str {
    let mut size = 0;
    let mut past = text.char_indices().skip_while(|&(_, letter)| {
        size += match letter {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            ..' ' => 6,
            _ => letter.len_utf8(),
        };
        size <= cap
    });
    past.next().map_or(text, |(end, _)| &text[..end])
}

fn cut(text: &str, cap: usize) -> Cow<'_, str> {
    match start(text, cap) {
        start if start.len() < text.len() => format!("{start}…").into(),
        whole => whole.into(),
    }
}

pub(super) fn brief(text: &str) -> Cow<'_, str> {
    cut(text, BRIEF_BYTES)
}

fn text_of(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::from)
}

/// `object` without its null fields.
fn compact(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null()));
    object
}

/// What `agent` is doing, or the command with which the user lets it go on.
fn activity(agent: &AgentInfo) -> Option<String> {
    let Some(asked) = &agent.approval else {
        return agent.activity.as_ref().map(|activity| cut(activity, 200).into());
    };
    Some(format!("{} waits for the user: rookery approve {}:{}", asked.tool, agent.id, asked.call))
}

fn row(row: MapRow) -> Value {
    let result = text_of(&row.result);
    let is_cut = start(&result, BRIEF_BYTES).len() < result.len();
    compact(json!({
        "index": row.index,
        "task": cut(&text_of(&row.item), ITEM_BYTES),
        "status": row.status.map_or("pending".into(), |status| status.to_string()),
        "result": if is_cut { json!(brief(&result)) } else { row.result.clone() },
        "cut": is_cut.then_some(true),
        "error": row.error.as_deref().map(brief),
        "agent": row.agent,
        "branch": row.branch,
        "declined": (!row.declined.is_empty()).then(|| json!(brief(&row.declined.join("; ")))),
    }))
}

async fn page_of_rows(map: MapResults, cursor: usize, failed_only: bool) -> Result<Value> {
    let (mut rest, mut rows, mut size) = (map.rows(cursor), Vec::new(), 0);
    while let Some(next) = rest.try_next().await? {
        if failed_only && next.status.is_none_or(|status| status == StopReason::Completed) {
            continue;
        }
        let (index, next) = (next.index, row(next));
        size += next.to_string().len() + 1;
        if size > PAGE_BYTES {
            return Ok(json!({ "tasks": map.total, "rows": rows, "next_cursor": index }));
        }
        rows.push(next);
    }
    Ok(json!({ "tasks": map.total, "rows": rows }))
}

/// `value` whole if it fits, and otherwise a stretch of its text.
fn page_of(value: &Value, cursor: usize) -> Result<Value> {
    let text = text_of(value);
    let rest = text.get(cursor..).context("that cursor is no `next_cursor` of this result")?;
    let part = start(rest, PAGE_BYTES);
    let next = (part.len() < rest.len()).then_some(cursor + part.len());
    Ok(match (cursor, next) {
        (0, None) => json!({ "result": value }),
        _ => compact(json!({ "result_part": part, "next_cursor": next })),
    })
}

impl Server {
    pub(super) async fn status(&self, id: AgentId) -> Result<Value> {
        let runtime = &self.runtime;
        let tree = runtime.tree(id.tree()).await?;
        let (agent, outcome) = tokio::try_join!(runtime.agent(id), runtime.outcome(id))?;
        let outcome = outcome.filter(|_| agent.status == AgentStatus::Ready);
        let status = match &outcome {
            Some(outcome) if !id.is_root() => outcome.stop_reason.to_string(),
            _ => tree.standing(),
        };
        let query = AgentQuery::new(id, AgentScope::Working);
        let working = match id.is_root() {
            true => {
                runtime.agents(AgentQuery { after: Some(id), limit: AGENTS_SHOWN, ..query }).await?
            }
            false => Vec::new(),
        };
        let next = match (&outcome, &tree.pause) {
            (Some(outcome), _) if outcome.is_completed() || !id.is_root() => None,
            (Some(_), _) => Some("results shows what is done; resume tries the rest again"),
            _ if working.iter().chain([&agent]).any(|agent| agent.approval.is_some()) => {
                Some("only the user can approve, in a terminal; give them the command")
            }
            (_, Some(_)) => Some("tell the user why it is paused; once that is fixed, call resume"),
            _ if tree.owned => Some("call wait"),
            _ => Some("call resume; every finished step is kept"),
        };
        let error = match &outcome {
            Some(outcome) => outcome.error.as_ref(),
            None => tree.pause.as_ref().map(|pause| &pause.message),
        };
        let mut report = compact(json!({
            "id": id,
            "label": agent.label,
            "status": status,
            "activity": activity(&agent),
            "error": error.map(|error| brief(error)),
            "tokens": agent.total.tokens(),
            "cost_usd": Some(agent.total.cost_usd).filter(|cost| *cost > 0.0),
            "next": next,
        }));
        if !working.is_empty() {
            let line = |it: &AgentInfo| {
                let AgentInfo { id, label, .. } = it;
                json!({ "id": id, "label": label, "activity": activity(it) })
            };
            report["working"] = tree.working.saturating_sub(1).into();
            report["oldest_working"] = working.iter().map(line).collect();
        }
        Ok(report)
    }

    /// Waits for `limit` at most, and says whether `id` has ended.
    pub(super) async fn settle(&self, id: AgentId, limit: Duration) -> Result<bool> {
        let deadline = tokio::time::Instant::now() + limit;
        loop {
            let tree = self.runtime.tree(id.tree()).await?;
            let has_ended = self.runtime.agent(id).await?.status == AgentStatus::Ready;
            // A run is over when its owner lets go; until then it could not be resumed.
            if !tree.owned
                || (has_ended && !id.is_root())
                || deadline <= tokio::time::Instant::now()
            {
                return Ok(has_ended);
            }
            tokio::time::timeout_at(deadline, self.runtime.changed(&tree)).await.ok();
        }
    }

    pub(super) async fn wait(&self, Wait { id, timeout_s }: Wait) -> Result<Value> {
        let (id, _) = self.find(&id).await?;
        let limit = timeout_s.map_or(LONGEST_WAIT, Duration::from_secs).min(LONGEST_WAIT);
        let has_ended = self.settle(id, limit).await?;
        let mut report = self.status(id).await?;
        if has_ended {
            report["results"] = self.page(id, 0, false).await?;
        }
        Ok(report)
    }

    pub(super) async fn results(&self, args: Results) -> Result<Value> {
        self.page(self.find(&args.id).await?.0, args.cursor, args.failed_only).await
    }

    async fn page(&self, id: AgentId, cursor: usize, failed_only: bool) -> Result<Value> {
        if id.is_root()
            && let Some(map) = self.runtime.map_results(id.tree()).await?
        {
            return page_of_rows(map, cursor, failed_only).await;
        }
        let agent = self.runtime.agent(id).await?;
        let outcome = self.runtime.outcome(id).await?;
        let outcome = (outcome.filter(|_| agent.status == AgentStatus::Ready))
            .with_context(|| format!("{id} has not ended, so it has no result; call wait"))?;
        let (status, error) = (outcome.stop_reason, outcome.error.clone());
        let (value, failed) = match agent.kind {
            AgentKind::Workflow => {
                let result = WorkflowResult::from(outcome);
                (result.value, result.failed)
            }
            _ => (outcome.value.unwrap_or(outcome.text.into()), 0),
        };
        let mut page = page_of(&value, cursor)?;
        // Neither partial output nor a script's value with gaps may pass for a success.
        if status != StopReason::Completed {
            (page["status"], page["error"]) = (json!(status), json!(error.as_deref().map(brief)));
        }
        if failed > 0 {
            page["failed_agents"] = failed.into();
        }
        Ok(page)
    }

    pub(super) async fn list(&self, List { after }: List) -> Result<Value> {
        let after = match after {
            Some(id) => Some(self.find(&id).await?.1.id),
            None => None,
        };
        let workspace = Some(self.workspace.clone());
        let query = TreeQuery { workspace, after, limit: RUNS_LISTED + 1 };
        let trees = self.runtime.trees(&query).await?;
        let runs = trees.iter().take(RUNS_LISTED).map(|tree| {
            let age = Timestamp::now().since(tree.created_at).as_secs() / 60;
            json!({ "id": tree.id, "label": tree.label, "status": tree.standing(), "age_min": age })
        });
        let next = (trees.len() > RUNS_LISTED).then(|| trees[RUNS_LISTED - 1].id);
        Ok(compact(json!({ "runs": runs.collect::<Vec<_>>(), "next_after": next })))
    }
}
