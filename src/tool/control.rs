//! Talking to other agents: `send_message`, `interrupt_agent`, `list_agents` and `report`.

use async_trait::async_trait;
use futures::future::ok;
use futures::{StreamExt, TryStreamExt};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{delegate, job};
use crate::ports::{
    Act, AgentQuery, AgentScope, AnyTool, CallContext, Effect, ProviderInfo, Tool, ToolOutput,
    ToolSpec, Toolset, TreeContext,
};
use crate::types::text::envelope;
use crate::types::{AgentId, AgentInfo, Result};

/// The tools that start and steer children and jobs.
pub(crate) struct AgentTools;

#[async_trait]
impl Toolset for AgentTools {
    async fn tools(&self, tree: &TreeContext, providers: &[ProviderInfo]) -> Result<Vec<AnyTool>> {
        let mut tools = delegate::tools(tree, providers)?;
        tools.extend([SendMessage.into(), InterruptAgent.into(), ListAgents.into()]);
        tools.extend([job::List.into(), job::Read::default().into(), job::Kill.into()]);
        Ok(tools)
    }
}

struct SendMessage;

#[derive(Deserialize, JsonSchema)]
struct SendArgs {
    #[serde(alias = "subagent_id")]
    #[schemars(with = "String")]
    agent_id: AgentId,
    message: String,
    steer: Option<bool>,
}

#[async_trait]
impl Tool for SendMessage {
    type Args = SendArgs;

    fn spec(&self) -> ToolSpec {
        let description = "Send a follow-up to one of your own background children, even one \
            that has ended. It becomes the child's next turn; with steer it joins the running \
            turn.";
        ToolSpec::new::<SendArgs>("send_message", description).transactional(false)
    }

    async fn call(&self, args: SendArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let steer = args.steer.unwrap_or(false);
        cx.act(Act::Send { call: cx.call, to: args.agent_id, text: args.message, steer }).await
    }
}

struct InterruptAgent;

#[derive(Deserialize, JsonSchema)]
struct InterruptArgs {
    #[schemars(with = "String")]
    agent_id: AgentId,
}

#[async_trait]
impl Tool for InterruptAgent {
    type Args = InterruptArgs;

    fn spec(&self) -> ToolSpec {
        let description = "End a descendant's current turn. It keeps its history, and its queued \
            messages wait for the next send_message.";
        ToolSpec::new::<InterruptArgs>("interrupt_agent", description).transactional(false)
    }

    async fn call(&self, args: InterruptArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        cx.act(Act::Interrupt { call: cx.call, target: args.agent_id }).await
    }
}

struct ListAgents;

#[derive(Deserialize, JsonSchema)]
struct ListArgs {
    scope: Option<Reach>,
    #[schemars(with = "Option<String>")]
    after: Option<AgentId>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Reach {
    Children,
    Descendants,
}

#[async_trait]
impl Tool for ListAgents {
    type Args = ListArgs;

    fn spec(&self) -> ToolSpec {
        let description = "List your background agents: running, idle (waiting on their own \
            children or jobs) or ready (ended; a message wakes them).";
        ToolSpec::new::<ListArgs>("list_agents", description).effect(Effect::ReadOnly)
    }

    async fn call(&self, args: ListArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let deep = args.scope == Some(Reach::Descendants);
        let scope = if deep { AgentScope::Descendants } else { AgentScope::Children };
        let level = cx.scope.descriptor.level;
        let line = |agent: &AgentInfo| {
            let place = (agent.parent.filter(|_| deep))
                .map(|parent| format!(" parent={parent} depth={}", agent.level - level));
            format!("{} {}{}: {}", agent.id, agent.status, place.unwrap_or_default(), agent.label)
        };
        let line = |agent: &AgentInfo| agent.continuable.then(|| line(agent));
        page(cx, scope, args.after, line, "You have no agents.").await
    }
}

/// One page of the caller's relatives, a `line` each, and how to get the next.
pub(super) async fn page(
    cx: CallContext<'_>,
    scope: AgentScope,
    after: Option<AgentId>,
    line: impl Fn(&AgentInfo) -> Option<String>,
    none: &str,
) -> anyhow::Result<ToolOutput> {
    const LINE_BYTES: usize = 200;
    let limit = (cx.output_cap / LINE_BYTES).clamp(5, 100);
    let query = AgentQuery { after, limit: limit + 1, ..AgentQuery::new(cx.agent(), scope) };
    let listed = cx
        .scope
        .tree
        .agents(query)
        .try_filter_map(|agent| ok(line(&agent).map(|line| (agent.id, line))));
    let (ids, mut lines): (Vec<_>, Vec<_>) = listed.take(query.limit).try_collect().await?;
    if let Some(extra) = lines.get_mut(limit) {
        *extra = format!("There are more: call again with after={}.", ids[limit - 1]);
    }
    Ok(if lines.is_empty() { none.into() } else { envelope("list", "", &lines.join("\n")).into() })
}

/// Every continuable child has this tool, whatever its filter says.
pub(crate) struct Report;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ReportArgs {
    pub(super) output: String,
}

impl Report {
    pub(crate) const NAME: &str = "report";
}

#[async_trait]
impl Tool for Report {
    type Args = ReportArgs;

    fn spec(&self) -> ToolSpec {
        let description = "Tell your parent something that it should know before you finish. \
            Your final answer reaches it anyway; do not report that.";
        ToolSpec::new::<ReportArgs>(Self::NAME, description).transactional(false)
    }

    async fn call(&self, args: ReportArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        cx.act(Act::Report { call: cx.call, text: args.output }).await
    }
}
