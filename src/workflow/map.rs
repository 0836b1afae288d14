//! A map's input. `map.js` runs its rows.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rows::{self, Rows};
use super::template::{ITEM, Template, find};
use crate::types::{Error, Result, Seq};

use super::file::{in_file, read_text};
use super::{Program, Workflow};
use crate::ports::Log;

/// One agent for each row of a table or list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Map {
    pub(crate) rows: Rows,
    pub(crate) prompt: Template,
    pub(crate) redo: Vec<Redo>,
    /// The JSON Schema of each row's result.
    pub schema: Option<Value>,
    /// Each row's tools. Unset, all but those that delegate.
    pub tools: Option<Vec<String>>,
    /// Whether each row works in a git worktree of its own.
    pub isolated: bool,
    /// A command that must exit 0 before a row's answer counts. A row gets three attempts.
    /// It finds the row in `$ROW_ITEM`, and each cell in `$ROW_COLUMN`.
    pub check: Option<String>,
    /// How many seconds a row may work.
    pub timeout_s: Option<u64>,
    /// Runs only this many rows, from the first.
    pub limit: Option<usize>,
    /// Whether the command line prints the results as CSV, now and after a resume.
    pub prefers_csv: bool,
}

/// Rows to run again although they succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Redo {
    pub(crate) rows: Vec<u32>,
    /// Only successes up to here are void, so a later retry of the same input keeps the new ones.
    pub(crate) until: Seq,
}

impl Map {
    /// Fills `prompt` from each row of a CSV, JSON, JSON Lines or plain-lines file.
    pub fn file(path: impl AsRef<Path>, prompt: &str) -> Result<Self> {
        let path = path.as_ref();
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        Self::from_text(&read_text(path)?, &extension, prompt).map_err(|error| in_file(path, error))
    }

    /// The same from what a file with this `extension` would hold. An empty one means unknown.
    pub fn from_text(text: &str, extension: &str, prompt: &str) -> Result<Self> {
        let prompt = Template::from(prompt.to_owned());
        let rows = rows::parse(text, extension, &prompt).map_err(Error::invalid)?;
        Ok(Self {
            rows,
            prompt,
            redo: Vec::new(),
            schema: None,
            tools: None,
            isolated: false,
            check: None,
            timeout_s: None,
            limit: None,
            prefers_csv: false,
        })
    }

    /// Sets a new limit and the rows to run again, and says whether that changes anything.
    pub(crate) fn revise(&mut self, limit: Option<usize>, redo: Redo) -> Result<bool> {
        let before = self.count();
        self.limit = limit;
        let count = self.count();
        if let Some(row) = redo.rows.iter().find(|row| **row as usize >= count) {
            return Err(Error::invalid(format!("there is no row {row}: {count} run, from 0")));
        }
        let changed = count != before || !redo.rows.is_empty();
        // Rows of an earlier redo may not have had their turn yet.
        self.redo.extend((!redo.rows.is_empty()).then_some(redo));
        Ok(changed)
    }

    /// Takes omitted rows from `log`, which is the run's own from its start.
    pub(crate) async fn restore_rows(&mut self, log: Log) -> Result<()> {
        if self.rows.omitted > 0
            && let Some(Workflow { program: Program::Map(first), .. }) =
                Workflow::first_in(log).await?
        {
            self.rows = first.rows;
        }
        Ok(())
    }

    /// Refuses a check that would not get the cells that it means.
    pub(crate) fn vet_check(&self) -> Result<()> {
        let Some(check) = &self.check else { return Ok(()) };
        let names = || self.rows.columns().iter().map(String::as_str);
        let braced = |text: String| {
            let template = Template::from(text.replace("${", "$"));
            let name = template.braced().find_map(|name| find(name, names().chain([ITEM])))?;
            Some(format!(
                "a check is not filled in: for {{{name}}}, write \"${}\"",
                rows::variable(name)
            ))
        };
        // Braces in single quotes may be a program's own, as in `jq '{name}'`.
        if let Some(fault) = braced(check.split('\'').step_by(2).collect()) {
            return Err(Error::invalid(fault));
        }
        braced(check.clone()).inspect(|doubt| tracing::warn!("{doubt}"));
        let mut seen = HashSet::new();
        let mut shared = names().map(rows::variable).filter(|it| !seen.insert(it.clone()));
        shared.find(|variable| check.contains(variable)).map_or(Ok(()), |variable| {
            Err(Error::invalid(format!("${variable} stands for two columns; rename one")))
        })
    }

    /// How many rows run.
    pub(crate) fn count(&self) -> usize {
        self.rows.len().min(self.limit.unwrap_or(usize::MAX))
    }
}

impl From<Map> for Workflow {
    fn from(map: Map) -> Self {
        Self::new(&format!("map: {}", map.prompt.text()), Program::Map(map))
    }
}
