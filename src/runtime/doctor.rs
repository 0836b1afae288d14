//! What works on this machine with these settings, and what to fix.

use std::sync::Arc;

use serde::Serialize;

use super::Runtime;
use crate::ports::Workspace;
use crate::process::{self, sandbox};
use crate::types::{Profile, TreeId, Usage};

/// One thing that [`Runtime::diagnose`] looked at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// What it is about.
    pub topic: String,
    /// Whether it works.
    pub ok: bool,
    /// What was found or, if it does not work, what to do.
    pub detail: String,
}

impl Finding {
    /// A finding from how a trial went.
    pub fn new(topic: impl Into<String>, trial: Result<String, impl std::fmt::Display>) -> Self {
        let ok = trial.is_ok();
        Self { topic: topic.into(), ok, detail: trial.unwrap_or_else(|error| format!("{error:#}")) }
    }
}

impl Runtime {
    /// Tries out what a new tree would need. It starts the configured MCP servers and runs a
    /// command in the sandbox, but calls no model.
    pub async fn diagnose(&self) -> Vec<Finding> {
        let (parts, folder) = (&self.forest.parts, self.workspace.to_path_buf());
        let route = parts.routes.route(self.settings(), None);
        let model =
            route.map(|route| format!("{}, window {} tokens", route.name(), route.window()));
        let mut findings = vec![
            Finding::new("model", model),
            Finding::new("sandbox", sandbox::probe().map(Into::into)),
        ];

        let settings = Arc::clone(&parts.settings);
        let services = match self
            .forest
            .equip(TreeId::random(), settings, folder, String::new(), Usage::default())
            .await
        {
            Ok(services) => services,
            Err(error) => return [findings, vec![Finding::new("tools", Err(error))]].concat(),
        };
        let names: Vec<_> = services.context.definitions.iter().map(|it| &*it.name).collect();
        let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        let trials =
            [Ok(names)].into_iter().chain(services.context.broken_definitions.iter().map(Err));
        findings.extend(trials.map(|trial| Finding::new("definitions", trial)));
        let profile = Profile {
            sandbox: self.settings().sandbox.mode.unwrap_or_default(),
            ..Profile::default()
        };
        let workspace = services.context.workspace(None, &profile);
        findings.push(Finding::new(
            "commands",
            try_command(&workspace, "echo bash $BASH_VERSION").await,
        ));
        findings.push(Finding::new("git", try_command(&workspace, "git --version").await));
        for name in self.settings().mcp.keys() {
            let prefix = format!("mcp__{name}__");
            let trial =
                match services.tools.iter().filter(|tool| tool.name().starts_with(&prefix)).count()
                {
                    0 => Err(format!("it offers no tools; check `mcp.{name}` in the settings")),
                    count => Ok(format!("{count} tools")),
                };
            findings.push(Finding::new(format!("mcp.{name}"), trial));
        }
        findings
    }
}

async fn try_command(workspace: &Workspace, command: &str) -> Result<String, String> {
    let process::Finished { success, output } = process::check(workspace, command).await;
    if success { Ok(output.trim().to_owned()) } else { Err(output) }
}
