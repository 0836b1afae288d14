//! Delegation tools. Each is configuration: a name, a provider and a mode.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::bail;
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model;
use crate::ports::{
    AnyTool, CallContext, ChildRequest, Definition, ProviderInfo, Terms, Tool, ToolOutput,
    ToolSpec, TreeContext,
};
use crate::provider::{FORK, SPAWN, canonical};
use crate::settings::{Delegation, DelegationMode};
use crate::types::text::{headline, window_bytes};
use crate::types::{Error, Link, Result, ToolFilter};

const FRESH: &str = "Start a child agent on a task. It sees nothing of this conversation, so put \
all that it needs in the prompt.";
const FORKED: &str = "Start a child agent that knows this conversation up to your last completed \
turn, and nothing of the current one.";
const IN_BACKGROUND: &str = "It runs in the background and takes follow-ups; you get its id now \
and its answer when it ends. With run_in_background false the call waits for the answer.";
const IN_FOREGROUND: &str = "The call waits and returns its answer.";

/// The two default tools, and those that the settings add or rebind. A tool exists only
/// while its provider does.
pub(super) fn tools(tree: &TreeContext, providers: &[ProviderInfo]) -> Result<Vec<AnyTool>> {
    let mut configured: BTreeMap<_, _> =
        ["subagent", "subagent_fork"].map(|name| (name.to_owned(), Delegation::default())).into();
    configured.extend(tree.settings.delegation.clone());
    let tool = |(name, config): (String, Delegation)| {
        let default = if name == "subagent_fork" { FORK } else { SPAWN };
        let wanted = canonical(config.provider.as_deref().unwrap_or(default));
        let provider = providers.iter().find(|provider| provider.name == wanted)?;
        Some(Delegate::new(name, config, tree, provider).map(Into::into))
    };
    configured.into_iter().filter_map(tool).collect()
}

struct Delegate {
    spec: ToolSpec,
    provider: String,
    continuable: bool,
    config: Delegation,
    /// The models that a caller may choose among.
    models: Vec<String>,
}

#[derive(Deserialize)]
struct Args {
    description: Option<String>,
    prompt: String,
    run_in_background: Option<bool>,
    agent: Option<String>,
    model: Option<String>,
    tools: Option<Vec<String>>,
    cwd: Option<PathBuf>,
    isolation: Option<Isolation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Isolation {
    Worktree,
}

impl Delegate {
    fn new(
        name: String,
        config: Delegation,
        tree: &TreeContext,
        provider: &ProviderInfo,
    ) -> Result<Self> {
        // A fork is one-shot by default: `report` would change the prefix that it shares.
        let by_default = provider.continuable && !provider.inherits_parent_context;
        let continuable =
            config.mode.map_or(by_default, |mode| mode == DelegationMode::Continuable);
        let (persona, model, tools) =
            (config.persona.clone(), config.model.clone(), config.tools.clone());
        let fixed = ChildRequest { persona, model, tools, ..ChildRequest::default() };
        provider
            .supports(&fixed, continuable)
            .map_err(|error| Error::new(error.kind, format!("delegation.{name}: {error}")))?;

        let configured = tree.settings.models.iter().filter(|_| provider.in_process);
        let models: Vec<_> = configured
            .flat_map(|(name, model)| [Some(name), model.alias.as_ref()])
            .flatten()
            .cloned()
            .collect();
        let what = if provider.inherits_parent_context { FORKED } else { FRESH };
        let how = if continuable { IN_BACKGROUND } else { IN_FOREGROUND };
        let mut description = format!("{what} {how}");
        if !provider.in_process {
            description += &format!(" The child is run by {}.", provider.name);
        }
        let spec = ToolSpec::with_schema(name, description, parameters(provider, tree, &models));
        let provider = provider.name.clone();
        Ok(Self { spec: spec.transactional(true), provider, continuable, config, models })
    }
}

/// Offers only what the provider can honour and the user has configured.
fn parameters(provider: &ProviderInfo, tree: &TreeContext, models: &[String]) -> Value {
    let mut properties = json!({
        "description": { "type": "string", "description": "A label of a few words" },
        "prompt": { "type": "string" },
        "run_in_background": { "type": "boolean" },
    });
    if !provider.inherits_parent_context {
        properties["cwd"] = json!({ "type": "string" });
        properties["isolation"] = json!({
            "type": "string", "enum": ["worktree"],
            "description": "Its own git worktree; you get its changes as a branch",
        });
        if provider.capabilities.tool_filter {
            properties["tools"] = json!({
                "type": "array", "items": { "type": "string" }, "description": "Only these tools",
            });
        }
        if !models.is_empty() {
            properties["model"] = json!({ "type": "string", "enum": models });
        }
        if provider.capabilities.persona && !tree.definitions.is_empty() {
            let names: Vec<_> = tree.definitions.iter().map(|agent| &agent.name).collect();
            // The user may have many, and every request pays for them.
            let room = window_bytes(model::window(&tree.settings, None)) / 16 / names.len();
            let line = |it: &Definition| {
                format!("\n{}: {}", it.name, headline(&it.description, room.min(240)))
            };
            let lines: String = tree.definitions.iter().filter(|_| room >= 40).map(line).collect();
            properties["agent"] = json!({
                "type": "string", "enum": names, "description": format!("A specialist{lines}"),
            });
        }
    }
    json!({ "type": "object", "properties": properties, "required": ["description", "prompt"] })
}

#[async_trait]
impl Tool for Delegate {
    type Args = Args;

    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, args: Args, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let (model, default) = (given(args.model), &cx.scope.context().settings.model.default);
        if let Some(name) =
            model.as_ref().filter(|name| !self.models.contains(name) && model != *default)
        {
            bail!(
                "`{name}` is not a configured model. Leave `model` out, or use one of {:?}.",
                self.models
            );
        }
        let tools = match (args.tools.map(ToolFilter::only), &self.config.tools) {
            (Some(asked), Some(fixed)) => Some(asked.and(fixed)),
            (asked, fixed) => asked.or_else(|| fixed.clone()),
        };
        let request = ChildRequest {
            label: given(args.description),
            provider: Some(self.provider.clone()),
            definition: given(args.agent),
            model: model.or_else(|| self.config.model.clone()),
            persona: self.config.persona.clone(),
            tools,
            cwd: args.cwd,
            isolated: args.isolation.is_some(),
            ..ChildRequest::new(args.prompt)
        };
        let in_background = args.run_in_background.unwrap_or(self.continuable);
        let link = if in_background { Link::Notice } else { Link::Call(cx.call) };
        let continuable = self.continuable && in_background;
        let terms = Terms { call: Some(cx.call), link, continuable, counted: true };
        Ok(cx.scope.tree.delegate(cx.scope, request, terms).await?.into())
    }
}
