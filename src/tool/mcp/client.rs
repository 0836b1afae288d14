//! The connection to one MCP server: made when it is needed, and again after it breaks.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientConfig, ClientRequest, Implementation, JsonObject,
    PingRequest, Tool,
};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError, ServiceExt};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::ports::TreeContext;
use crate::process::{Keys, Launch, Piped, Server};
use crate::settings::McpServerSettings;
use crate::types::{Error, Result};

const DEFAULT_TIMEOUT_S: f64 = 300.0;
const START_TIMEOUT: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a failed start answers for the server, so that a swarm does not try it once each.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Client {
    pub(super) name: String,
    settings: McpServerSettings,
    cwd: PathBuf,
    transport: Transport,
    timeout: Duration,
    keys: Keys,
    state: Mutex<State>,
}

enum Transport {
    Stdio(Box<Launch>),
    Http(Box<StreamableHttpClientTransportConfig>),
}

enum State {
    Down,
    Up(Arc<Connection>),
    Failed(Instant, String),
}

struct Connection {
    service: RunningService<RoleClient, ClientConfig>,
    tools: Vec<Tool>,
    process: Mutex<Option<Server>>,
}

impl Client {
    /// Checks the settings, and starts nothing.
    pub(super) fn new(name: &str, server: &McpServerSettings, tree: &TreeContext) -> Result<Self> {
        let invalid = |problem: &str| Error::invalid(format!("mcp.{name}{problem}"));
        // Launchers such as `npx` run code from their folder, and agents can write the workspace.
        let home = || tree.settings.environment.get("HOME").unwrap_or("/").into();
        let cwd = server.cwd.as_ref().map_or_else(home, |cwd| tree.workspace.join(cwd));
        let transport = match (&server.command, &server.url) {
            (Some(command), None) => {
                let launch = Launch::unconfined(&tree.settings, command).cwd(&cwd);
                Transport::Stdio(launch.args(&server.args).envs(&server.env.0).into())
            }
            (None, Some(url)) => {
                let headers = (server.headers.0.iter())
                    .map(|(name, value)| name.parse().ok().zip(value.parse().ok()))
                    .collect::<Option<_>>()
                    .ok_or_else(|| invalid(".headers has a name or value that HTTP forbids"))?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                Transport::Http(config.custom_headers(headers).into())
            }
            _ => return Err(invalid(" needs either `command` or `url`")),
        };
        let timeout = Duration::try_from_secs_f64(server.timeout_s.unwrap_or(DEFAULT_TIMEOUT_S));
        let timeout = timeout.ok().filter(|timeout| !timeout.is_zero());
        let timeout = timeout.ok_or_else(|| invalid(".timeout_s must be above 0"))?;
        let (name, settings, state) = (name.into(), server.clone(), State::Down.into());
        Ok(Self { name, settings, cwd, transport, timeout, keys: Keys::of(&tree.settings), state })
    }

    pub(super) fn is_for_same_server(&self, other: &Self) -> bool {
        (&self.name, &self.settings, &self.cwd) == (&other.name, &other.settings, &other.cwd)
    }

    pub(super) async fn tools(&self) -> anyhow::Result<Vec<Tool>> {
        Ok(self.connection().await?.tools.clone())
    }

    /// Calls `tool` once. Dropping the future tells the server to stop.
    pub(super) async fn call(
        &self,
        tool: &str,
        args: JsonObject,
    ) -> anyhow::Result<CallToolResult> {
        let (name, connection) = (&self.name, self.connection().await?);
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(args);
        let mut cause = match timeout(self.timeout, connection.service.call_tool(request)).await {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(ServiceError::McpError(error))) => {
                bail!("The MCP server {name} refused the call: {}", error.message)
            }
            Ok(Err(error)) => format!("failed: {}", self.redacted(error)),
            Err(_) => {
                format!("gave no answer in {} s (mcp.{name}.timeout_s)", self.timeout.as_secs_f64())
            }
        };
        // One slow call must not cost the other agents theirs, so a server that answers stays.
        if !connection.answers(PING_TIMEOUT.min(self.timeout)).await {
            cause += &connection.close().await;
            cause += ". The next call starts it again";
        }
        bail!("The MCP server {name} {cause}. This call may or may not have taken effect.")
    }

    async fn connection(&self) -> anyhow::Result<Arc<Connection>> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Up(connection) if connection.is_open() => return Ok(connection.clone()),
            State::Failed(at, why) if at.elapsed() < RETRY_AFTER => bail!(why.clone()),
            _ => *state = State::Down,
        }
        let connection = self.connect().await.map(Arc::new).map_err(|error| {
            let why =
                format!("The MCP server {} cannot start: {}", self.name, self.redacted(error));
            *state = State::Failed(Instant::now(), why.clone());
            anyhow!(why)
        })?;
        *state = State::Up(connection.clone());
        Ok(connection)
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let us = Implementation::new("rookery", env!("CARGO_PKG_VERSION"));
        let (us, mut process) = (ClientConfig::new(Default::default(), us), None);
        let greeting = async {
            let service = match &self.transport {
                Transport::Stdio(launch) => {
                    let Piped { stdin, stdout, server } = launch.clone().piped().await?;
                    process = Some(server);
                    us.serve((stdout, stdin)).await?
                }
                Transport::Http(config) => {
                    us.serve(StreamableHttpClientTransport::from_config(*config.clone())).await?
                }
            };
            anyhow::Ok((service.list_all_tools().await?, service))
        };
        let limit = START_TIMEOUT.min(self.timeout);
        let greeted = timeout(limit, greeting).await.ok();
        match greeted.with_context(|| format!("no answer in {} s", limit.as_secs_f64())).flatten() {
            Ok((tools, service)) => Ok(Connection { service, tools, process: process.into() }),
            Err(error) => bail!("{error}{}", epitaph(process).await),
        }
    }

    /// A server may print its keys. HTTP errors quote the address, and some take their key in it.
    fn redacted(&self, error: impl ToString) -> String {
        let error = self.keys.masked(error.to_string());
        match self.settings.url.as_deref().and_then(|url| reqwest::Url::parse(url).ok()) {
            Some(url) => error.replace(url.as_str(), &url.origin().ascii_serialization()),
            None => error,
        }
    }
}

impl Connection {
    fn is_open(&self) -> bool {
        !self.service.is_closed() && !self.service.is_transport_closed()
    }

    async fn answers(&self, limit: Duration) -> bool {
        let ping = self.service.send_request(ClientRequest::PingRequest(PingRequest::default()));
        matches!(timeout(limit, ping).await, Ok(Ok(_) | Err(ServiceError::McpError(_))))
    }

    async fn close(&self) -> String {
        self.service.cancellation_token().cancel();
        epitaph(self.process.lock().await.take()).await
    }
}

/// Ends the server's process, if it has one, and says how that went.
async fn epitaph(process: Option<Server>) -> String {
    match process {
        Some(process) => format!(" ({})", process.shutdown().await),
        None => String::new(),
    }
}
