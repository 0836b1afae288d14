//! Workflows as the roots of trees.

use std::path::PathBuf;

use super::{Runtime, TreeRequest};
use crate::agent::AnswerSchema;
use crate::ports::LogQuery;
use crate::process::{blocking, repository};
use crate::provider::SPAWN;
use crate::settings::Settings;
use crate::supervisor::try_child;
use crate::types::{AgentKind, Error, ErrorKind, Result, TreeId, TreeStatus};
use crate::workflow::{Program, Redo, Workflow, WorkflowResult};

/// What to change as a workflow resumes.
#[derive(Clone, Debug, Default)]
pub struct Revision {
    /// Settings that replace the tree's, as in [`Runtime::resume_with`].
    pub settings: Option<Settings>,
    /// Whether to retry failed agents even if the run completed without them.
    pub retry: bool,
    /// A map's rows to run again although they completed, by index.
    pub redo: Vec<u32>,
    /// A map's new limit. Unset, a trial that has completed goes on to every row.
    pub limit: Option<usize>,
}

impl Runtime {
    /// Runs a workflow as a new tree. If that pauses, the error says why and names the tree.
    pub async fn run_workflow(&self, workflow: impl Into<Workflow>) -> Result<WorkflowResult> {
        let tree = self.start_workflow(workflow, TreeRequest::default()).await?;
        let finish = self.wait(tree).await?;
        finish.outcome.map(WorkflowResult::from).ok_or_else(|| {
            let cause = finish.tree.pause.map_or("the runtime shut down".into(), |p| p.message);
            Error::new(ErrorKind::Draining, format!("{tree} can be resumed; it stopped as {cause}"))
        })
    }

    /// Starts a workflow as a new tree, and returns once it is durable. The request gives the
    /// tree its key, label, workspace, settings and tools; it has no task, persona or schema.
    pub async fn start_workflow(
        &self,
        workflow: impl Into<Workflow>,
        request: TreeRequest,
    ) -> Result<TreeId> {
        let workflow = workflow.into();
        if !request.task.is_empty() || request.persona.is_some() || request.output_schema.is_some()
        {
            return Err(Error::invalid("a workflow takes no task, persona or schema"));
        }
        let settings = request.settings.as_ref().unwrap_or(self.settings());
        let folder = request.workspace.clone().unwrap_or_else(|| self.workspace.to_path_buf());
        let provider = workflow.provider.as_deref().unwrap_or(SPAWN);
        let (mut tools, first) = (request.tools, workflow.typical_child());
        if self.forest.parts.providers.get(provider, settings)?.info.in_process {
            self.forest.parts.routes.route(settings, None)?;
            // As the tree's own, the rows' tools are checked before it exists.
            tools = tools.into_iter().chain(first.tools).reduce(|own, rows| own.and(&rows));
        } else {
            let services = self.forest.rehearse(settings.clone(), folder.clone()).await?;
            try_child(&services, tools.clone().unwrap_or_default(), first).await?;
        }
        let label = request.label.or_else(|| Some(workflow.name.clone()));
        let task = vetted(workflow, settings, folder).await?;
        self.plant(AgentKind::Workflow, TreeRequest { task, label, tools, ..request }).await
    }

    /// As [`Runtime::resume`], but takes up `revision` and any edit to the script's file. Either
    /// starts a new attempt, which reuses every success that it still asks for.
    pub async fn resume_workflow(&self, tree: TreeId, revision: Revision) -> Result<()> {
        let Revision { settings, retry, redo, limit } = revision;
        let info = self.tree(tree).await?;
        let Some(mut workflow) = self.workflow(tree).await? else {
            if retry || limit.is_some() || !redo.is_empty() {
                return Err(Error::invalid(format!("{tree} has no rows or agents to redo yet")));
            }
            return self.resume_as(tree, settings, None).await;
        };
        let input = blocking(move || {
            let changed = match &mut workflow.program {
                Program::Map(map) => {
                    map.rows.omit();
                    let completed = info.status == TreeStatus::Completed;
                    let extends = completed && !retry && redo.is_empty();
                    let limit = limit.or(map.limit.filter(|_| !extends));
                    map.revise(limit, Redo { rows: redo, until: info.seq })?
                }
                _ if limit.is_some() || !redo.is_empty() => {
                    return Err(Error::invalid(format!("{tree} is no map, so it has no rows")));
                }
                // A second attempt would work beside the round that is under way.
                Program::Ralph(_) if !info.status.is_finished() => return Ok(None),
                _ => workflow.reread()?,
            };
            let fell_short = matches!(info.status, TreeStatus::Failed | TreeStatus::Stopped);
            (changed || retry || fell_short).then(|| workflow.encode()).transpose()
        });
        self.resume_as(tree, settings, input.await?).await
    }

    /// The provider that was named for the agents of `tree`, if it is a workflow.
    pub async fn workflow_provider(&self, tree: TreeId) -> Result<Option<String>> {
        Ok(self.workflow(tree).await?.and_then(|workflow| workflow.provider))
    }

    /// The input of `tree`'s latest attempt, if it is a workflow that has begun one.
    pub(super) async fn workflow(&self, tree: TreeId) -> Result<Option<Workflow>> {
        if self.tree(tree).await?.kind != AgentKind::Workflow {
            return Ok(None);
        }
        let from = self.forest.store.node(tree.root()).await?.state.turn_from;
        Workflow::first_in(self.entries(LogQuery::at(tree.root(), from))).await
    }
}

/// The message that starts `workflow` in `folder`, unless it is sure to fail there.
pub(super) async fn vetted(
    workflow: Workflow,
    settings: &Settings,
    folder: PathBuf,
) -> Result<String> {
    let most = settings.limits.max_agents;
    if workflow.max_total_agents.is_some_and(|own| own > most) {
        let message = format!("maxTotalAgents can only lower limits.max_agents, which is {most}");
        return Err(Error::invalid(message));
    }
    blocking(move || {
        let needs_git = match &workflow.program {
            Program::Script { .. } => false,
            Program::Ralph(ralph) => ralph.commit,
            Program::Map(map) => {
                map.schema.as_ref().map(AnswerSchema::new).transpose()?;
                map.vet_check()?;
                map.isolated
            }
        };
        let folder = folder.canonicalize().unwrap_or(folder);
        if needs_git && repository::top(&folder).is_none() {
            let message = "commits and worktrees need a git repository; run `git init` in";
            return Err(Error::invalid(format!("{message} {}", folder.display())));
        }
        workflow.encode()
    })
    .await
}
