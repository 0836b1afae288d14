//! Opening the store that a path or a URL names.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, path};

use crate::settings::Secrets;
use crate::store::{Backend, Sqlite, as_url};
use crate::types::{Error, Result};

pub(super) struct Opened {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) homes: PathBuf,
    /// The store's own files.
    pub(super) private: Vec<PathBuf>,
}

/// Opens `store`, or one in memory. Blocks.
pub(super) fn open(
    store: Option<&Path>,
    environment: &Secrets,
    service: Option<&str>,
) -> Result<Opened> {
    match store.and_then(as_url) {
        Some(url) => open_server(url, environment, service),
        None => open_sqlite(store),
    }
}

fn open_sqlite(path: Option<&Path>) -> Result<Opened> {
    let Some(path) = path.map(resolve) else {
        let homes = resolve(&env::temp_dir()).join(format!("rookery-{:x}", fastrand::u64(..)));
        return Ok(Opened { backend: Arc::new(Sqlite::in_memory()?), homes, private: Vec::new() });
    };
    let beside =
        |suffix: &str| PathBuf::from(OsString::from_iter([path.as_os_str(), suffix.as_ref()]));
    let (files, owners) = (beside("-files"), beside("-files").join("owners"));
    let backend = Arc::new(Sqlite::open(&path, owners.clone())?);
    Ok(Opened {
        backend,
        homes: files.join("trees"),
        private: vec![beside(""), beside("-wal"), beside("-shm"), owners],
    })
}

#[cfg(feature = "postgres")]
fn open_server(url: &str, environment: &Secrets, service: Option<&str>) -> Result<Opened> {
    use etcetera::BaseStrategy;
    let backend = Arc::new(crate::store::Postgres::open(url, environment, service)?);
    let state = etcetera::base_strategy::Xdg::new().ok().and_then(|xdg| xdg.state_dir());
    let files = state.ok_or_else(|| Error::invalid("there is no state folder; set HOME"))?;
    let homes = resolve(&files.join("rookery/postgres-files/trees"));
    Ok(Opened { backend, homes, private: Vec::new() })
}

#[cfg(not(feature = "postgres"))]
fn open_server(_: &str, _: &Secrets, _: Option<&str>) -> Result<Opened> {
    let message = "a store at a URL needs Rookery's `postgres` feature";
    Err(Error::new(crate::types::ErrorKind::BadStore, message))
}

/// `path` with its links resolved, as far as it exists.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.into());
    let resolved = path.ancestors().find_map(|existing| {
        let rest = path.strip_prefix(existing).ok()?;
        Some(fs::canonicalize(existing).ok()?.iter().chain(rest).collect())
    });
    resolved.unwrap_or(path)
}
