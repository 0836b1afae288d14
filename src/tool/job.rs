//! `job_list`, `job_output` and `job_kill`. Commands, terminal sends, workflows and subagents
//! are all children in the tree, so one interface serves them, before and after a restart.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::ensure;
use async_trait::async_trait;
use futures::TryStreamExt;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::control::{Report, ReportArgs, page};
use crate::ports::{
    Act, AgentScope, CallContext, Effect, Log, LogQuery, Tool, ToolOutput, ToolSpec,
};
use crate::types::text::{clip, envelope};
use crate::types::{AgentId, AgentInfo, AgentKind, AgentStatus, Entry, StopReason};

const DEFAULT_WAIT_MS: u64 = 30_000;
const MAX_WAIT_MS: u64 = 600_000;
/// How long a kill waits for its job to end.
const DYING: Duration = Duration::from_secs(3);

fn status(job: &AgentInfo) -> &'static str {
    match (job.status, job.stop_reason.unwrap_or_default()) {
        (AgentStatus::Running | AgentStatus::Idle, _) => "running",
        (_, StopReason::Completed) => "completed",
        (_, StopReason::Aborted) => "killed",
        _ => "failed",
    }
}

pub(super) struct List;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ListArgs {
    #[schemars(with = "Option<String>")]
    after: Option<AgentId>,
}

#[async_trait]
impl Tool for List {
    type Args = ListArgs;

    fn spec(&self) -> ToolSpec {
        let description = "List your jobs: background commands, workflows and subagents.";
        ToolSpec::new::<ListArgs>("job_list", description).effect(Effect::ReadOnly)
    }

    async fn call(&self, args: ListArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let line = |job: &AgentInfo| {
            Some(format!("{} {} {}: {}", job.name(), job.kind, status(job), job.label))
        };
        page(cx, AgentScope::Children, args.after, line, "You have no jobs.").await
    }
}

/// It knows how far each owner has read each of its commands.
#[derive(Default)]
pub(super) struct Read(Mutex<HashMap<AgentId, HashMap<AgentId, usize>>>);

#[derive(Deserialize, JsonSchema)]
pub(super) struct ReadArgs {
    #[schemars(with = "String")]
    job_id: AgentId,
    /// Read on from this byte
    offset: Option<usize>,
    /// Wait for it to end first
    wait: Option<bool>,
    timeout_ms: Option<u64>,
}

#[async_trait]
impl Tool for Read {
    type Args = ReadArgs;

    fn spec(&self) -> ToolSpec {
        let description = "Read a job's new output, or all of a subagent's reports and answers.";
        ToolSpec::new::<ReadArgs>("job_output", description).effect(Effect::ReadOnly).exclusive()
    }

    async fn call(&self, args: ReadArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let (tree, id) = (&cx.scope.tree, args.job_id);
        let (mut job, _) = tree.agent(id).await?;
        ensure!(job.parent == Some(cx.agent()), "{id} is not one of your jobs; see job_list.");
        if args.wait == Some(true) {
            let patience = args.timeout_ms.unwrap_or(DEFAULT_WAIT_MS).min(MAX_WAIT_MS);
            // A wait that runs out is no failure: the status line says that the job still runs.
            tokio::time::timeout(Duration::from_millis(patience), tree.ended(id)).await.ok();
            job = tree.agent(id).await?.0;
        }

        let (output, ending) = transcribe(&job, tree.log(LogQuery::agent(id))).await?;

        let mut cursors = self.0.lock();
        let cursor = cursors.entry(cx.agent()).or_default().entry(id).or_default();
        let from = output.floor_char_boundary(args.offset.unwrap_or(*cursor));
        let cap = cx.output_cap.saturating_sub(200).max(200);
        let (shown, next) = if args.offset.is_some() {
            let to = output.floor_char_boundary(from + cap);
            (output[from..to].into(), to)
        } else {
            let rest =
                format!("read on with offset {}", output.floor_char_boundary(from + cap * 2 / 3));
            (clip(&output[from..], cap, &rest), output.len())
        };
        if job.kind == AgentKind::Command {
            *cursor = next.max(*cursor);
        }
        let (name, size) = (job.name(), output.len());
        let shown = envelope("output", &format!(r#" from="{name}""#), shown.trim_end());
        Ok(format!("{shown}\n[{}{ending}; {size} bytes, next offset {next}]", status(&job)).into())
    }

    fn release(&self, agent: AgentId) {
        self.0.lock().remove(&agent);
    }
}

/// All that `job` has said and, for a command, how it ended.
async fn transcribe(job: &AgentInfo, mut log: Log) -> anyhow::Result<(String, String)> {
    let (mut output, mut ending) = (String::new(), String::new());
    while let Some(logged) = log.try_next().await? {
        match logged.entry {
            Entry::Output { text } => output += &text,
            Entry::Note { text } => output += &format!("{text}\n"),
            Entry::Reply { reply, .. } => {
                let reports = reply.calls().filter(|call| call.name == Report::NAME);
                let reports = reports.filter_map(|call| serde_json::from_str(&call.arguments).ok());
                output.extend(reports.map(|ReportArgs { output }| format!("[report]\n{output}\n")));
            }
            // A command's answer is its exit status and a copy of the end of its output.
            Entry::TurnEnded(outcome) if job.kind == AgentKind::Command => {
                let exit = outcome.text.lines().next().unwrap_or_default();
                ending = format!(": {}", outcome.error.as_deref().unwrap_or(exit));
            }
            Entry::TurnEnded(outcome) => {
                let cause: String =
                    outcome.error.iter().map(|cause| format!(": {cause}")).collect();
                output += &format!("[{}{cause}]\n{}\n", outcome.stop_reason, outcome.answer());
            }
            _ => {}
        }
    }
    Ok((output, ending))
}

pub(super) struct Kill;

#[derive(Deserialize, JsonSchema)]
pub(super) struct KillArgs {
    #[schemars(with = "String")]
    job_id: AgentId,
}

#[async_trait]
impl Tool for Kill {
    type Args = KillArgs;

    fn spec(&self) -> ToolSpec {
        let description = "Cancel one of your jobs or subagents, with all that it started.";
        ToolSpec::new::<KillArgs>("job_kill", description).transactional(false)
    }

    async fn call(&self, args: KillArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let killed = cx.act(Act::Kill { call: cx.call, target: args.job_id }).await?;
        // The agent's next call should find its port free and its status final.
        tokio::time::timeout(DYING, cx.scope.tree.ended(args.job_id)).await.ok();
        Ok(killed)
    }
}
