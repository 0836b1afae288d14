use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use async_trait::async_trait;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Act, ProviderInfo, Receipt, Scope, TreeContext, Workspace};
use crate::types::{AgentId, CallId, Digest, Seen, ToolSchema};

/// Something that agents can call.
///
/// A call is cancelled by dropping its future. An error or a panic fails that call alone, and
/// the model reads the error's text, so say there what to do next.
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// Its arguments. Doc comments on the fields become their descriptions.
    type Args: DeserializeOwned + Send;

    /// Its name, description, schema and effect.
    fn spec(&self) -> ToolSpec;

    /// Runs one call.
    async fn call(&self, args: Self::Args, cx: CallContext<'_>) -> anyhow::Result<ToolOutput>;

    /// Frees whatever the tool keeps for `agent`, which has ended.
    fn release(&self, _agent: AgentId) {}
}

/// What running a tool does to the world, and so what happens to a call that a crash cut off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effect {
    /// Nothing. It runs again, and runs together with its like.
    ReadOnly,
    /// Something that is safe to repeat with the same [`CallContext::key`]. It runs again.
    Idempotent,
    /// Anything. It never runs again; the model is told that its outcome is unknown.
    #[default]
    Effectful,
}

/// A tool's description.
#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub(crate) schema: ToolSchema,
    pub(crate) effect: Effect,
    /// Whether neighbouring calls of such tools may run together.
    pub(crate) concurrent: bool,
}

impl ToolSpec {
    /// An effectful tool whose schema is derived from `Args`.
    pub fn new<Args: JsonSchema>(name: impl Into<String>, description: impl Into<String>) -> Self {
        let settings = SchemaSettings::draft07()
            .with(|settings| (settings.meta_schema, settings.inline_subschemas) = (None, true))
            .with_transform(RecursiveTransform(trim_schema));
        let mut schema = settings.into_generator().into_root_schema_for::<Args>();
        schema.remove("description");
        schema.ensure_object().entry("properties").or_insert_with(|| json!({}));
        Self::with_schema(name, description, schema.to_value())
    }

    /// An effectful tool with a JSON Schema of its own.
    pub fn with_schema(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: Value,
    ) -> Self {
        let schema = ToolSchema { name: name.into(), description: description.into(), parameters };
        Self { schema, effect: Effect::default(), concurrent: false }
    }

    /// Declares its effect.
    pub fn effect(self, effect: Effect) -> Self {
        Self { effect, concurrent: effect == Effect::ReadOnly, ..self }
    }

    /// Makes its calls wait for those before them, and hold up those after.
    pub(crate) fn exclusive(self) -> Self {
        Self { concurrent: false, ..self }
    }

    /// A tool whose only effect is an act on its tree, which commits with the call's result.
    pub(crate) fn transactional(self, concurrent: bool) -> Self {
        Self { effect: Effect::Idempotent, concurrent, ..self }
    }
}

/// Drops what a derived schema says at length and no model needs. Every request pays for it.
fn trim_schema(schema: &mut schemars::Schema) {
    for key in ["title", "format", "default"] {
        schema.remove(key);
    }
    if schema.get("minimum") == Some(&json!(0)) {
        schema.remove("minimum");
    }
    for key in ["type", "enum"] {
        if let Some(Value::Array(options)) = schema.get_mut(key) {
            options.retain(|option| !option.is_null() && option != "null");
        }
    }
    if let Some([only]) = schema.get("type").and_then(Value::as_array).map(Vec::as_slice) {
        schema.insert("type".into(), only.clone());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

/// What a call came to. Make one from a string.
#[derive(Debug)]
pub struct ToolOutput(pub(crate) Output);

#[derive(Debug)]
pub(crate) enum Output {
    /// Text to log, and the file whose content the agent now knows.
    Text(String, Option<Seen>),
    /// The supervisor logged this result together with the call's act.
    Logged(String),
    /// The supervisor will log the result when a child ends.
    Deferred,
}

impl ToolOutput {
    pub(crate) fn with_seen(text: String, seen: Seen) -> Self {
        Self(Output::Text(text, Some(seen)))
    }
}

impl From<String> for ToolOutput {
    fn from(text: String) -> Self {
        Self(Output::Text(text, None))
    }
}

impl From<&str> for ToolOutput {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Receipt> for ToolOutput {
    fn from(receipt: Receipt) -> Self {
        Self(receipt.result.map_or(Output::Deferred, Output::Logged))
    }
}

/// Who calls a tool, and where.
#[derive(Clone, Copy)]
pub struct CallContext<'a> {
    pub(crate) scope: &'a Scope,
    pub(crate) call: CallId,
    /// The content of each file as this agent last read or wrote it.
    pub(crate) seen: &'a HashMap<PathBuf, Digest>,
    /// The bytes that one result may take in this agent's window. A longer result is cut to
    /// head and tail and saved whole for `read`, so only tools that page need look.
    pub(crate) output_cap: usize,
}

impl CallContext<'_> {
    /// The calling agent.
    pub fn agent(&self) -> AgentId {
        self.scope.seat.agent
    }

    /// Names this call, the same before and after a restart. Use it as an idempotency key.
    pub fn key(&self) -> String {
        format!("{}-{}", self.agent(), self.call)
    }

    /// Where the agent works.
    pub fn workspace(&self) -> &Workspace {
        &self.scope.workspace
    }

    /// Commits `act`, which carries this call, and gives the result that was logged with it.
    pub(crate) async fn act(&self, act: Act) -> anyhow::Result<ToolOutput> {
        Ok(self.scope.act(act).await?.into())
    }
}

/// Any [`Tool`], with its argument type erased.
#[derive(Clone)]
pub struct AnyTool {
    pub(crate) spec: Arc<ToolSpec>,
    tool: Arc<dyn Erased>,
}

impl AnyTool {
    pub(crate) fn name(&self) -> &str {
        &self.spec.schema.name
    }

    pub(crate) async fn call(
        &self,
        arguments: &str,
        cx: CallContext<'_>,
    ) -> anyhow::Result<ToolOutput> {
        self.tool.start(arguments, cx)?.await
    }

    pub(crate) fn release(&self, agent: AgentId) {
        self.tool.free(agent);
    }
}

impl<T: Tool> From<T> for AnyTool {
    fn from(tool: T) -> Self {
        Self { spec: Arc::new(tool.spec()), tool: Arc::new(tool) }
    }
}

type Running<'a> = BoxFuture<'a, anyhow::Result<ToolOutput>>;

trait Erased: Send + Sync {
    fn start<'a>(&'a self, arguments: &str, cx: CallContext<'a>) -> anyhow::Result<Running<'a>>;
    fn free(&self, agent: AgentId);
}

impl<T: Tool> Erased for T {
    fn start<'a>(&'a self, arguments: &str, cx: CallContext<'a>) -> anyhow::Result<Running<'a>> {
        let args = serde_json::from_str(arguments)
            .or_else(|_| leniently(arguments))
            .map_err(|error| anyhow!("Invalid arguments: {error}. Correct them and call again."))?;
        Ok(self.call(args, cx))
    }

    fn free(&self, agent: AgentId) {
        self.release(agent);
    }
}

/// Reads arguments in which an integer may be written `5.0`, as JSON Schema allows and Gemini
/// does. An error names the field.
fn leniently<Args: DeserializeOwned>(arguments: &str) -> anyhow::Result<Args> {
    let mut fields: Map<String, Value> = serde_json::from_str(arguments)?;
    for value in fields.values_mut() {
        if let Some(whole) = value
            .as_f64()
            .and_then(|number| number.to_string().parse::<i64>().ok())
            .filter(|_| value.is_f64())
        {
            *value = whole.into();
        }
    }
    Ok(serde_path_to_error::deserialize(Value::Object(fields))?)
}

/// Tools that depend on a tree's settings. They are made when the tree is opened, and dropped
/// when it is closed.
#[async_trait]
pub(crate) trait Toolset: Send + Sync + 'static {
    async fn tools(
        &self,
        tree: &TreeContext,
        providers: &[ProviderInfo],
    ) -> crate::types::Result<Vec<AnyTool>>;
}
