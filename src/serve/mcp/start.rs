//! Starting runs. Each is a workflow's tree with the server's own settings.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rookery::TreeRequest;
use rookery::workflow::{Map, Workflow};
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::Server;
use super::tools::{StartTasks, StartWorkflow};
use crate::serve::bounds;

impl Server {
    pub(super) async fn start_tasks(&self, mut args: StartTasks) -> Result<Value> {
        if args.check.is_some() {
            bounds::may_check(&self.runtime)?;
        }
        let first = args.prompt.as_ref().or(args.tasks.first());
        let (label, provider) = (args.label.take().or(first.cloned()), args.provider.take());
        let (workspace, private) = (self.workspace.clone(), self.private.clone());
        let map = spawn_blocking(move || map(args, &workspace, &private)).await??;
        self.start(map.into(), label, provider).await
    }

    pub(super) async fn start_workflow(&self, args: StartWorkflow) -> Result<Value> {
        let StartWorkflow { script, args, label, provider } = args;
        let mut workflow = spawn_blocking(move || Workflow::script(&script)).await??;
        if let Some(args) = args {
            workflow = workflow.args(args);
        }
        self.start(workflow, label, provider).await
    }

    async fn start(
        &self,
        mut workflow: Workflow,
        label: Option<String>,
        provider: Option<String>,
    ) -> Result<Value> {
        if let Some(asked) = provider.as_ref().filter(|_| provider != self.provider) {
            bounds::may_use(&self.runtime, asked)?;
        }
        if let Some(provider) = provider.or_else(|| self.provider.clone()) {
            workflow = workflow.subagent_provider(provider);
        } else {
            ensure!(
                self.runtime.settings().model.default.is_some(),
                "Rookery has no model of its own set. Name a `provider` that the user has enabled, \
                 or have them start this server with `--provider claude-code`, `--provider codex` \
                 or `--model`"
            );
        }
        let request = TreeRequest { label, ..TreeRequest::default() };
        let tree = self.runtime.start_workflow(workflow, request).await?;
        Ok(serde_json::json!({ "id": tree, "status": "running", "next": "call wait with this id" }))
    }
}

fn map(args: StartTasks, workspace: &Path, private: &[PathBuf]) -> Result<Map> {
    let prompt = args.prompt.as_deref().unwrap_or("{item}");
    // The row reader skips blank rows, which would shift the index of every later task.
    if let Some(index) = args.tasks.iter().position(|task| task.trim().is_empty()) {
        bail!("task {index} is blank");
    }
    let mut map = match (&args.file, args.tasks.is_empty()) {
        (None, false) => Map::from_text(&serde_json::to_string(&args.tasks)?, "json", prompt)?,
        (Some(file), true) => {
            let real = workspace.join(file).canonicalize().ok();
            let real = real.filter(|real| real.starts_with(workspace) && real.is_file());
            let refusal = || format!("{} is no file in {}", file.display(), workspace.display());
            let real = real.with_context(refusal)?;
            let mut private = private.iter().filter_map(|path| path.canonicalize().ok());
            ensure!(!private.any(|path| real.starts_with(path)), "that file is Rookery's own");
            Map::file(real, prompt)?
        }
        _ => bail!("give either `tasks` or `file`"),
    };
    (map.schema, map.tools) = (args.schema.map(Value::Object), args.tools);
    (map.isolated, map.check) = (args.isolated, args.check);
    map.timeout_s = args.timeout_s.map(u64::from);
    Ok(map)
}
