//! What a run is given.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::file::{in_file, lasting, read_text};
use super::{Map, Ralph, meta, vm};
use crate::ports::{ChildRequest, Log, first_turn};
use crate::process::blocking;
use crate::types::text::headline;
use crate::types::{AgentId, Error, Mail, Result, ToolFilter};

/// Something to run: a script, or a [`Ralph`] or a [`Map`] turned `into` one.
///
/// Making one reads and checks its input, which blocks, and costs no model call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workflow {
    pub(crate) name: String,
    pub(crate) program: Program,
    pub(crate) provider: Option<String>,
    pub(crate) max_total_agents: Option<u32>,
    /// An earlier run whose successes this one reuses, with those that it reused in turn.
    pub(crate) follows: Option<AgentId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Program {
    Script { source: String, file: Option<PathBuf>, args: Value },
    Ralph(Ralph),
    Map(Map),
}

impl Workflow {
    /// The body of an async JavaScript function. It may start with `export const meta = {…}`.
    pub fn script(source: &str) -> Result<Self> {
        let (name, source) = meta::split(source)?;
        vm::check_syntax(&source).map_err(Error::invalid)?;
        let program = Program::Script { source, file: None, args: json!({}) };
        Ok(Self::new(name.as_deref().unwrap_or("workflow"), program))
    }

    /// The script in `path`. [`resume_workflow`](crate::Runtime::resume_workflow) takes up edits.
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut workflow = Self::script(&read_text(path)?).map_err(|error| in_file(path, error))?;
        if let Program::Script { file, .. } = &mut workflow.program {
            *file = lasting(path);
        }
        if workflow.name == "workflow" {
            workflow.name = headline(&path.file_name().unwrap_or_default().to_string_lossy(), 80);
        }
        Ok(workflow)
    }

    /// Names the run by a `meta` object: `name`, `description`, `whenToUse` and `phases`.
    pub fn meta(self, meta: &Value) -> Result<Self> {
        Ok(Self { name: meta::name(meta)?, ..self })
    }

    /// Sets a script's `args` global.
    pub fn args(mut self, value: Value) -> Self {
        if let Program::Script { args, .. } = &mut self.program {
            *args = value;
        }
        self
    }

    /// Has this provider start every child, in place of `spawn`.
    pub fn subagent_provider(self, name: impl Into<String>) -> Self {
        Self { provider: Some(name.into()), ..self }
    }

    /// Caps a script's `agent()` calls below `limits.max_agents`.
    pub fn max_total_agents(self, most: u32) -> Self {
        Self { max_total_agents: Some(most), ..self }
    }

    pub(super) fn new(name: &str, program: Program) -> Self {
        let name = headline(name, 80);
        Self { name, program, provider: None, max_total_agents: None, follows: None }
    }

    /// Takes up an edit to the script's file, and says whether there was one. A file that is
    /// gone leaves the stored text to run.
    pub(crate) fn reread(&mut self) -> Result<bool> {
        if let Program::Script { source, file: Some(file), .. } = &mut self.program
            && file.exists()
            && let Program::Script { source: edited, .. } = Self::file(file)?.program
        {
            return Ok(std::mem::replace(source, edited) != *source);
        }
        Ok(false)
    }

    /// What every child of the run asks of its provider.
    pub(crate) fn typical_child(&self) -> ChildRequest {
        let (tools, output_schema) = match &self.program {
            Program::Script { .. } => (None, None),
            Program::Ralph(_) => (None, Some(json!({ "type": "object" }))),
            Program::Map(map) => (map.tools.as_ref().map(ToolFilter::only), map.schema.clone()),
        };
        ChildRequest {
            provider: self.provider.clone(),
            tools,
            output_schema,
            ..ChildRequest::new("trial")
        }
    }

    /// The text of the message that starts an attempt.
    pub(crate) fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::invalid)
    }

    /// The input of the first attempt in `log`, if there is one.
    pub(crate) async fn first_in(log: Log) -> Result<Option<Self>> {
        let Some((_, mail)) = first_turn(log).await? else { return Ok(None) };
        blocking(|| serde_json::from_str(&Mail::joined(mail))).await.map_err(|error| {
            Error::invalid(format!("a workflow takes no messages, only input ({error})"))
        })
    }
}
