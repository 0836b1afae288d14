use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use super::{Act, ChildRequest, Scope, Workspace};
use crate::types::{Activity, Entry, Error, ErrorKind, Outcome, Pause, ToolFilter, Usage};

/// The most declined requests that one outcome lists.
const MAX_DECLINED: usize = 50;

/// A named way to run children. It may be asked for many at once.
#[async_trait]
pub trait Provider: Send + Sync + 'static {
    /// Its name and what it can do. Asked once, when it is registered.
    fn info(&self) -> ProviderInfo;

    /// Says how a child is to run. The request's capabilities have been checked. Nothing of the
    /// child exists yet, and an error leaves no trace.
    async fn prepare(&self, _request: &StartRequest) -> Result<Plan, StartError> {
        Ok(Plan::External)
    }

    /// Opens a session for a [`Plan::External`] child: before publication for a one-shot child,
    /// and for each turn of a continuable one. Dropping the future must release what it made.
    async fn open(&self, _request: &StartRequest) -> Result<Box<dyn Session>, StartError> {
        Err(StartError::Failed("this provider opens no sessions".into()))
    }
}

/// What a [`Provider`] says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ProviderInfo {
    /// Its name in the registry.
    pub name: String,
    /// The options that it honours. A request for any other is refused.
    pub capabilities: Capabilities,
    /// Whether its children start with their parent's history. That is all they inherit by it.
    pub inherits_parent_context: bool,
    /// Whether its children can take follow-up messages.
    pub continuable: bool,
    /// Whether its children run on Rookery's own model loop, and so on its model endpoints.
    pub in_process: bool,
    /// The model of children that name none.
    pub default_model: Option<String>,
    /// The most sessions that may be open at once; others wait their turn.
    pub max_sessions: Option<usize>,
}

impl ProviderInfo {
    /// Refuses a request for what this provider lacks.
    pub(crate) fn supports(&self, request: &ChildRequest, continuable: bool) -> Result<(), Error> {
        let can = self.capabilities;
        let needs = [
            (request.model.is_some() && !can.agent_options, "a choice of model (agentOptions)"),
            (request.output_schema.is_some() && !can.output_schema, "an outputSchema"),
            (request.max_depth.is_some() && !can.depth_limit, "a depthLimit"),
            (request.tools.is_some() && !can.tool_filter, "a toolFilter"),
            (request.persona.is_some() && !can.persona, "a persona"),
            (continuable && !self.continuable, "continuable children"),
        ];
        let lacking = needs.into_iter().find(|(lacking, _)| *lacking);
        lacking.map_or(Ok(()), |(_, what)| Err(unsupported(&self.name, what)))
    }
}

/// The refusal of a request for `what`.
pub(crate) fn unsupported(provider: &str, what: &str) -> Error {
    let kind = ErrorKind::UnsupportedCapability;
    Error::new(kind, format!("{kind}: provider `{provider}` does not support {what}"))
}

/// The options that a provider honours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    /// A choice of model.
    pub agent_options: bool,
    /// An answer that fits a JSON Schema.
    pub output_schema: bool,
    /// A cap on the depth of delegation.
    pub depth_limit: bool,
    /// A choice of tools.
    pub tool_filter: bool,
    /// A persona.
    pub persona: bool,
}

impl Capabilities {
    /// Every option.
    pub const ALL: Self = Self {
        agent_options: true,
        output_schema: true,
        depth_limit: true,
        tool_filter: true,
        persona: true,
    };
}

/// How a child runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// In this process, with an empty history.
    Fresh,
    /// In this process, after its parent's completed turns.
    Forked,
    /// In a [`Session`].
    External,
}

/// The child that a provider is asked to start.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StartRequest {
    /// Its short description.
    pub label: String,
    /// Where it works, and its sandbox.
    pub workspace: Workspace,
    /// Its model.
    pub model: Option<String>,
    /// Who it is told it is.
    pub persona: Option<String>,
    /// The workspace's `AGENTS.md`, or nothing.
    pub instructions: String,
    /// Its tools, by Rookery's names.
    pub tools: ToolFilter,
    /// The JSON Schema of its answer. The runtime validates what comes back.
    pub output_schema: Option<Value>,
    /// Whether the conversation must outlast this session.
    pub continuable: bool,
    /// What an earlier session gave to [`SessionContext::keep_conversation`].
    pub conversation: Option<String>,
}

/// Why a provider could not start a child.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartError {
    /// The request, or the provider's settings, ask for what cannot be done.
    #[error(transparent)]
    Refused(#[from] Error),
    /// This child cannot start.
    #[error("{0}")]
    Failed(String),
    /// No child can, as when a login has expired. The tree pauses.
    #[error("{}", .0.message)]
    Paused(Pause),
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Refused(error) => error,
            error => Self::new(ErrorKind::StartFailed, error),
        }
    }
}

/// A live conversation with an external agent.
#[async_trait]
pub trait Session: Send {
    /// Runs one turn. A child's failure is an [`Outcome`]; `Err` pauses the tree, and the turn
    /// is run again when it resumes. Once [`SessionContext::cancelled`] resolves, return soon
    /// with what there is; after a few seconds the future is dropped.
    async fn turn(&mut self, prompt: &str, cx: SessionContext<'_>) -> Result<Outcome, Pause>;

    /// Ends the session in good order. It may instead just be dropped.
    async fn close(self: Box<Self>) {}
}

/// How a [`Session`] reports while its turn runs.
#[derive(Clone, Copy)]
pub struct SessionContext<'a> {
    pub(crate) scope: &'a Scope,
    pub(crate) declined: &'a Mutex<Vec<String>>,
}

impl SessionContext<'_> {
    /// Resolves when the turn should stop.
    pub async fn cancelled(&self) {
        self.scope.cancel.cancelled().await;
    }

    /// Passes on the next piece of the agent's text.
    pub fn delta(&self, text: &str) {
        self.scope.delta(text);
    }

    /// Says what the agent is doing, such as a tool's name.
    pub fn activity(&self, activity: &str) {
        self.scope.progress(Activity::other(activity));
    }

    /// Charges the tree's budget.
    pub fn spent(&self, usage: Usage) {
        self.scope.charge(usage);
    }

    /// The pause to end the turn with, if the tree's budget is spent.
    pub fn within_budget(&self) -> Result<(), Pause> {
        self.scope.context().admit()
    }

    /// Lists a request that was refused in the turn's [`Outcome::declined`].
    pub fn declined(&self, request: String) {
        let mut declined = self.declined.lock();
        if declined.len() < MAX_DECLINED && !declined.contains(&request) {
            declined.push(request);
        }
    }

    /// Stores the next piece of output, for `job_output` and `rookery log`.
    pub async fn output(&self, text: String) {
        // A failed commit closes the tree, which drops this turn.
        self.scope.submit(vec![Entry::Output { text }], Act::Record).await.ok();
    }

    /// Stores the product's own id for this conversation, to open the next session with.
    pub async fn keep_conversation(&self, id: String) {
        self.scope.act(Act::Conversation(id)).await.ok();
    }
}
