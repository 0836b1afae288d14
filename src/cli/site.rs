//! This user's settings and store, and the runtime on them.

use std::fs;
use std::io::{self, ErrorKind as IoKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use rookery::settings::Secrets;
use rookery::{AgentId, Builder, Runtime, Settings, TreeId, TreeQuery};
use tokio::sync::OnceCell;

use super::args::Global;
use super::exit::{suggest, usage};

pub(super) struct Site {
    pub(super) flags: Global,
    pub(super) settings: Settings,
    /// The store as it may be shown.
    pub(super) db: PathBuf,
    store: PathBuf,
    /// The user's config folder.
    pub(super) folder: PathBuf,
    runtime: OnceCell<Runtime>,
}

impl Site {
    pub(super) fn new(flags: Global, provider: Option<&str>) -> Result<Self> {
        let xdg = Xdg::new().map_err(|error| usage(format!("{error}; set HOME")))?;
        let folder = xdg.config_dir().join("rookery");
        let mut settings = Settings::default();
        settings.environment = Secrets::from_env();
        match merge_file(&mut settings, &folder.join("config.toml")) {
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(|error: &io::Error| error.kind() == IoKind::NotFound) => {}
            merged => merged.map_err(usage)?,
        }
        let env_model = settings.environment.get("ROOKERY_MODEL").map(str::to_owned);
        apply(&flags, env_model, provider, &mut settings)?;
        let state = xdg.state_dir().unwrap_or_else(|| xdg.data_dir());
        let store = (flags.db.clone())
            .or_else(|| settings.environment.get("ROOKERY_DB").map(Into::into))
            .unwrap_or_else(|| state.join("rookery/rookery.db"));
        let db = rookery::without_password(&store);
        Ok(Self { flags, settings, db, store, folder, runtime: OnceCell::new() })
    }

    /// A stored tree's settings as the flags change them, or `None` if there are no such flags.
    pub(super) async fn changed_settings(&self, tree: TreeId) -> Result<Option<Settings>> {
        let Global { model, set, config, .. } = &self.flags;
        if model.is_none() && set.is_empty() && config.is_empty() {
            return Ok(None);
        }
        let runtime = self.runtime().await?;
        let mut settings = runtime.tree_settings(tree).await?;
        let provider = match model {
            Some(_) => runtime.workflow_provider(tree).await?,
            None => None,
        };
        apply(&self.flags, None, provider.as_deref(), &mut settings)?;
        Ok(Some(settings))
    }

    /// A runtime with every tool and provider.
    pub(super) fn builder(&self) -> Builder {
        self.builder_with(self.settings.clone())
    }

    /// The same with other `settings`.
    pub(super) fn builder_with(&self, settings: Settings) -> Builder {
        let builder = Runtime::builder(settings).store(&self.store).user_folder(&self.folder);
        let builder = self.flags.config.iter().fold(builder, Builder::private);
        builder.agent_tools().workflow_tools().workspace_tools().mcp_tools().external_providers()
    }

    /// The runtime. The first call opens the store.
    pub(super) async fn runtime(&self) -> Result<&Runtime> {
        self.runtime_from(|| self.builder()).await
    }

    /// As [`Self::runtime`], for a command that needs more than [`Self::builder`] gives.
    pub(super) async fn runtime_from(&self, builder: impl FnOnce() -> Builder) -> Result<&Runtime> {
        Ok(self.runtime.get_or_try_init(|| builder().build()).await?)
    }

    /// The agent that `id` names or, without one, the root of this folder's latest tree.
    pub(super) async fn find(&self, id: Option<&str>) -> Result<AgentId> {
        let runtime = self.runtime().await?;
        if let Some(id) = id {
            return Ok(runtime.resolve(id).await?);
        }
        let query = TreeQuery { workspace: Some(std::env::current_dir()?), limit: 1, after: None };
        let latest = runtime.trees(&query).await?.pop().map(|tree| tree.id.root());
        latest.ok_or_else(|| usage("no tree has run in this folder; `rookery ls` lists the others"))
    }

    /// The command that does `what` on this store, for the user to type.
    pub(super) fn command(&self, what: impl std::fmt::Display) -> String {
        suggest(what, self.flags.db.as_deref())
    }

    pub(super) async fn close(&self) {
        if let Some(runtime) = self.runtime.get() {
            runtime.shutdown(Duration::ZERO).await;
        }
    }
}

fn apply(
    flags: &Global,
    env_model: Option<String>,
    provider: Option<&str>,
    settings: &mut Settings,
) -> Result<()> {
    flags.config.iter().try_for_each(|file| merge_file(settings, file)).map_err(usage)?;
    settings.model.default = env_model.or(settings.model.default.take());
    flags.set.iter().try_for_each(|assignment| settings.set(assignment))?;
    if let Some(model) = &flags.model {
        settings.choose_model(provider, model.clone());
    }
    Ok(())
}

fn merge_file(settings: &mut Settings, path: &Path) -> Result<()> {
    let merged = fs::read_to_string(path).map_err(anyhow::Error::from);
    let merged = merged.and_then(|text| Ok(settings.merge_toml(&text)?));
    merged.with_context(|| path.display().to_string())
}
