//! What works on this machine with these settings, and what to fix.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Runtime;
use crate::agent::Services;
use crate::ports::ChildRequest;
use crate::process::{Finished, blocking, check, sandbox};
use crate::provider::logins;
use crate::supervisor::try_child;
use crate::types::{Profile, ToolFilter};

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
    /// command in the sandbox, but calls no model and starts no external agent.
    pub async fn diagnose(&self) -> Vec<Finding> {
        let settings = self.forest.parts.settings.clone();
        let mut providers: BTreeSet<_> =
            blocking(move || logins(&settings)).await.into_iter().collect();
        providers.extend(self.settings().providers.keys().cloned());
        let model = match self.forest.parts.routes.route(self.settings(), None) {
            Err(_) if self.settings().model.default.is_none() && !providers.is_empty() => {
                Ok("none, so only commands with --provider run".into())
            }
            route => {
                route.map(|route| format!("{}, window {} tokens", route.name(), route.window()))
            }
        };
        let mut findings = vec![
            Finding::new("model", model),
            Finding::new("sandbox", sandbox::probe().map(Into::into)),
        ];
        match self.forest.rehearse(self.settings().clone(), self.workspace.to_path_buf()).await {
            Ok(services) => {
                findings.extend(try_commands(&services).await);
                findings.extend(definitions(&services).chain(mcp_servers(&services)));
                for name in providers {
                    let request =
                        ChildRequest { provider: Some(name.clone()), ..ChildRequest::new("trial") };
                    let trial = try_child(&services, ToolFilter::default(), request).await;
                    // A product that merely is on this machine need not suit these settings.
                    let is_wanted = self.settings().providers.contains_key(&name);
                    let finding =
                        Finding::new(name, trial.map(|()| "its settings are usable".into()));
                    findings.push(Finding { ok: finding.ok || !is_wanted, ..finding });
                }
            }
            Err(error) => findings.push(Finding::new("tools", Err(error))),
        }
        findings
    }
}

async fn try_commands(services: &Services) -> Vec<Finding> {
    let sandbox = services.context.settings.sandbox.mode.unwrap_or_default();
    let workspace = services.context.workspace(None, &Profile { sandbox, ..Profile::default() });
    let mut findings = Vec::new();
    for (topic, command) in [("commands", "echo bash $BASH_VERSION"), ("git", "git --version")] {
        let Finished { success, output } = check(&workspace, command, &<_>::default()).await;
        findings.push(Finding { topic: topic.into(), ok: success, detail: output.trim().into() });
    }
    findings
}

fn definitions(Services { context, .. }: &Services) -> impl Iterator<Item = Finding> {
    let names: Vec<_> = context.definitions.iter().map(|definition| &*definition.name).collect();
    let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    let trials = [Ok(names)].into_iter().chain(context.broken_definitions.iter().map(Err));
    trials.map(|trial| Finding::new("definitions", trial))
}

fn mcp_servers(Services { context, tools, .. }: &Services) -> impl Iterator<Item = Finding> {
    context.settings.mcp.keys().map(|name| {
        let prefix = format!("mcp__{name}__");
        let trial = match tools.iter().filter(|tool| tool.name().starts_with(&prefix)).count() {
            0 => Err(format!("it offers no tools; check `mcp.{name}` in the settings")),
            count => Ok(format!("{count} tools")),
        };
        Finding::new(format!("mcp.{name}"), trial)
    })
}
