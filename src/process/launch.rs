//! Starts a program under a reaper, and in a sandbox if it has one.
//!
//! The reaper is a small `/bin/sh` parent, because a library cannot run its host's binary again.
//! It holds one end of a pipe, the lifeline. When the other end closes, whether a [`Process`] was
//! dropped or the runtime was killed, it ends the program and all of its descendants.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, ensure};
use rustix::io::FdFlags;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::sandbox::{self, Policy};
use super::{blocking, environment, worktree};
use crate::ports::Workspace;
use crate::settings::Settings;

const REAPER: &str = include_str!("reaper.sh");
/// Where the reaper finds its lifeline.
const LIFELINE: i32 = 3;

/// A program to start. Its environment is the settings' own, less every secret.
#[derive(Clone)]
pub(crate) struct Launch {
    words: Vec<OsString>,
    env: BTreeMap<String, String>,
    cwd: PathBuf,
    workspace: Option<Workspace>,
    writable: Vec<PathBuf>,
}

/// What a program's standard streams are joined to.
pub(super) enum Streams {
    Pipes,
    /// No input, and both outputs into this one.
    Merged(OwnedFd),
    /// A terminal, which becomes its controlling one.
    Terminal(OwnedFd),
}

impl Launch {
    /// `program`, in `workspace`'s working directory and sandbox.
    pub(crate) fn sandboxed(workspace: &Workspace, program: impl Into<OsString>) -> Self {
        let launch = Self::unconfined(&workspace.settings, program).cwd(&workspace.cwd);
        Self { workspace: Some(workspace.clone()), ..launch }
    }

    /// `program`, in the runtime's working directory and with no sandbox.
    pub(crate) fn unconfined(settings: &Settings, program: impl Into<OsString>) -> Self {
        Self {
            words: vec![program.into()],
            env: environment::scrubbed(settings),
            cwd: ".".into(),
            workspace: None,
            writable: Vec::new(),
        }
    }

    pub(crate) fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.words.extend(args.into_iter().map(Into::into));
        self
    }

    /// Adds variables, which are not scrubbed.
    pub(crate) fn envs(
        mut self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.env.extend(pairs.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    pub(crate) fn cwd(self, cwd: impl Into<PathBuf>) -> Self {
        Self { cwd: cwd.into(), ..self }
    }

    /// Lets it write an existing file or folder, even in a `read-only` sandbox.
    pub(crate) fn writable(mut self, path: impl Into<PathBuf>) -> Self {
        self.writable.push(path.into());
        self
    }

    /// Starts it with no input, and both of its outputs in one pipe.
    pub(crate) async fn merged(self) -> anyhow::Result<(Process, pipe::Receiver)> {
        let (reader, writer) = io::pipe()?;
        let process = self.start(Streams::Merged(writer.into())).await?;
        Ok((process, pipe::Receiver::from_owned_fd(reader.into())?))
    }

    /// Starts it on a new terminal.
    pub(crate) async fn terminal(
        self,
        size: pty_process::Size,
    ) -> anyhow::Result<(Process, pty_process::Pty)> {
        let (pty, pts) = pty_process::open()?;
        pty.resize(size)?;
        Ok((self.start(Streams::Terminal(pts.as_fd().try_clone_to_owned()?)).await?, pty))
    }

    pub(super) async fn start(self, streams: Streams) -> anyhow::Result<Process> {
        blocking(move || self.spawn(streams)).await
    }

    fn spawn(self, streams: Streams) -> anyhow::Result<Process> {
        ensure!(self.cwd.is_dir(), "The folder {} does not exist.", self.cwd.display());
        let mut command = Command::new("/bin/sh");
        // In a variable, the script stays out of `ps` and out of the reach of `pkill -f`.
        command.args(["-c", r#"eval "unset ROOKERY_REAPER; $ROOKERY_REAPER""#, "rookery-reaper"]);
        command.current_dir(&self.cwd).env_clear().envs(&self.env).env("ROOKERY_REAPER", REAPER);
        match self.workspace.as_ref().and_then(Policy::of) {
            Some(policy) => policy.also(self.writable).enforce(&mut command)?,
            None => sandbox::hide_runtime(),
        }
        command.args(&self.words);

        let on_terminal = matches!(streams, Streams::Terminal(_));
        let (stdin, stdout, stderr): (Stdio, Stdio, Stdio) = match streams {
            Streams::Pipes => (Stdio::piped(), Stdio::piped(), Stdio::piped()),
            Streams::Merged(fd) => (Stdio::null(), fd.try_clone()?.into(), fd.into()),
            Streams::Terminal(fd) => (fd.try_clone()?.into(), fd.try_clone()?.into(), fd.into()),
        };
        command.stdin(stdin).stdout(stdout).stderr(stderr);

        let (watched, lifeline) = io::pipe()?;
        // Moved above its final number, since `dup2` onto itself would leave it close-on-exec.
        let watched = rustix::io::fcntl_dupfd_cloexec(watched, LIFELINE + 1)?;
        // SAFETY: the closure only makes system calls, which is safe between fork and exec.
        unsafe { command.pre_exec(move || become_reaper(&watched, on_terminal)) };
        if let Some(lock) = self.workspace.as_ref().and_then(worktree::occupy) {
            // Above the numbers that scripts use, so that every descendant keeps it.
            let lock = rustix::io::fcntl_dupfd_cloexec(lock, 10)?;
            let inherit = move || Ok(rustix::io::fcntl_setfd(&lock, FdFlags::empty())?);
            // SAFETY: as above.
            unsafe { command.pre_exec(inherit) };
        }
        let child = command.spawn().with_context(|| format!("Cannot start {:?}", self.words[0]))?;
        Ok(Process { child, lifeline: Some(lifeline) })
    }
}

fn become_reaper(watched: &OwnedFd, on_terminal: bool) -> io::Result<()> {
    // A session of its own keeps the user's Ctrl-C and terminal away from it.
    let _leader = rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(_leader))?;
    if on_terminal {
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
    }
    // SAFETY: the call takes plain numbers, and `watched` is open.
    let result = unsafe { libc::dup2(watched.as_raw_fd(), LIFELINE) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A running program. Dropping it ends the program and its descendants.
pub(crate) struct Process {
    pub(super) child: Child,
    lifeline: Option<PipeWriter>,
}

impl Process {
    /// Waits until the program has exited and all that it left behind has been ended.
    pub(crate) async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await;
        self.lifeline = None;
        status
    }

    /// Has the whole tree sent SIGTERM and, a second later, SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.lifeline = None;
    }
}

/// `exit code 1`, or `exit code 137 (signal 9)` as shells report a signal.
pub(crate) fn describe(status: ExitStatus) -> String {
    match status.code().or(status.signal().map(|signal| signal + 128)).unwrap_or_default() {
        code @ 129..=159 => format!("exit code {code} (signal {})", code - 128),
        code => format!("exit code {code}"),
    }
}
