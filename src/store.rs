//! Durable state. The store applies batches and answers a few queries; it decides nothing.
//!
//! All SQL is written once, here, over a [`Backend`] that only runs statements.

mod backend;
mod batch;
#[cfg(test)]
mod conformance;
mod order;
mod ownership;
#[cfg(feature = "postgres")]
mod postgres;
mod read;
mod sqlite;
mod term;

use std::path::Path;
use std::sync::Arc;

pub(crate) use self::backend::Backend;
pub(crate) use self::batch::{Batch, NewNode, NewTree, NodeUpdate};
pub(crate) use self::ownership::{Claim, Lease};
#[cfg(feature = "postgres")]
pub(crate) use self::postgres::Postgres;
#[cfg(feature = "postgres")]
pub use self::postgres::without_password;
pub(crate) use self::sqlite::Sqlite;
pub(crate) use self::term::Term;
use crate::types::{Error, Result};

/// The longest key of a tree or a message. An index of PostgreSQL takes little more than twice
/// this.
const MAX_KEY_BYTES: usize = 1024;

pub(crate) fn check_key(key: Option<&str>) -> Result<()> {
    match key.is_some_and(|key| key.len() > MAX_KEY_BYTES) {
        true => Err(Error::invalid(format!("a key may have {MAX_KEY_BYTES} bytes at most"))),
        false => Ok(()),
    }
}

/// The name of a store, if it is meant for a database server. Even a mistyped one must not be
/// taken for a path, or its password would become a folder's name.
pub(crate) fn as_url(store: &Path) -> Option<&str> {
    let marks = ["://", "postgres:/", "postgresql:/", "password="];
    store.to_str().map(str::trim).filter(|name| marks.iter().any(|mark| name.contains(mark)))
}

/// A handle on one database.
#[derive(Clone)]
pub(crate) struct Store {
    backend: Arc<dyn Backend>,
    /// The name under which this process recovers trees, if it does.
    service: Option<Arc<str>>,
}

impl Store {
    pub(crate) fn new(backend: Arc<dyn Backend>, service: Option<&str>) -> Self {
        Self { backend, service: service.map(Arc::from) }
    }

    pub(crate) fn has_service(&self) -> bool {
        self.service.is_some()
    }

    /// Finishes what is queued and lets go of the database and of every tree.
    pub(crate) async fn close(&self) {
        self.backend.close().await;
    }
}
