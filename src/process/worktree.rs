//! A git worktree for each isolated agent, and the branch that it hands back.
//!
//! A worktree's folder is deleted only while a marker beside it says that it holds no work. The
//! marker is there while the folder is being filled and after its changes are committed, so a
//! crash at any point leaves either a whole worktree or one that is known to be scrap.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tokio::sync::Mutex;

use super::{Launch, access, blocking, make_private, repository, sandbox, shell};
use crate::ports::Workspace;
use crate::types::{AgentId, SandboxMode};

const GIT: &str = include_str!("worktree/git.sh");
const TIMEOUT: Duration = Duration::from_secs(1800);
const OUTPUT_BYTES: usize = 4096;
/// How long programs get to end. Only one that has escaped its reaper takes over a second.
const VACATE: Duration = Duration::from_secs(10);
/// The extension of the list, beside a worktree, of what file tools wrote in it.
const WRITTEN: &str = "written";

/// Git fails when it lists the worktrees while one is half added or half removed.
static REGISTRY: Mutex<()> = Mutex::const_new(());

/// The commit that `workspace` has checked out. Without one, [`open`] fails and says why.
pub(crate) async fn head(workspace: &Workspace) -> Option<String> {
    let said = run(workspace, git(workspace, ["head"])).await.ok()?;
    said.lines().next_back().map(Into::into)
}

/// Ensures that `target` is in a worktree on its owner's branch, which starts from `base`, or
/// else from `source`'s HEAD, unless it exists.
pub(crate) async fn open(
    source: &Workspace,
    target: &Workspace,
    owner: AgentId,
    base: Option<&str>,
) -> anyhow::Result<()> {
    let site = Site::new(source, target, owner)?;
    if site.files(|site| Ok(site.is_whole())).await? {
        return Ok(());
    }
    let made = async {
        ensure_writable(source)?;
        site.files(Site::scrap).await?;
        let registry = REGISTRY.lock().await;
        site.files(Site::unregister).await?;
        site.files(|site| Ok(fs::create_dir(&site.folder)?)).await?;
        let add = git(source, ["add".as_ref(), site.branch.as_ref(), site.folder.as_os_str()]);
        run(source, add.args([base.unwrap_or("HEAD")]).writable(&site.folder)).await?;
        drop(registry);
        run(source, site.git(source, ["fill"])).await?;
        // Git has no empty or untracked folders to check out.
        let cwd = target.cwd.clone();
        site.files(|site| Ok(fs::create_dir_all(cwd).and_then(|()| site.unmark())?)).await
    };
    made.await.context("Cannot make a git worktree")
}

/// Commits the changes in `owner`'s worktree and removes its folder, once the programs in it,
/// which have been told to end, are gone. Gives the branch, if that holds work. After an error
/// no work has been deleted.
pub(crate) async fn close(
    source: &Workspace,
    target: &Workspace,
    owner: AgentId,
    label: &str,
) -> anyhow::Result<Option<String>> {
    let site = Site::new(source, target, owner)?;
    if site.files(|site| Ok(site.is_whole())).await? {
        let saved = async {
            site.files(Site::await_vacancy).await?;
            site.files(Site::unlock).await?;
            let message = format!("{label}\n\nThe work of agent {owner}.");
            let save = site.git(source, ["save", &site.branch, &message]).args([site.written()]);
            let said = run(source, save).await?;
            match said.lines().find_map(|line| line.strip_prefix("nested: ")) {
                Some(path) => bail!("{path} is a repository of its own, which it cannot hold"),
                None => Ok(()),
            }
        };
        saved.await.with_context(|| {
            let (folder, branch) = (site.folder.display(), &site.branch);
            format!("The work is kept in {folder}, since not all of it is on branch {branch}")
        })?;
    } else if site.files(|site| Ok(site.data().is_err())).await? {
        // With no repository it was never opened, and the agent has failed with that cause.
        return Ok(None);
    }
    let removed = async {
        site.files(Site::scrap).await?;
        let _registry = REGISTRY.lock().await;
        site.files(|site| site.unregister().and_then(|()| Ok(site.unmark()?))).await
    };
    if let Err(error) = removed.await {
        tracing::warn!("{} holds no work, but cannot be removed: {error:#}", site.folder.display());
    }
    let said = run(source, git(source, ["settle", &site.branch])).await;
    let said = said.with_context(|| format!("Any work is on branch {}", site.branch))?;
    Ok(said.contains("holds work").then_some(site.branch))
}

/// The top of the worktree that `workspace` is in, if it is in one of its tree's.
fn folder_of(workspace: &Workspace) -> Option<&Path> {
    let all = workspace.spill.with_file_name("worktrees");
    workspace.root.ancestors().find(|folder| folder.parent() == Some(&all))
}

/// A lock for a program in a worktree to inherit. [`close`] waits until nothing holds it. Blocks.
pub(super) fn occupy(workspace: &Workspace) -> Option<File> {
    lock_file(folder_of(workspace)?).filter(|file| file.try_lock_shared().is_ok())
}

fn lock_file(folder: &Path) -> Option<File> {
    Some(access::open(&folder.join(".git"), ".git").ok()??.0)
}

/// Notes that a file tool writes `path`, which makes it work even if git ignores it. Blocks.
pub(crate) fn note_written(workspace: &Workspace, path: &Path) -> io::Result<()> {
    let Some(folder) = folder_of(workspace) else { return Ok(()) };
    let Ok(path) = path.strip_prefix(folder) else { return Ok(()) };
    let mut list =
        File::options().append(true).create(true).open(folder.with_extension(WRITTEN))?;
    list.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat())?;
    list.sync_all()
}

/// Commits every change in `workspace`, and says whether there was any.
pub(crate) async fn commit_all(workspace: &Workspace, message: &str) -> anyhow::Result<bool> {
    ensure_writable(workspace)?;
    let private = workspace.private.iter().map(PathBuf::as_path).chain(workspace.spill.parent());
    let private = private.filter_map(|path| path.strip_prefix(&workspace.root).ok());
    let said = run(workspace, git(workspace, ["commit", message]).args(private)).await;
    Ok(said.context("Cannot commit")?.lines().any(|line| line == "committed"))
}

fn ensure_writable(workspace: &Workspace) -> anyhow::Result<()> {
    match sandbox::rule(workspace.sandbox) {
        Some(rule) if workspace.sandbox == SandboxMode::ReadOnly => bail!(rule),
        _ => Ok(()),
    }
}

/// A function of `git.sh`, at the root of `workspace` and in its sandbox.
fn git(workspace: &Workspace, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Launch {
    let words = words.into_iter().map(|word| word.as_ref().to_owned());
    shell::bash(workspace, GIT).args(["git.sh"]).args(words).cwd(&workspace.root)
}

async fn run(workspace: &Workspace, git: Launch) -> anyhow::Result<String> {
    let finished = shell::run(workspace, git, TIMEOUT, OUTPUT_BYTES).await?;
    ensure!(finished.success, "{}", finished.output);
    Ok(finished.output)
}

/// The names and places of one agent's worktree.
#[derive(Clone)]
struct Site {
    source: PathBuf,
    owner: String,
    branch: String,
    /// The top of the checkout. The agent's root is below it if the tree's is below its own top.
    folder: PathBuf,
    marker: PathBuf,
}

impl Site {
    fn new(source: &Workspace, target: &Workspace, owner: AgentId) -> anyhow::Result<Self> {
        let owner = owner.to_string();
        let folder = target.root.ancestors().find(|folder| folder.ends_with(&owner));
        let folder = folder.context("the workspace is not this agent's worktree")?.to_owned();
        let (branch, marker) = (format!("rookery/{owner}"), folder.with_extension("scrap"));
        Ok(Self { source: source.root.clone(), owner, branch, folder, marker })
    }

    /// A function of `git.sh`, in the worktree. Git must not look above it for a repository.
    fn git<const N: usize>(&self, source: &Workspace, words: [&str; N]) -> Launch {
        git(source, words).cwd(&self.folder).writable(&self.folder).envs([("GIT_DIR", ".git")])
    }

    async fn files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let site = self.clone();
        blocking(move || work(&site)).await
    }

    fn is_whole(&self) -> bool {
        self.folder.exists() && !self.marker.exists()
    }

    fn data(&self) -> anyhow::Result<PathBuf> {
        repository::data(&self.source).with_context(|| {
            let source = self.source.display();
            format!(
                "{source} is not in a git repository. Run `git init` and commit, or do \
                without isolation."
            )
        })
    }

    fn written(&self) -> PathBuf {
        self.folder.with_extension(WRITTEN)
    }

    fn await_vacancy(&self) -> anyhow::Result<()> {
        let (Some(file), began) = (lock_file(&self.folder), Instant::now()) else { return Ok(()) };
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < VACATE {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Marks the folder as holding no work, and deletes it.
    fn scrap(&self) -> anyhow::Result<()> {
        self.data()?;
        make_private(self.parent())?;
        fs::write(&self.marker, "")?;
        absent(fs::remove_file(self.written()))?;
        Ok(absent(fs::remove_dir_all(&self.folder))?)
    }

    /// Durably, or a power cut could bring the marker back beside new work.
    fn unmark(&self) -> io::Result<()> {
        fs::remove_file(&self.marker)?;
        File::open(self.parent())?.sync_all()
    }

    fn parent(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    /// Unlike `git worktree prune`, this leaves the user's own worktrees alone.
    fn unregister(&self) -> anyhow::Result<()> {
        self.unlock()?;
        Ok(absent(fs::remove_dir_all(self.data()?.join("worktrees").join(&self.owner)))?)
    }

    /// Removes the locks of a git that was killed. The agent has no process left to hold them.
    fn unlock(&self) -> anyhow::Result<()> {
        let (data, Self { owner, branch, .. }) = (self.data()?, self);
        let locks = [
            format!("refs/heads/{branch}.lock"),
            format!("refs/starts/{branch}.lock"),
            format!("worktrees/{owner}/index.lock"),
            format!("worktrees/{owner}/HEAD.lock"),
        ];
        for lock in locks {
            fs::remove_file(data.join(lock)).ok();
        }
        Ok(())
    }
}

fn absent(removed: io::Result<()>) -> io::Result<()> {
    removed
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
