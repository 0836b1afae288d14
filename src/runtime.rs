//! The public handle. Everything outside the library, the CLI included, goes through it.

mod backend;
mod builder;
mod children;
mod doctor;
mod orders;
mod placement;
mod read;
mod rows;
mod start;
mod threads;
mod trees;
mod workflow;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::Builder;
pub use self::children::Run;
pub use self::doctor::Finding;
pub use self::orders::{Outgoing, Sent};
use self::placement::Placement;
pub use self::read::Lagged;
pub use self::rows::{MapResults, MapRow};
pub use self::start::TreeRequest;
use self::threads::Threads;
pub use self::trees::Finish;
pub use self::workflow::Revision;
use crate::ports::{Provider, ProviderInfo};
use crate::provider::ProviderGuard;
use crate::settings::Settings;
use crate::supervisor::Forest;
use crate::types::Result;

/// Runs trees of agents on one store. Clones share it, and it works from any tokio runtime.
///
/// Dropping the last clone stops everything at once, which loses no more than a crash does.
/// [`Runtime::shutdown`] lets work in flight finish first.
#[derive(Clone)]
pub struct Runtime {
    forest: Arc<Forest>,
    /// Where trees work unless they name a folder.
    workspace: Arc<PathBuf>,
    placement: Arc<Placement>,
    _threads: Arc<Threads>,
}

impl Runtime {
    /// Starts on a runtime that has `settings`, no tools, and a store in memory.
    pub fn builder(settings: Settings) -> Builder {
        Builder::new(settings)
    }

    /// The settings that new trees get.
    pub fn settings(&self) -> &Settings {
        &self.forest.parts.settings
    }

    /// Adds a provider until the guard is dropped.
    pub fn register_provider(&self, provider: impl Provider) -> Result<ProviderGuard> {
        self.forest.parts.providers.register(Arc::new(provider))
    }

    /// The registered providers, oldest first.
    pub fn providers(&self) -> Vec<ProviderInfo> {
        self.forest.parts.providers.list(self.settings())
    }

    /// Starts nothing more, gives what is in flight `grace` to finish and commit, and closes the
    /// store. Unfinished trees stay `running`, for [`Runtime::recover`] in the next process.
    pub async fn shutdown(&self, grace: Duration) {
        self.forest.shut_down(grace).await;
    }
}
