//! Starting a tree. A request can narrow what the server allows, and can name no file but a
//! folder inside its workspace.

use std::path::{Component, Path, PathBuf};

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use rookery::workflow::{Map, Ralph, Workflow};
use rookery::{Digest, SandboxMode, Settings, ToolFilter, TreeId, TreeRequest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{Refusal, Result};
use super::extract::{Body, Key};
use super::{Api, Server};
use crate::serve::bounds;

/// A tree to start. It has exactly one of `task`, `workflow`, `ralph` and `map`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewTree {
    /// What a root agent is to do.
    task: Option<String>,
    workflow: Option<NewWorkflow>,
    ralph: Option<NewRalph>,
    map: Option<NewMap>,
    /// Its short description.
    label: Option<String>,
    /// A folder inside the server's workspace.
    workspace: Option<PathBuf>,
    /// The server's default model or one in its `models` settings, as `ENDPOINT/NAME`.
    model: Option<String>,
    /// The server's sandbox mode or a narrower one.
    sandbox: Option<SandboxMode>,
    /// The only tools of the root and all beneath it.
    tools: Option<Vec<String>>,
    /// The JSON Schema of a task's answer.
    schema: Option<Value>,
    /// The provider that starts the agents of a workflow, Ralph loop or map. An external one must
    /// be named in the server's settings.
    provider: Option<String>,
    #[serde(default)]
    limits: Budget,
}

/// A script.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewWorkflow {
    /// The body of an async JavaScript function.
    script: String,
    /// Its `args` global.
    args: Option<Value>,
}

/// A loop that gives one objective to a fresh agent each round.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewRalph {
    objective: String,
    max_rounds: Option<std::num::NonZeroU32>,
    /// A command that must exit 0 before `complete` counts.
    check: Option<String>,
    /// Whether to commit the workspace after each round.
    #[serde(default)]
    commit: bool,
}

/// One agent for each row.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewMap {
    /// Objects, whose keys the prompt names as `{key}`, or any values, as `{item}`.
    rows: Vec<Value>,
    prompt: String,
    /// The JSON Schema of each row's result.
    schema: Option<Value>,
    /// A command that must exit 0 before a row's answer counts.
    check: Option<String>,
    /// Whether each row works in a git worktree of its own.
    #[serde(default)]
    isolated: bool,
    /// How many seconds a row may work.
    timeout_s: Option<u64>,
}

/// What a tree may spend: no more than the server's own limits.
#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Budget {
    max_tokens: Option<u64>,
    max_cost_usd: Option<f64>,
}

impl Budget {
    pub(super) fn apply(&self, server: &Server, settings: &mut Settings) -> Result<()> {
        let (ours, limits) = (&server.runtime.settings().limits, &mut settings.limits);
        let tokens = within("max_tokens", self.max_tokens, ours.max_tokens)?;
        let cost = within("max_cost_usd", self.max_cost_usd, ours.max_cost_usd)?;
        limits.max_tokens = tokens.or(limits.max_tokens);
        limits.max_cost_usd = cost.or(limits.max_cost_usd);
        Ok(())
    }
}

fn within<T>(name: &str, asked: Option<T>, most: Option<T>) -> Result<Option<T>>
where
    T: Copy + PartialOrd + Serialize,
{
    match asked.zip(most) {
        Some((asked, most)) if asked > most => {
            let most = json!(most);
            Err(Refusal::forbidden(format!("{name} cannot go beyond this server's {most}")))
        }
        _ => Ok(asked),
    }
}

/// A tree that has been started.
#[derive(Serialize, JsonSchema)]
pub(super) struct Created {
    id: TreeId,
}

impl IntoResponse for Created {
    fn into_response(self) -> Response {
        let place = [(header::LOCATION, format!("/v1/trees/{}", self.id))];
        (StatusCode::CREATED, place, Json(self)).into_response()
    }
}

pub(super) async fn start_tree(
    api: Api,
    Key(key): Key,
    Body(new): Body<NewTree>,
) -> Result<Created> {
    if let Err(full) = api.has_room() {
        // A retry starts nothing, so it needs no room.
        let Some(key) = &key else { return Err(full) };
        api.runtime.tree_by_key(key).await?.ok_or(full)?;
    }
    let server = api.0.clone();
    let (workflow, request) = tokio::task::spawn_blocking(move || new.read(&server, key)).await??;
    let id = match workflow {
        Some(workflow) => api.runtime.start_workflow(workflow, request).await?,
        None => api.runtime.start(request).await?,
    };
    Ok(Created { id })
}

impl NewTree {
    /// Checks the request. This blocks: it compiles scripts, parses rows and resolves links.
    fn read(self, server: &Server, key: Option<String>) -> Result<(Option<Workflow>, TreeRequest)> {
        if let Some(provider) = &self.provider {
            bounds::may_use(&server.runtime, provider)?;
        }
        if self.ralph.as_ref().is_some_and(|ralph| ralph.check.is_some())
            || self.map.as_ref().is_some_and(|map| map.check.is_some())
        {
            bounds::may_check(&server.runtime)?;
        }
        let request = TreeRequest {
            fingerprint: key.is_some().then(|| Digest::of(json!(self).to_string())),
            key,
            settings: Some(self.settings(server)?),
            workspace: Some(inside(&server.workspace, &self.workspace.unwrap_or_default())?),
            label: self.label,
            tools: self.tools.map(ToolFilter::only),
            output_schema: self.schema,
            ..TreeRequest::default()
        };
        let workflow = match (self.task, self.workflow, self.ralph, self.map) {
            (Some(task), None, None, None) if task.trim().is_empty() => {
                return Err(Refusal::invalid("the task is blank"));
            }
            (Some(_), None, None, None) if self.provider.is_some() => {
                return Err(Refusal::invalid("provider is for a workflow, ralph or map"));
            }
            (Some(task), None, None, None) => return Ok((None, TreeRequest { task, ..request })),
            (None, Some(NewWorkflow { script, args }), None, None) => {
                args.into_iter().fold(Workflow::script(&script)?, Workflow::args)
            }
            (None, None, Some(new), None) => {
                let mut ralph = Ralph::new(&new.objective)?;
                ralph.max_rounds = new.max_rounds.map_or(Ralph::ROUNDS, Into::into);
                (ralph.check, ralph.commit) = (new.check, new.commit);
                ralph.into()
            }
            (None, None, None, Some(new)) => {
                let rows = Value::Array(new.rows).to_string();
                let mut map = Map::from_text(&rows, "json", &new.prompt)?;
                (map.schema, map.check) = (new.schema, new.check);
                (map.isolated, map.timeout_s) = (new.isolated, new.timeout_s);
                map.into()
            }
            _ => return Err(Refusal::invalid("give exactly one of task, workflow, ralph and map")),
        };
        Ok((Some(self.provider.into_iter().fold(workflow, Workflow::subagent_provider)), request))
    }

    fn settings(&self, server: &Server) -> Result<Settings> {
        let mut settings = server.runtime.settings().clone();
        self.limits.apply(server, &mut settings)?;
        // Naming the default mode must not count as the user's consent to write their config.
        let ours = settings.sandbox.mode.unwrap_or_default();
        if let Some(mode) = within("sandbox", self.sandbox, Some(ours))?.filter(|mode| *mode < ours)
        {
            settings.sandbox.mode = Some(mode);
        }
        if let Some(model) = self.model.as_ref().filter(|_| self.model != settings.model.default) {
            if !settings.models.contains_key(model) {
                let message = format!("`{model}` is not among this server's `models` settings");
                return Err(Refusal::forbidden(message));
            }
            settings.model.default = Some(model.clone());
        }
        Ok(settings)
    }
}

/// The real path of `folder`. Whether something outside `workspace` exists is not given away.
fn inside(workspace: &Path, folder: &Path) -> Result<PathBuf> {
    let climbs = folder.components().any(|part| part == Component::ParentDir);
    let real = workspace.join(folder).canonicalize().ok();
    real.filter(|real| !climbs && real.starts_with(workspace)).ok_or_else(|| {
        Refusal::forbidden(format!("{} is no folder in this server's workspace", folder.display()))
    })
}
