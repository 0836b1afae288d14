//! Starting trees.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::{Finish, Runtime};
use crate::model;
use crate::ports::NewChild;
use crate::process::{Keys, blocking};
use crate::provider::SPAWN;
use crate::settings::Settings;
use crate::store::{NewTree, check_key};
use crate::supervisor::Opening;
use crate::types::text::{clip, headline, window_bytes};
use crate::types::{
    AgentKind, Digest, Error, ErrorKind, Link, Profile, Result, SandboxMode, Setup, ToolFilter,
    TreeId, TreeInfo,
};

/// The most of `AGENTS.md` that goes into a system prompt, and never over an eighth of the window.
const MAX_INSTRUCTION_BYTES: usize = 64 << 10;

/// A tree to start. What is unset comes from the runtime.
#[derive(Clone, Debug, Default)]
pub struct TreeRequest {
    /// Its root's first message. With none, the root waits for one.
    pub task: String,
    /// The host's own name for it. Starting a key again gives the tree that has it, unchanged.
    pub key: Option<String>,
    /// A hash of what is asked for. Starting a key again with another is refused.
    pub fingerprint: Option<Digest>,
    /// Its short description. Unset, the task's first line.
    pub label: Option<String>,
    /// The folder that it works in.
    pub workspace: Option<PathBuf>,
    /// Its settings.
    pub settings: Option<Settings>,
    /// Who its root is told it is.
    pub persona: Option<String>,
    /// The tools of its root and of all beneath it.
    pub tools: Option<ToolFilter>,
    /// The JSON Schema of its root's answer.
    pub output_schema: Option<Value>,
}

impl TreeRequest {
    fn into_root(self, kind: AgentKind) -> NewChild {
        let Self { task, key, label, persona, tools, output_schema: schema, .. } = self;
        let text = label.as_deref().or((!task.is_empty()).then_some(&task)).or(key.as_deref());
        let (tools, sandbox) = (tools.unwrap_or_default(), SandboxMode::FullAccess);
        let profile =
            Profile { persona, grant: tools.clone(), tools, schema, sandbox, ..Profile::default() };
        let label = headline(text.unwrap_or_default(), 80);
        let root = NewChild::new(kind, &label, task, profile.into(), Link::Host);
        match kind {
            AgentKind::Agent => NewChild { provider: SPAWN.into(), continuable: true, ..root },
            _ => root,
        }
    }
}

impl From<&str> for TreeRequest {
    fn from(task: &str) -> Self {
        task.to_owned().into()
    }
}

impl From<String> for TreeRequest {
    fn from(task: String) -> Self {
        Self { task, ..Self::default() }
    }
}

impl Runtime {
    /// Starts a tree and waits until all of it is quiet.
    pub async fn run(&self, request: impl Into<TreeRequest>) -> Result<Finish> {
        self.wait(self.start(request).await?).await
    }

    /// Starts a tree, and returns once it is durable.
    pub async fn start(&self, request: impl Into<TreeRequest>) -> Result<TreeId> {
        let request = request.into();
        if !request.task.is_empty() {
            let settings = request.settings.as_ref().unwrap_or(self.settings());
            self.forest.parts.routes.route(settings, None)?;
            if request.task.trim().is_empty() {
                return Err(Error::invalid("the task is blank"));
            }
        }
        self.plant(AgentKind::Agent, request).await
    }

    /// The tree with this key, made with an idle root if there is none.
    pub async fn root(&self, key: impl Into<String>) -> Result<TreeId> {
        self.start(TreeRequest { key: Some(key.into()), ..TreeRequest::default() }).await
    }

    /// Creates a tree whose root is of `kind`. A workflow's input is the request's `task`.
    pub(super) async fn plant(&self, kind: AgentKind, request: TreeRequest) -> Result<TreeId> {
        let (key, fingerprint) = (request.key.clone(), request.fingerprint.clone());
        let existing = || self.by_key(key.as_deref(), fingerprint.as_ref());
        check_key(key.as_deref())?;
        if let Some(tree) = existing().await? {
            return Ok(tree);
        }
        let (id, opening) = (TreeId::random(), self.opening(kind, request).await?);
        match self.forest.try_ask(id, opening, self.first_command(), None).await {
            Ok(_) => Ok(id),
            Err(error) if error.kind == ErrorKind::Owned => existing().await?.ok_or(error),
            Err(error) => Err(error),
        }
    }

    async fn opening(&self, kind: AgentKind, mut request: TreeRequest) -> Result<Opening> {
        let mut settings = request.settings.take().unwrap_or_else(|| self.settings().clone());
        settings.validate()?;
        let folder = request.workspace.take().unwrap_or_else(|| self.workspace.to_path_buf());
        let room = window_bytes(model::window(&settings, None)) / 8;
        let keys = Keys::of(&settings);
        let survey = blocking(move || survey(&folder, room.min(MAX_INSTRUCTION_BYTES), &keys));
        let (workspace, instructions) = survey.await?;
        if settings.sandbox.mode.is_none()
            && self.usual_sandbox(&workspace) == SandboxMode::ReadOnly
        {
            tracing::warn!(
                "the workspace contains your config folder, so it is read-only; see sandbox.mode"
            );
            settings.sandbox.mode = Some(SandboxMode::ReadOnly);
        }
        let (key, fingerprint) = (request.key.clone(), request.fingerprint.take());
        let root = Box::new(request.into_root(kind));
        let tree = NewTree { key, label: root.label.clone(), kind, workspace };
        let setup = Box::new(Setup { instructions, fingerprint, ..Setup::default() });
        Ok(Opening::New { tree, root, settings: Arc::new(settings), setup })
    }

    /// The sandbox of a tree in `workspace`, a real path, whose settings name no mode.
    pub fn usual_sandbox(&self, workspace: &Path) -> SandboxMode {
        let usual = |folder: &PathBuf| SandboxMode::usual(workspace, folder);
        self.forest.parts.user_folder.as_ref().map(usual).unwrap_or_default()
    }

    async fn by_key(&self, key: Option<&str>, asked: Option<&Digest>) -> Result<Option<TreeId>> {
        let (Some(key), store) = (key, &self.forest.store) else { return Ok(None) };
        let Some(TreeInfo { id, .. }) = store.tree_by_key(key).await? else { return Ok(None) };
        if asked.is_some() && store.setup(id).await?.fingerprint.as_ref() != asked {
            return Err(Error::invalid(format!("that key started {id}, with a different request")));
        }
        Ok(Some(id))
    }
}

/// A workspace's real path, and its instructions for agents in at most `cap` bytes.
fn survey(folder: &Path, cap: usize, keys: &Keys) -> Result<(PathBuf, String)> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("workspace {}: {cause}", folder.display()))
    };
    let workspace = fs::canonicalize(folder.join(".")).map_err(|error| refuse(&error))?;
    if workspace.to_str().is_none() {
        return Err(refuse(&"its path is not Unicode"));
    }
    // A link could lead to a secret outside the workspace, which would go to the model.
    let real = |name| fs::canonicalize(workspace.join(name)).ok();
    let is_usable = |file: &PathBuf| file.starts_with(&workspace) && file.is_file();
    let Some(file) = ["AGENTS.md", "CLAUDE.md"].into_iter().filter_map(real).find(is_usable) else {
        return Ok((workspace, String::new()));
    };
    let mut bytes = Vec::new();
    let read = File::open(&file).and_then(|file| file.take(16 << 20).read_to_end(&mut bytes));
    read.map_err(|error| refuse(&error))?;
    let text = keys.masked(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"));
    let rest = format!("read {} for the rest", file.display());
    let instructions = clip(text.trim_start_matches('\u{feff}').trim(), cap, &rest).into_owned();
    Ok((workspace, instructions))
}
