//! What a sandboxed agent may write. The kernel holds commands to it; file tools ask it.

#[cfg_attr(target_os = "linux", path = "sandbox/landlock.rs")]
#[cfg_attr(not(target_os = "linux"), path = "sandbox/seatbelt.rs")]
mod kernel;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use tokio::process::Command;

pub(super) use self::kernel::hide_runtime;
use super::access::{MAX_LINKS, expand};
use super::{is_installed, repository};
use crate::ports::Workspace;
use crate::types::SandboxMode;

/// Devices that ordinary programs write to, in every mode.
const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts"];

#[cfg(not(target_os = "macos"))]
const CACHE_HOME: (&str, &str) = ("XDG_CACHE_HOME", ".cache");
#[cfg(target_os = "macos")]
const CACHE_HOME: (&str, &str) = ("", "Library/Caches");

/// Package download caches: the program, the variable that moves its folder, that folder's usual
/// place under the home folder, and the caches in it. None holds settings or is on `PATH`.
const CACHES: &[(&str, (&str, &str), &[&str])] = &[
    ("cargo", ("CARGO_HOME", ".cargo"), &["registry", "git"]),
    ("npm", ("npm_config_cache", ".npm"), &[""]),
    ("pnpm", ("XDG_DATA_HOME", ".local/share"), &["pnpm/store"]),
    ("pnpm", CACHE_HOME, &["pnpm"]),
    ("yarn", CACHE_HOME, &["yarn"]),
    ("bun", ("BUN_INSTALL", ".bun"), &["install/cache"]),
    ("pip", CACHE_HOME, &["pip"]),
    ("uv", ("XDG_CACHE_HOME", ".cache"), &["uv"]),
    ("go", ("GOPATH", "go"), &["pkg/mod", "pkg/sumdb"]),
    ("go", CACHE_HOME, &["go-build"]),
    ("mvn", ("", ".m2"), &["repository"]),
];

/// Names the mechanism that enforces the sandbox here, or says why none can and what to do.
pub(crate) fn probe() -> anyhow::Result<&'static str> {
    kernel::probe().map(|()| kernel::NAME).map_err(unavailable)
}

fn unavailable(cause: anyhow::Error) -> anyhow::Error {
    anyhow!(
        "Commands are refused because the sandbox cannot be enforced here: {cause}. It needs {}. \
         In a container or machine that you can afford to lose, set sandbox.mode to full-access.",
        kernel::NEEDS
    )
}

/// What `mode` forbids, and the setting that would allow it.
pub(crate) fn rule(mode: SandboxMode) -> Option<&'static str> {
    match mode {
        SandboxMode::ReadOnly => Some("sandbox.mode is read-only, so nothing may be written"),
        SandboxMode::WorkspaceWrite => Some(
            "sandbox.mode is workspace-write, so only the workspace and $TMPDIR may be written; \
             the user can add folders to sandbox.writable",
        ),
        SandboxMode::FullAccess => None,
    }
}

/// The files and folders that may be written, with links resolved.
pub(crate) struct Policy {
    writable: Vec<PathBuf>,
}

impl Policy {
    /// The policy of `workspace`, unless it has full access. Blocks.
    pub(crate) fn of(workspace: &Workspace) -> Option<Self> {
        let nothing = Self { writable: Vec::new() };
        match workspace.sandbox {
            SandboxMode::ReadOnly => Some(nothing),
            SandboxMode::WorkspaceWrite => Some(nothing.also(writable(workspace))),
            SandboxMode::FullAccess => None,
        }
    }

    /// Adds the `paths` that exist, unless an agent could have chosen where they lead.
    pub(super) fn also(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let found: Vec<_> =
            paths.into_iter().filter_map(|path| Some((path.canonicalize().ok()?, path))).collect();
        let reals = found.iter().map(|(real, _)| real);
        let widest = Self { writable: self.writable.iter().chain(reals).cloned().collect() };
        let sound = (found.into_iter())
            .filter(|(real, path)| real == path || !widest.can_redirect(path, MAX_LINKS));
        self.writable.extend(sound.map(|(real, _)| real));
        self
    }

    /// Whether the way to `path` has a link that lies in a writable folder.
    fn can_redirect(&self, path: &Path, links: u32) -> bool {
        // With a slash at its end, a link reads as the folder that it leads to.
        path.components().as_path().ancestors().any(|step| {
            let (Ok(target), Some(folder)) = (step.read_link(), step.parent()) else {
                return false;
            };
            links == 0
                || folder.canonicalize().ok().is_none_or(|folder| {
                    self.permits(&folder) || self.can_redirect(&folder.join(target), links - 1)
                })
        })
    }

    /// What may be written, for a program that has a sandbox of its own.
    pub(crate) fn into_paths(self) -> Vec<PathBuf> {
        self.writable
    }

    /// Whether `path`, whose links are resolved, may be written.
    pub(crate) fn permits(&self, path: &Path) -> bool {
        self.writable.iter().any(|folder| path.starts_with(folder))
    }

    /// Runs `work` under the kernel's eye where that is possible, so that a link swapped in
    /// after [`Self::permits`] leads nowhere.
    pub(crate) fn confine<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        kernel::confine(&self.writable, work)
    }

    /// Binds the program that is added to `command` next, or fails.
    pub(super) fn enforce(self, command: &mut Command) -> anyhow::Result<()> {
        let writable = self.also(DEVICES.iter().map(PathBuf::from)).writable;
        kernel::enforce(&writable, command).map_err(unavailable)
    }
}

fn writable(workspace: &Workspace) -> Vec<PathBuf> {
    let environment = &workspace.settings.environment;
    let home = environment.get("HOME").map(Path::new);
    let temporary = environment.get("TMPDIR").unwrap_or("/tmp");
    // Shared memory is where POSIX semaphores live, as for Python's multiprocessing.
    let mut paths = vec![workspace.root.clone(), temporary.into(), "/dev/shm".into()];
    paths.extend(repository::data(&workspace.root));
    let listed = workspace.settings.sandbox.writable.iter();
    paths.extend(listed.map(|path| workspace.root.join(expand(workspace, path))));
    for (program, (variable, usual), caches) in CACHES {
        let folder = environment.get(variable).map(PathBuf::from);
        let Some(folder) = folder.or_else(|| Some(home?.join(usual))) else { continue };
        for cache in caches.iter().map(|cache| folder.join(cache)) {
            // A rule needs its folder to exist, and the program could not make it later.
            if !cache.exists() && is_installed(program, environment.get("PATH").unwrap_or_default())
            {
                fs::create_dir_all(&cache).ok();
            }
            paths.push(cache);
        }
        if *program == "cargo" {
            // Without its locks, cargo in two agents at once would corrupt the cache.
            paths.extend([".package-cache", ".package-cache-mutate"].map(|it| folder.join(it)));
        }
    }
    paths
}
