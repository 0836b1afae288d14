//! Putting a runtime together.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use super::backend::{self, Opened, resolve};
use super::{Runtime, Threads};
use crate::model::{Model, Routes};
use crate::ports::{AnyTool, Hook, Provider, Toolset};
use crate::provider::{InProcess, Providers, logins};
use crate::settings::Settings;
use crate::store::Store;
use crate::supervisor::{Forest, Parts};
use crate::tool::AgentTools;
use crate::tool::workflow::WorkflowTools;
use crate::tool::workspace::WorkspaceTools;
use crate::types::{Error, ErrorKind, Result};

/// Says what a [`Runtime`] has. It gets nothing that is not given here.
#[must_use]
pub struct Builder {
    settings: Settings,
    store: Option<PathBuf>,
    workspace: PathBuf,
    service: Option<String>,
    user_folder: Option<PathBuf>,
    private: Vec<PathBuf>,
    toolsets: Vec<Arc<dyn Toolset>>,
    tools: Vec<AnyTool>,
    providers: Vec<Arc<dyn Provider>>,
    external_providers: bool,
    models: HashMap<String, Arc<dyn Model>>,
    hooks: Vec<Arc<dyn Hook>>,
    threads: Option<usize>,
}

impl Builder {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            settings,
            store: None,
            workspace: ".".into(),
            service: None,
            user_folder: None,
            private: Vec::new(),
            toolsets: Vec::new(),
            tools: Vec::new(),
            providers: InProcess::BOTH.map(|provider| Arc::new(provider) as _).into(),
            external_providers: false,
            models: HashMap::new(),
            hooks: Vec::new(),
            threads: None,
        }
    }

    /// Keeps trees in the SQLite file at `path`, which is created if it is missing. Locks,
    /// worktrees and long tool output go in a folder beside it, named `PATH-files`.
    ///
    /// With the `postgres` feature, `path` may be a `postgres://` URL instead. `PGPASSWORD`,
    /// `PGSSLMODE` and `PGSSLROOTCERT` in the settings' environment fill in what it leaves out,
    /// and the folder is `rookery/postgres-files` in the user's state folder.
    pub fn store(self, path: impl Into<PathBuf>) -> Self {
        Self { store: Some(path.into()), ..self }
    }

    /// The folder that trees work in unless they name one. The default is the current one.
    pub fn workspace(self, folder: impl Into<PathBuf>) -> Self {
        Self { workspace: folder.into(), ..self }
    }

    /// Marks the trees that this runtime runs as the service `name`'s, for [`Runtime::recover`].
    pub fn service(self, name: impl Into<String>) -> Self {
        Self { service: Some(name.into()), ..self }
    }

    /// The user's config folder. With one, trees read agent definitions from it and from their
    /// workspace, and file tools refuse it.
    pub fn user_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { user_folder: Some(folder.into()), ..self }
    }

    /// Another file or folder that file tools refuse.
    pub fn private(mut self, path: impl Into<PathBuf>) -> Self {
        self.private.push(path.into());
        self
    }

    /// Adds the delegation tools, `send_message`, `interrupt_agent`, `list_agents` and `job_*`.
    pub fn agent_tools(self) -> Self {
        self.toolset(AgentTools)
    }

    /// Adds `workflow` and `ralph`.
    pub fn workflow_tools(self) -> Self {
        self.toolset(WorkflowTools)
    }

    /// Adds `read`, `write`, `edit`, `glob`, `grep`, `bash` and `terminal_*`.
    pub fn workspace_tools(self) -> Self {
        self.toolset(WorkspaceTools)
    }

    /// Adds the tools of the MCP servers in the `mcp` settings.
    #[cfg(feature = "mcp")]
    pub fn mcp_tools(self) -> Self {
        self.toolset(crate::tool::mcp::McpTools::default())
    }

    fn toolset(mut self, toolset: impl Toolset) -> Self {
        self.toolsets.push(Arc::new(toolset));
        self
    }

    /// Adds a tool of the host's own.
    pub fn tool(mut self, tool: impl Into<AnyTool>) -> Self {
        self.tools.push(tool.into());
        self
    }

    /// Adds a provider for the runtime's whole life. `spawn` and `fork` are always there.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.providers.push(Arc::new(provider));
        self
    }

    /// Adds `codex`, `claude-code`, `dsh-sdk`, `acp` (with the feature of that name), and one
    /// provider for each other `providers.NAME` section of a tree's settings. None starts
    /// anything until a child is asked of it.
    pub fn external_providers(self) -> Self {
        Self { external_providers: true, ..self }
    }

    /// Adds `model` as the endpoint `name`. If no default model is set, `NAME/default` becomes it.
    pub fn model(mut self, name: impl Into<String>, model: impl Model) -> Self {
        let name = name.into();
        self.settings.model.default.get_or_insert_with(|| format!("{name}/default"));
        self.models.insert(name, Arc::new(model));
        self
    }

    /// Adds a hook that runs before each model request.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// How many threads run actors. The default leaves a core to the store, and is at most four.
    pub fn threads(self, count: usize) -> Self {
        Self { threads: Some(count), ..self }
    }

    /// Says what is wrong with the default model, if anything is, without opening the store.
    pub fn check_model(&self) -> Result<()> {
        let Err(mut error) = Routes::new(self.models.clone()).route(&self.settings, None) else {
            return Ok(());
        };
        if self.external_providers && self.settings.model.default.is_none() {
            for name in logins(&self.settings) {
                error.message += &format!(
                    "\n`map`, `ralph` and `workflow` also run on your {name} login:\n  \
                     rookery ralph --provider {name} \"your task\""
                );
            }
        }
        Err(error)
    }

    /// Opens the store and starts the runtime's threads.
    pub async fn build(self) -> Result<Runtime> {
        self.settings.validate()?;
        let system =
            |error| Error::new(ErrorKind::Store, format!("cannot start the runtime: {error}"));
        let cores = || thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).min(4));
        let (store, service) = (self.store.clone(), self.service.clone());
        let environment = self.settings.environment.clone();
        let opening = tokio::task::spawn_blocking(move || {
            backend::open(store.as_deref(), &environment, service.as_deref())
        });
        let (threads, arbiters) =
            Threads::start(self.threads.unwrap_or_else(cores)).await.map_err(system)?;
        let Opened { backend, homes, mut private } =
            opening.await.map_err(|error| system(error.into()))??;

        let providers = Arc::new(Providers::new(arbiters[0].clone(), self.external_providers));
        for provider in self.providers {
            providers.register(provider)?.forever();
        }
        let user_folder = self.user_folder.as_deref().map(resolve);
        private.extend(self.private.iter().map(|path| resolve(path)).chain(user_folder.clone()));
        let parts = Parts {
            settings: Arc::new(self.settings),
            routes: Arc::new(Routes::new(self.models)),
            providers,
            toolsets: self.toolsets,
            tools: self.tools,
            hooks: self.hooks.into(),
            homes,
            private: private.into(),
            user_folder,
        };
        let forest = Forest::start(Store::new(backend, self.service.as_deref()), parts, arbiters);
        Ok(Runtime {
            forest,
            workspace: Arc::new(resolve(&self.workspace)),
            placement: Arc::default(),
            _threads: Arc::new(threads),
        })
    }
}
