//! Ralph's input. `ralph.js` is its loop.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::types::{Error, Result};

use super::file::{in_file, lasting, read_text};
use super::{Program, Workflow};

/// A loop that gives one objective to a fresh agent each round, until it is met.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Ralph {
    objective: String,
    file: Option<PathBuf>,
    /// The most rounds before it gives up. Resuming allows as many again.
    pub max_rounds: u32,
    /// A command that must exit 0 before `complete` counts.
    pub check: Option<String>,
    /// Whether to commit the workspace after each round.
    pub commit: bool,
}

impl Ralph {
    /// The default for `max_rounds`.
    pub const ROUNDS: u32 = 20;

    /// A loop toward `objective`.
    pub fn new(objective: &str) -> Result<Self> {
        let objective = objective.trim().to_owned();
        if objective.is_empty() {
            return Err(Error::invalid("the objective is empty"));
        }
        Ok(Self { objective, file: None, max_rounds: Self::ROUNDS, check: None, commit: false })
    }

    /// A loop toward what `path` says, which is read again each round.
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let ralph = Self::new(&read_text(path)?).map_err(|error| in_file(path, error))?;
        Ok(Self { file: lasting(path), ..ralph })
    }
}

impl From<Ralph> for Workflow {
    fn from(ralph: Ralph) -> Self {
        Self::new(&format!("ralph: {}", ralph.objective), Program::Ralph(ralph))
    }
}
