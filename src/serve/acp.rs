//! `rookery acp`: an agent for editors, by the Agent Client Protocol. A session is a tree.

mod prompt;
mod updates;

use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, Implementation, InitializeRequest, InitializeResponse,
    LoadSessionRequest, LoadSessionResponse, McpCapabilities, McpServer, NewSessionRequest,
    NewSessionResponse, PromptCapabilities, PromptRequest, PromptResponse, SessionId,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, Lines, Result, on_receive_notification, on_receive_request,
};
use futures::{StreamExt, TryStreamExt, sink};
use parking_lot::Mutex;
use rookery::log::LogQuery;
use rookery::settings::McpServerSettings;
use rookery::{AgentKind, Builder, CancellationToken, Runtime, Settings, TreeId};

use self::updates::Updates;
use super::stdio;

type Editor = ConnectionTo<Client>;

/// A conversation. A new one has no tree until its first prompt, since editors open many that
/// are never used; its id then becomes the tree's key.
#[derive(Clone)]
struct Session {
    id: SessionId,
    runtime: Runtime,
    workspace: PathBuf,
    tree: Option<TreeId>,
    /// Cancels the prompt in progress, which holds it until it is answered.
    prompt: Weak<CancellationToken>,
}

struct Server<'a> {
    settings: &'a Settings,
    builder: &'a (dyn Fn(Settings) -> Builder + Sync),
    workspace: Option<&'a Path>,
    /// One for each set of MCP servers that the editor has named, as a runtime holds their secrets.
    runtimes: Mutex<Vec<Runtime>>,
    sessions: Mutex<HashMap<SessionId, Session>>,
}

/// Serves until standard input ends. With a `workspace`, the editor's `cwd` is not used.
pub(crate) async fn serve(
    settings: &Settings,
    builder: &(dyn Fn(Settings) -> Builder + Sync),
    workspace: Option<&Path>,
) -> io::Result<()> {
    let (runtimes, sessions) = Default::default();
    let server = &Server { settings, builder, workspace, runtimes, sessions };
    // The connection would wrap an input error past recognition, so it sees only the end.
    let fault = Arc::new(Mutex::new(None));
    let input = stdio::messages().scan(fault.clone(), |fault, message| {
        std::future::ready(message.map_err(|error| *fault.lock() = Some(error)).ok().map(Ok))
    });
    let served = Agent
        .v1()
        .on_receive_request(
            async |_: InitializeRequest, reply, _| reply.respond(introduction()),
            on_receive_request!(),
        )
        .on_receive_request(
            async |new: NewSessionRequest, reply, _| {
                reply.respond_with_result(server.create(new).await)
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |load: LoadSessionRequest, reply, editor| {
                reply.respond_with_result(server.load(load, editor).await)
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |prompt: PromptRequest, reply, editor| server.prompt(prompt, reply, editor),
            on_receive_request!(),
        )
        .on_receive_notification(
            async |cancel: CancelNotification, _| {
                let sessions = server.sessions.lock();
                let prompt = sessions.get(&cancel.session_id).and_then(|it| it.prompt.upgrade());
                prompt.inspect(|prompt| prompt.cancel());
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_to(Lines::new(sink::unfold((), |(), line| stdio::write(line)), input))
        .await;
    let runtimes = std::mem::take(&mut *server.runtimes.lock());
    for runtime in runtimes {
        runtime.shutdown(Duration::ZERO).await;
    }
    fault.lock().take().map_or_else(|| served.map_err(io::Error::other), Err)
}

fn introduction() -> InitializeResponse {
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().embedded_context(true))
        .mcp_capabilities(McpCapabilities::new().http(true));
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(Implementation::new("rookery", env!("CARGO_PKG_VERSION")))
}

fn invalid(cause: impl Display) -> Error {
    Error::new(ErrorCode::INVALID_PARAMS, cause.to_string())
}

fn unknown(id: &SessionId) -> Error {
    Error::new(ErrorCode::RESOURCE_NOT_FOUND, format!("there is no session `{:.100}`", id.0))
}

fn failed(cause: impl Display) -> Error {
    Error::new(ErrorCode::INTERNAL_ERROR, cause.to_string())
}

impl Server<'_> {
    async fn create(&self, new: NewSessionRequest) -> Result<NewSessionResponse> {
        (self.builder)(self.settings.clone()).check_model().map_err(failed)?;
        let id = SessionId::new(format!("acp-{:032x}", fastrand::u128(..)));
        let session = self.session(id.clone(), &new.cwd, new.mcp_servers).await?;
        self.sessions.lock().insert(id.clone(), session);
        Ok(NewSessionResponse::new(id))
    }

    /// Takes up a stored session, or any agent's tree by its id, and replays what its root did.
    async fn load(&self, load: LoadSessionRequest, editor: Editor) -> Result<LoadSessionResponse> {
        let mut session = self.session(load.session_id, &load.cwd, load.mcp_servers).await?;
        let Session { id, runtime, workspace, .. } = &session;
        let tree = match id.0.parse::<rookery::AgentId>() {
            Ok(agent) => runtime.tree(agent.tree()).await.map(Some),
            Err(_) => runtime.tree_by_key(&id.0).await,
        };
        let tree = (tree.map_err(failed)?.filter(|tree| tree.kind == AgentKind::Agent))
            .ok_or_else(|| unknown(id))?;
        if tree.workspace != *workspace {
            return Err(invalid(format!("that session works in {}", tree.workspace.display())));
        }
        let mut settings = runtime.tree_settings(tree.id).await.map_err(failed)?;
        if settings.mcp != runtime.settings().mcp {
            settings.mcp.clone_from(&runtime.settings().mcp);
            runtime.configure(tree.id, settings).await.map_err(failed)?;
        }
        let mut updates = Updates::new(editor, &session);
        let mut history = runtime.entries(LogQuery::agent(tree.id.root()));
        while let Some(logged) = history.try_next().await.map_err(failed)? {
            updates.replay(&logged)?;
        }
        session.tree = Some(tree.id);
        self.sessions.lock().entry(session.id.clone()).or_insert(session);
        Ok(LoadSessionResponse::new())
    }

    /// Runs outside the dispatch loop, which must go on to deliver a cancel or a permission.
    fn prompt(
        &self,
        request: PromptRequest,
        reply: Responder<PromptResponse>,
        editor: Editor,
    ) -> Result<()> {
        let cancel = Arc::new(CancellationToken::new());
        let session = match self.sessions.lock().get_mut(&request.session_id) {
            None => return reply.respond_with_error(unknown(&request.session_id)),
            Some(session) if session.prompt.strong_count() > 0 => {
                return reply
                    .respond_with_error(invalid("a prompt is in progress; cancel it first"));
            }
            Some(session) => {
                session.prompt = Arc::downgrade(&cancel);
                session.clone()
            }
        };
        editor.clone().spawn(async move {
            reply.respond_with_result(prompt::run(&session, &request.prompt, editor, &cancel).await)
        })
    }

    async fn session(&self, id: SessionId, cwd: &Path, servers: Vec<McpServer>) -> Result<Session> {
        let folder = self.workspace.unwrap_or(cwd);
        let workspace = stdio::workspace(folder).await.map_err(invalid)?;
        let mut settings = self.settings.clone();
        for (name, server) in servers.into_iter().map(mcp_server).collect::<Result<Vec<_>>>()? {
            settings.mcp.entry(name).or_insert(server);
        }
        let known = self.runtimes.lock().iter().find(|it| *it.settings() == settings).cloned();
        let runtime = match known {
            Some(runtime) => runtime,
            None => {
                let runtime = (self.builder)(settings).build().await.map_err(failed)?;
                self.runtimes.lock().push(runtime.clone());
                runtime
            }
        };
        Ok(Session { id, runtime, workspace, tree: None, prompt: Weak::new() })
    }
}

fn mcp_server(server: McpServer) -> Result<(String, McpServerSettings)> {
    let mut settings = McpServerSettings::default();
    let name = match server {
        McpServer::Stdio(server) => {
            settings.command = Some(server.command.to_string_lossy().into());
            (settings.args, settings.cwd) = (server.args, Some(".".into()));
            settings.env.0.extend(server.env.into_iter().map(|it| (it.name, it.value)));
            server.name
        }
        McpServer::Http(server) => {
            settings.url = Some(server.url);
            settings.headers.0.extend(server.headers.into_iter().map(|it| (it.name, it.value)));
            server.name
        }
        _ => return Err(invalid("an MCP server must use stdio or streamable HTTP")),
    };
    Ok((name, settings))
}
