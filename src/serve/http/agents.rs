//! Reading and directing one agent. A tree's root has the tree's id.

use axum::Json;
use axum::response::NoContent;
use rookery::log::{LogQuery, Logged, Seq};
use rookery::{AgentInfo, CallId, Outcome, Outgoing, Sent};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Api;
use super::error::Result;
use super::extract::{Agent, Body, Key, Page, Paging, Params};

/// An agent and its latest answer.
#[derive(Serialize, JsonSchema)]
pub(super) struct AgentReport {
    #[serde(flatten)]
    agent: AgentInfo,
    /// What its latest turn came to.
    outcome: Option<Outcome>,
}

pub(super) async fn get_agent(api: Api, Agent(id): Agent) -> Result<Json<AgentReport>> {
    let (agent, outcome) = futures::try_join!(api.runtime.agent(id), api.runtime.outcome(id))?;
    Ok(Json(AgentReport { agent, outcome }))
}

pub(super) async fn read_transcript(
    api: Api,
    Agent(id): Agent,
    Params(paging): Params<Paging<Seq>>,
) -> Result<Json<Page<Logged, Seq>>> {
    let limit = paging.wanted()?;
    api.runtime.agent(id).await?;
    let query = LogQuery::agent(id).after(paging.after.unwrap_or_default()).limit(limit);
    Ok(Json(Page::new(api.runtime.log(query).await?, limit, |logged| logged.seq)))
}

/// A message for an agent.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Letter {
    /// What it says.
    message: String,
    /// Whether it joins the running turn at its next step, rather than getting a turn of its own.
    #[serde(default)]
    steer: bool,
}

pub(super) async fn send(
    api: Api,
    Agent(id): Agent,
    Key(key): Key,
    Body(Letter { message, steer }): Body<Letter>,
) -> Result<Json<Sent>> {
    api.may_direct(id.tree()).await?;
    Ok(Json(api.runtime.send(id, Outgoing { text: message, steer, key }).await?))
}

pub(super) async fn interrupt(api: Api, Agent(id): Agent) -> Result<NoContent> {
    api.may_direct(id.tree()).await?;
    api.runtime.interrupt(id).await?;
    Ok(NoContent)
}

pub(super) async fn stop(api: Api, Agent(id): Agent) -> Result<NoContent> {
    // Any whole tree may be stopped, since nothing of it runs on.
    if !id.is_root() {
        api.may_direct(id.tree()).await?;
    }
    api.runtime.stop(id).await?;
    Ok(NoContent)
}

/// The call to allow.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Consent {
    call: CallId,
}

pub(super) async fn approve(
    api: Api,
    Agent(id): Agent,
    Body(Consent { call }): Body<Consent>,
) -> Result<NoContent> {
    api.may_direct(id.tree()).await?;
    api.runtime.approve(id, call).await?;
    Ok(NoContent)
}

/// The call to refuse.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Denial {
    call: CallId,
    /// What the agent is told.
    #[serde(default)]
    reason: String,
}

pub(super) async fn deny(
    api: Api,
    Agent(id): Agent,
    Body(Denial { call, reason }): Body<Denial>,
) -> Result<NoContent> {
    api.may_direct(id.tree()).await?;
    api.runtime.deny(id, call, reason).await?;
    Ok(NoContent)
}
