//! What a script's call means, and doing it.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::file::read_text;
use super::journal::Call;
use super::{Program, Workflow};
use crate::ports::{Act, ChildRequest, Scope, Terms, TreePort};
use crate::process;
use crate::provider::{self, FORK, SPAWN};
use crate::types::text::clip;
use crate::types::{
    Digest, Entry, ErrorKind, JournalKey, Link, Outcome, Profile, Result, ToolFilter,
};

/// The built-in tools that start or steer other agents.
const DELEGATING: [&str; 7] = [
    "subagent",
    "subagent_fork",
    "workflow",
    "ralph",
    "send_message",
    "interrupt_agent",
    "list_agents",
];
/// Claude Code's names for models, which its scripts use.
const CLAUDE_MODELS: [&str; 3] = ["haiku", "sonnet", "opus"];
/// Its built-in agent types, and whether each may change files.
const CLAUDE_AGENTS: [(&str, bool); 7] = [
    ("general-purpose", true),
    ("Bash", true),
    ("statusline-setup", true),
    ("output-style-setup", true),
    ("Explore", false),
    ("Plan", false),
    ("claude-code-guide", false),
];
const HANDOFF_BYTES: usize = 16 << 10;
/// How much of a failed check's output the next round reads.
const CHECK_OUTPUT_BYTES: usize = 8 << 10;

/// A call as the prelude writes it. Only fixed workflows can make any but the first.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Agent(Options),
    /// The map's next row, so the call's occurrence number is the row's index.
    Row,
    Check(String),
    Read(PathBuf),
    Commit(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    prompt: String,
    schema: Option<Value>,
    model: Option<String>,
    provider: Option<String>,
    agent_type: Option<String>,
    tools: Option<Vec<String>>,
    isolation: Option<String>,
}

/// The journal's key for a map's row.
pub(super) fn row_key(index: u32) -> JournalKey {
    JournalKey { content: Digest::of("\"row\""), occurrence: index }
}

pub(super) enum Work {
    Child { request: Box<ChildRequest>, counted: bool },
    Check(String),
    Read(PathBuf),
    Commit(String),
}

/// Turns calls into work.
pub(super) struct Planner<'a> {
    pub(super) workflow: &'a Workflow,
    pub(super) tree: &'a dyn TreePort,
    pub(super) profile: &'a Profile,
}

impl Planner<'_> {
    pub(super) fn plan(&self, key: &JournalKey, call: Call) -> Result<Work, String> {
        let request = serde_json::from_str(&call.request)
            .map_err(|error| format!("agent() got an invalid argument: {error}"))?;
        let provider = self.workflow.provider.clone();
        let base = ChildRequest { provider, phase: call.phase, ..ChildRequest::default() };
        Ok(match (request, &self.workflow.program) {
            (Request::Agent(options), program) => {
                let is_ralph = matches!(program, Program::Ralph(_));
                let built_in = options.agent_type.as_deref().and_then(|name| self.built_in(name));
                let withheld = match built_in {
                    _ if is_ralph => self.without(["ralph"]),
                    Some(false) => self.without(["write", "edit"]),
                    _ => None,
                };
                let tools = options.tools.map(ToolFilter::only).into_iter().chain(withheld);
                let request = ChildRequest {
                    prompt: options.prompt,
                    label: call.label.filter(|label| !label.is_empty()),
                    definition: options.agent_type.filter(|_| built_in.is_none()),
                    model: self.route(options.provider, options.model),
                    tools: tools.reduce(|asked, withheld| asked.and(&withheld)),
                    output_schema: options.schema,
                    max_output_bytes: is_ralph.then_some(HANDOFF_BYTES),
                    isolated: options.isolation.is_some(),
                    ..base
                };
                Work::Child { request: request.into(), counted: true }
            }
            (Request::Row, Program::Map(map)) => {
                let configured = self.tree.context().settings.delegation.keys().map(String::as_str);
                let index = key.occurrence as usize;
                let request = ChildRequest {
                    prompt: map.rows.prompt(index, &map.prompt),
                    label: Some(format!(
                        "row {index}: {}",
                        map.rows.prompt(index, &map.prompt.first_field())
                    )),
                    tools: (map.tools.as_ref().map(ToolFilter::only))
                        .or_else(|| self.without(configured.chain(DELEGATING))),
                    output_schema: map.schema.clone(),
                    isolated: map.isolated,
                    check: map.check.clone(),
                    check_env: map
                        .check
                        .as_ref()
                        .map(|_| map.rows.variables(index))
                        .unwrap_or_default(),
                    timeout_s: map.timeout_s,
                    ..base
                };
                Work::Child { request: request.into(), counted: false }
            }
            (Request::Check(command), Program::Ralph(_)) => Work::Check(command),
            (Request::Read(path), Program::Ralph(_)) => Work::Read(path),
            (Request::Commit(message), Program::Ralph(_)) => Work::Commit(message),
            // A script that tampers with `JSON` can write any request. It gets only agents.
            _ => return Err("a script can only start agents".into()),
        })
    }

    /// Whether children run on Rookery's own loop, and so have its tools and endpoints.
    fn in_process(&self) -> bool {
        [SPAWN, FORK]
            .contains(&self.workflow.provider.as_deref().map_or(SPAWN, provider::canonical))
    }

    fn without<'n>(&self, tools: impl IntoIterator<Item = &'n str>) -> Option<ToolFilter> {
        let deny =
            tools.into_iter().filter(|name| self.tree.has_tool(name)).map(String::from).collect();
        self.in_process().then_some(ToolFilter { allow: None, deny })
    }

    /// Whether an agent of this type may change files, if only Claude Code defines the type.
    fn built_in(&self, name: &str) -> Option<bool> {
        let is_defined = self.tree.context().definitions.iter().any(|it| it.name == name);
        CLAUDE_AGENTS.iter().find(|(known, _)| *known == name && !is_defined).map(|(_, may)| *may)
    }

    /// Whether `model` is one of Claude Code's words that means nothing to these children.
    fn inherits(&self, model: &str) -> bool {
        let is_known = match self.in_process() {
            true => self.tree.context().settings.has_alias(model),
            false => self.workflow.provider.as_deref() == Some("claude-code"),
        };
        model == "inherit" || CLAUDE_MODELS.contains(&model) && !is_known
    }

    /// A script names an endpoint, a model, or both. The run's own model fills in the name.
    fn route(&self, endpoint: Option<String>, model: Option<String>) -> Option<String> {
        let model = model.filter(|model| !self.inherits(model));
        let Some(endpoint) = endpoint else { return model };
        let own =
            self.profile.model.as_ref().or(self.tree.context().settings.model.default.as_ref());
        let own = own.and_then(|model| model.split_once('/')).map(|(_, name)| name);
        Some(format!("{endpoint}/{}", model.as_deref().or(own).unwrap_or_default()))
    }
}

impl Work {
    /// Starts a child, whose ending the supervisor journals, or does the work and journals it.
    /// An error means that the tree is closing; the call is then made again when it resumes.
    pub(super) async fn perform(self, scope: &Scope, key: JournalKey) -> Result<()> {
        let done = match self {
            Self::Child { request, counted } => {
                let link = Link::Journal(key.clone());
                let terms = Terms { call: None, link, continuable: false, counted };
                match scope.tree.delegate(scope, *request, terms).await {
                    Ok(_) => return Ok(()),
                    Err(error) => match error.kind {
                        ErrorKind::Draining | ErrorKind::Store | ErrorKind::Cancelled => {
                            return Err(error);
                        }
                        ErrorKind::UnsupportedCapability => {
                            Err(format!("an agent could not start: {error}"))
                        }
                        kind => Err(format!("an agent could not start ({kind}): {error}")),
                    },
                }
            }
            Self::Check(command) => {
                let check = Box::pin(process::check(
                    &scope.workspace,
                    &command,
                    &scope.descriptor.check_env,
                ))
                .await;
                let output = clip(&check.output, CHECK_OUTPUT_BYTES, "");
                Ok(json!({ "success": check.success, "output": output }))
            }
            Self::Read(path) => {
                let text = process::blocking(move || read_text(&path)).await;
                text.map(Value::from).map_err(|error| error.message)
            }
            Self::Commit(message) => {
                let commit = Box::pin(process::worktree::commit_all(&scope.workspace, &message));
                commit.await.map(Value::from).map_err(|error| format!("{error:#}"))
            }
        };
        let outcome = match done {
            Ok(value) => Outcome { value: Some(value), ..Outcome::default() },
            Err(cause) => Outcome::failed(cause),
        };
        scope.submit(vec![Entry::Settled { key, child: None, outcome }], Act::Record).await?;
        Ok(())
    }
}
