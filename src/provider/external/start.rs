//! Starting a product: its arguments, its credentials, and what it may write.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use tempfile::TempDir;

use super::External;
use crate::ports::StartRequest;
use crate::process::{Launch, access, looks_secret, make_private};
use crate::types::SandboxMode;

/// A shorter value is a switch or a placeholder, and may well be part of a word.
const SHORTEST_SECRET: usize = 8;
const SHORTEST_KEY: usize = 16;
/// How the keys of OpenAI, Anthropic, DeepSeek and Google begin, and a JSON Web Token.
const KEY_STARTS: &[&str] = &["sk-", "AIza", "eyJ"];

/// All that one session is run from.
pub(super) struct Site {
    pub(super) provider: External,
    pub(super) request: StartRequest,
    /// A folder of its own, which goes with the session. It may hold the conversation.
    scratch: TempDir,
}

/// What a product adds to its configured command.
#[derive(Default)]
pub(super) struct Invocation {
    pub(super) args: Vec<String>,
    /// The configured variables win over these.
    pub(super) env: Vec<(&'static str, String)>,
    /// The folders where it keeps its login and its conversations.
    pub(super) state: Vec<PathBuf>,
    /// Whether it confines its own commands, by a means that cannot work inside our sandbox.
    pub(super) has_own_sandbox: bool,
}

impl Site {
    /// Makes the session's folders, and says how to start its program. Blocks.
    pub(super) fn prepare(
        provider: External,
        mut request: StartRequest,
    ) -> anyhow::Result<(Self, Launch)> {
        // What the user lets commands have is not thereby meant for this product.
        let settings = Arc::make_mut(&mut request.workspace.settings);
        settings.sandbox.pass_env.clone_from(&provider.config.pass_env);
        let temporary = settings.environment.get("TMPDIR").unwrap_or("/tmp");
        let private = Permissions::from_mode(0o700);
        let scratch = tempfile::Builder::new()
            .prefix("rookery-")
            .permissions(private)
            .tempdir_in(temporary)?;
        let site = Self { provider, request, scratch };
        let launch = site.launch()?;
        Ok((site, launch))
    }

    fn launch(&self) -> anyhow::Result<Launch> {
        let (config, workspace) = (&self.provider.config, &self.request.workspace);
        let Invocation { args, mut env, mut state, has_own_sandbox } =
            self.provider.product().invocation(self)?;
        let program = match self.provider.command().unwrap_or_default() {
            path if path.starts_with('~') => access::absolute(workspace, path),
            command => command.into(),
        };
        let launch = if has_own_sandbox {
            Launch::unconfined(&workspace.settings, program).cwd(&workspace.cwd)
        } else {
            Launch::sandboxed(workspace, program).writable(self.scratch())
        };
        if workspace.sandbox == SandboxMode::ReadOnly {
            env.push(("TMPDIR", shown(self.scratch())));
        }
        state.extend(config.writable.iter().map(|folder| access::absolute(workspace, folder)));
        for folder in state.iter().filter(|folder| !folder.exists()) {
            // The sandbox can allow only what exists.
            make_private(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        }
        let launch = launch.args(&config.args).args(args).envs(env).envs(&config.env.0);
        Ok(state.into_iter().fold(launch, Launch::writable))
    }

    pub(super) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// The folder that `variable` names, or else `usual` under the product's home folder.
    pub(super) fn folder(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        let workspace = &self.request.workspace;
        Some(workspace.cwd.join(self.provider.folder(&workspace.settings, variable, usual)?))
    }

    /// An answer with the product's credentials replaced by their names.
    pub(super) fn without_secrets(&self, answer: &str) -> String {
        self.masked(answer, looks_secret)
    }

    /// A report with whatever the product was given replaced by its name, secret or not. Servers
    /// quote a bad key, which may also come from inside a variable or from the product's files.
    pub(super) fn without_values(&self, report: &str) -> String {
        let report = self.masked(report, |_, _| true);
        let is_key = |word: &str| {
            word.len() >= SHORTEST_KEY
                && (KEY_STARTS.iter().any(|start| word.starts_with(start))
                    || self.given().any(|(_, value)| value.contains(word)))
        };
        let is_gap = |letter: char| !letter.is_ascii_alphanumeric() && !"-_".contains(letter);
        let pieces = report.split_inclusive(is_gap).flat_map(|piece| {
            let (word, gap) = piece.split_at(piece.trim_end_matches(is_gap).len());
            [if is_key(word) { "[key]" } else { word }, gap]
        });
        pieces.collect()
    }

    fn masked(&self, text: &str, hides: fn(&str, &str) -> bool) -> String {
        (self.given().filter(|(name, value)| value.len() >= SHORTEST_SECRET && hides(name, value)))
            .fold(text.to_owned(), |text, (name, value)| text.replace(value, &format!("${name}")))
    }

    /// The variables that are configured for the product.
    fn given(&self) -> impl Iterator<Item = (&String, &str)> {
        let config = &self.provider.config;
        let names = config.env.0.keys().chain(&config.pass_env);
        names.filter_map(|name| {
            Some((name, self.provider.variable(&self.request.workspace.settings, name)?.trim()))
        })
    }
}

/// `path` for an argument or a message. Workspaces and variables are Unicode, so nothing is lost.
pub(super) fn shown(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
