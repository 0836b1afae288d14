//! The `workflow` and `ralph` tools.

use anyhow::ensure;
use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::ok;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::ports::{
    AgentQuery, AgentScope, AnyTool, CallContext, ProviderInfo, Tool, ToolOutput, ToolSpec,
    Toolset, TreeContext,
};
use crate::process::blocking;
use crate::types::{AgentInfo, AgentKind, AgentStatus, Link, Result, StopReason, ToolFilter};
use crate::workflow::{Ralph, Workflow};

const WORKFLOW: &str = "\
Run a JavaScript script that starts many agents, for large fan-outs or fixed stages. It is the \
body of an async function: use await, and return plain JSON. No files, network, timers, clock or \
randomness. Globals:
- agent(prompt, {label, schema, model, agentType, tools, isolation}?): a new agent that sees only \
the prompt. Gives its text, an object if a JSON Schema is given, or null if it failed.
- parallel([() => agent(..), ..]): results in order; a throw gives null.
- pipeline(items, (prev, item, index) => .., ..): each item goes through the stages on its own.
- phase(title), log(text), args.
If a run fails, fix it and call again with the same meta.name: finished agents are reused.";

const RALPH: &str = "\
Work toward one objective in rounds. Each is a fresh agent that sees only the objective, the \
workspace and the last round's handoff. Use it when asked for such a loop.";

/// The most rounds that a model may ask for.
const MAX_ROUNDS: u32 = 256;

pub(crate) struct WorkflowTools;

#[async_trait]
impl Toolset for WorkflowTools {
    async fn tools(&self, _: &TreeContext, _: &[ProviderInfo]) -> Result<Vec<AnyTool>> {
        Ok(vec![RunScript.into(), RunRalph.into()])
    }
}

struct RunScript;

#[derive(Deserialize, JsonSchema)]
struct ScriptArgs {
    script: String,
    /// {name, description}
    #[schemars(with = "Option<Map<String, Value>>")]
    meta: Option<Value>,
    #[schemars(with = "Option<Map<String, Value>>")]
    args: Option<Value>,
    /// Reuse the last run of this name even if it completed (true), or never (false)
    reuse: Option<bool>,
    #[serde(default)]
    run_in_background: bool,
}

#[async_trait]
impl Tool for RunScript {
    type Args = ScriptArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<ScriptArgs>("workflow", WORKFLOW).transactional(true)
    }

    async fn call(&self, call: ScriptArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let mut workflow = blocking(move || Workflow::script(&call.script)).await?;
        if let Some(meta) = &call.meta {
            workflow = workflow.meta(meta)?;
        }
        if let Some(args) = call.args {
            workflow = workflow.args(args);
        }
        // After a run that completed, the same script is a wish to look again.
        let failed = |run: &AgentInfo| run.stop_reason != Some(StopReason::Completed);
        workflow.follows = (last_run(cx, &workflow.name).await?)
            .filter(|run| call.reuse.unwrap_or_else(|| failed(run)))
            .map(|run| run.id);
        start(&workflow, call.run_in_background, cx).await
    }
}

/// The caller's latest run of this name that has ended.
async fn last_run(cx: CallContext<'_>, name: &str) -> Result<Option<AgentInfo>> {
    let is_run = |child: &AgentInfo| {
        (child.kind, child.status) == (AgentKind::Workflow, AgentStatus::Ready)
            && child.label == name
    };
    let children = cx.scope.tree.agents(AgentQuery::new(cx.agent(), AgentScope::Children));
    children.try_fold(None, |last, child| ok(Some(child).filter(is_run).or(last))).await
}

struct RunRalph;

#[derive(Deserialize, JsonSchema)]
struct RalphArgs {
    objective: String,
    /// Default 20
    #[serde(rename = "maxRounds", alias = "max_rounds")]
    max_rounds: Option<u32>,
    /// A shell command that must exit 0 for the work to count as complete
    check: Option<String>,
    #[serde(default)]
    run_in_background: bool,
}

#[async_trait]
impl Tool for RunRalph {
    type Args = RalphArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<RalphArgs>("ralph", RALPH).transactional(false)
    }

    async fn call(&self, call: RalphArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let mut ralph = Ralph::new(&call.objective)?;
        ralph.max_rounds = call.max_rounds.unwrap_or(ralph.max_rounds);
        ensure!(
            (1..=MAX_ROUNDS).contains(&ralph.max_rounds),
            "maxRounds must be 1 to {MAX_ROUNDS}."
        );
        ralph.check = call.check.filter(|command| !command.trim().is_empty());
        // A check must not be a way to run what the caller could not run itself.
        let may_run = cx.scope.tree.has_tool("bash")
            && cx.scope.profile.tools.permits("bash")
            && !ToolFilter::lists(&cx.workspace().settings.tools.approve, "bash");
        ensure!(
            may_run || ralph.check.is_none(),
            "A check needs the bash tool, free of approval. Call again without one."
        );
        start(&ralph.into(), call.run_in_background, cx).await
    }
}

async fn start(
    workflow: &Workflow,
    background: bool,
    cx: CallContext<'_>,
) -> anyhow::Result<ToolOutput> {
    let link = if background { Link::Notice } else { Link::Call(cx.call) };
    Ok(cx.scope.start_job(cx.call, link, &workflow.name, workflow.encode()?, None).await?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_tools_together_fit_a_small_window() {
        let schemas = [RunScript.spec().schema, RunRalph.spec().schema];
        let bytes = serde_json::to_string(&schemas).unwrap().len();
        assert!(bytes < 1900, "{bytes} bytes");
    }
}
