//! What a live view needs since it last asked. The log says which agents have changed, so the
//! cost follows what happened and not the tree's size.

use std::collections::HashSet;

use axum::Json;
use futures::{StreamExt, TryStreamExt, stream};
use rookery::log::{Entry, LogQuery, Seq};
use rookery::{AgentId, AgentInfo, Timestamp, TreeInfo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Api;
use super::error::{Refusal, Result};
use super::extract::{Params, Tree};

/// The most log entries that one answer covers.
const STRETCH: u64 = 4000;
const MAX_WATCHED: usize = 200;
const READS_IN_FLIGHT: usize = 32;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Since {
    /// The `seq` of the answer before.
    #[serde(default)]
    after: Seq,
    /// Up to 200 ids, with commas between, to give in any case: progress logs no entry.
    #[serde(default)]
    watch: String,
}

/// What happened in a stretch of a tree's log.
#[derive(Serialize, JsonSchema)]
pub(super) struct Changes {
    tree: TreeInfo,
    /// Where the stretch ends. If that is short of the tree's `seq`, more is waiting.
    seq: Seq,
    /// The server's clock.
    now: Timestamp,
    /// The agents that it touched, as they are now. A new one comes after its parent.
    agents: Vec<AgentInfo>,
    /// When each began to do something else.
    marks: Vec<(AgentId, Timestamp, Doing)>,
    /// The workflow phases that began.
    phases: Vec<(Timestamp, String)>,
}

/// What an agent spends a stretch of time on.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Doing {
    Model,
    Tool,
    /// It has started a foreground child. A `Model` mark follows each, when that child ends.
    Children,
    Waiting,
    Approval,
    Nothing,
}

fn doing(entry: &Entry) -> Option<Doing> {
    Some(match entry {
        Entry::TurnStarted { .. } | Entry::CallEnded(_) => Doing::Model,
        Entry::Reply { reply, .. } if reply.calls().next().is_some() => Doing::Tool,
        Entry::CallStarted { .. } | Entry::Approved { .. } => Doing::Tool,
        Entry::CallWaiting { .. } => Doing::Children,
        Entry::Started { .. } | Entry::TurnEnded(_) => Doing::Waiting,
        Entry::ApprovalAsked(_) => Doing::Approval,
        Entry::Ended { .. } => Doing::Nothing,
        Entry::Status { status, .. } if status.is_finished() => Doing::Nothing,
        _ => return None,
    })
}

pub(super) async fn list_changes(
    api: Api,
    Tree(id): Tree,
    Params(Since { after, watch }): Params<Since>,
) -> Result<Json<Changes>> {
    let watched =
        watch.split_terminator(',').map(str::parse).collect::<Result<Vec<AgentId>, _>>()?;
    if watched.len() > MAX_WATCHED || watched.iter().any(|agent| agent.tree() != id) {
        return Err(Refusal::invalid(format!("watch takes up to {MAX_WATCHED} agents of {id}")));
    }
    let tree = api.runtime.tree(id).await?;
    let seq = tree.seq.min(Seq(after.0.saturating_add(STRETCH)));
    let (mut touched, mut marks, mut phases) = (vec![id.root()], Vec::new(), Vec::new());
    let mut log = api.runtime.entries(LogQuery::tree(id).after(after).until(seq));
    while let Some(logged) = log.try_next().await? {
        touched.extend(logged.parent.into_iter().chain([logged.agent]));
        marks.extend(doing(&logged.entry).map(|doing| (logged.agent, logged.at, doing)));
        if let Entry::Phase { title } = logged.entry {
            phases.push((logged.at, title));
        }
    }
    let mut seen = HashSet::new();
    touched.extend(watched);
    touched.retain(|agent| seen.insert(*agent));
    let agents = stream::iter(touched).map(|agent| api.runtime.agent(agent));
    let agents = agents.buffered(READS_IN_FLIGHT).try_collect().await?;
    Ok(Json(Changes { tree, seq, now: Timestamp::now(), agents, marks, phases }))
}
