//! Everything that starts a program: its environment, its sandbox, its output and its end.

pub(crate) mod access;
mod capture;
mod environment;
mod keys;
mod launch;
mod piped;
pub(crate) mod repository;
pub(crate) mod sandbox;
pub(crate) mod shell;
pub(crate) mod worktree;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

pub(crate) use capture::Ends;
pub(crate) use environment::is_installed;
pub(crate) use keys::{Keys, Masker, looks_secret};
pub(crate) use launch::{Launch, Process, describe};
pub(crate) use piped::{Piped, Server};
pub(crate) use shell::{Finished, check};

/// Runs file work off the async threads. A panic in it is the caller's.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Makes `folder`, and any above it that are missing, for this user alone. Blocks.
pub(crate) fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
