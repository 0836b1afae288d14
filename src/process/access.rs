//! Which files the file tools may touch. Everything here blocks.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::sandbox::{self, Policy};
use crate::ports::Workspace;

/// As many links as Linux follows.
pub(super) const MAX_LINKS: u32 = 40;

/// The absolute path that the model means by `given`.
pub(crate) fn absolute(workspace: &Workspace, given: &str) -> PathBuf {
    workspace.cwd.join(expand(workspace, given.as_ref()))
}

/// `path`, with a leading `~` as the home folder.
pub(super) fn expand(workspace: &Workspace, path: &Path) -> PathBuf {
    let home = workspace.settings.environment.get("HOME").map(Path::new);
    path.strip_prefix("~")
        .ok()
        .zip(home)
        .map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

/// Where `given` leads, whether or not anything is there, unless that is private.
pub(crate) fn locate(workspace: &Workspace, given: &str) -> anyhow::Result<PathBuf> {
    let path = resolve(&absolute(workspace, given), MAX_LINKS)
        .with_context(|| format!("Cannot reach {given}"))?;
    ensure!(
        !is_private(workspace, &path),
        "{given} is refused: file tools never touch Rookery's store, its config or /proc."
    );
    Ok(path)
}

pub(crate) fn is_private(workspace: &Workspace, path: &Path) -> bool {
    // The tree's own folder holds its saved output and its worktrees.
    let is_own = || workspace.spill.parent().is_some_and(|home| path.starts_with(home));
    path.starts_with("/proc")
        || (workspace.private.iter().any(|private| path.starts_with(private)) && !is_own())
}

/// The policy under which `path` may be written; none with full access.
pub(crate) fn permit_write(
    workspace: &Workspace,
    path: &Path,
    given: &str,
) -> anyhow::Result<Option<Policy>> {
    let Some((policy, rule)) = Policy::of(workspace).zip(sandbox::rule(workspace.sandbox)) else {
        return Ok(None);
    };
    ensure!(policy.permits(path), "Writing {given} is denied: {rule}.");
    ensure!(
        !path.iter().any(|name| name.eq_ignore_ascii_case(".git")),
        "Writing {given} is denied: git's hooks and config run outside the sandbox, so file tools \
         write under .git only when sandbox.mode is full-access."
    );
    Ok(Some(policy))
}

/// Opens a regular file, if there is anything at `path`.
pub(crate) fn open(path: &Path, given: &str) -> anyhow::Result<Option<(File, Metadata)>> {
    // Opening a FIFO would otherwise wait for a writer.
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW | libc::O_NOCTTY;
    let file = match File::options().read(true).custom_flags(flags).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.with_context(|| format!("Cannot open {given}"))?,
    };
    match file.metadata()? {
        metadata if metadata.is_file() => Ok(Some((file, metadata))),
        metadata if metadata.is_dir() => bail!("{given} is a folder. List its files with glob."),
        _ => bail!("{given} is not a regular file."),
    }
}

/// Like `canonicalize`, but the end of the path, or of a link in it, need not exist.
fn resolve(path: &Path, links: u32) -> io::Result<PathBuf> {
    let missing = match path.canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound && links > 0 => error,
        resolved => return resolved,
    };
    let (Some(parent), Some(Component::Normal(name))) =
        (path.parent(), path.components().next_back())
    else {
        return Err(missing);
    };
    let parent = resolve(parent, links)?;
    match parent.join(name).read_link() {
        Ok(target) => resolve(&parent.join(target), links - 1),
        Err(_) => Ok(parent.join(name)),
    }
}
