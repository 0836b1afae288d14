//! Shell commands, run to their end.

use std::collections::BTreeMap;
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::capture::Capture;
use super::{Launch, Process, describe, sandbox};
use crate::ports::Workspace;

const CHECK_TIMEOUT: Duration = Duration::from_secs(3600);
const CHECK_BYTES: usize = 16 << 10;
/// Room in a result for the notes beside the output, apart from the path of the saved copy.
const NOTE_BYTES: usize = 400;
const CHUNK_BYTES: usize = 64 << 10;

/// Tells programs that no person is watching.
pub(crate) const UNATTENDED: [(&str, &str); 6] = [
    ("NO_COLOR", "1"),
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
];

/// What a command came to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Finished {
    pub(crate) success: bool,
    /// Its head and tail, ending in the exit code or the timeout if it failed.
    pub(crate) output: String,
}

/// Runs a `--check` command. Dropping the future kills it.
pub(crate) async fn check(
    workspace: &Workspace,
    command: &str,
    env: &BTreeMap<String, String>,
) -> Finished {
    let finished =
        run(workspace, bash(workspace, command).envs(env), CHECK_TIMEOUT, CHECK_BYTES).await;
    finished.unwrap_or_else(|error| Finished { success: false, output: format!("{error:#}") })
}

/// `bash -c command`, in `workspace`'s sandbox.
pub(crate) fn bash(workspace: &Workspace, command: &str) -> Launch {
    Launch::sandboxed(workspace, "bash").args(["-c", "--", command]).envs(UNATTENDED)
}

/// Runs `launch` for `timeout` at most, and keeps `cap` bytes of what it prints.
pub(crate) async fn run(
    workspace: &Workspace,
    launch: Launch,
    timeout: Duration,
    cap: usize,
) -> anyhow::Result<Finished> {
    let notes = NOTE_BYTES + workspace.spill.as_os_str().len();
    let mut capture = Capture::new(cap.saturating_sub(notes).max(cap / 2), workspace);
    let mut running = Running::start(launch).await?;
    let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
    let mut timed_out = false;
    loop {
        tokio::select! {
            chunk = running.read() => match chunk? {
                [] => break,
                chunk => capture.push(chunk).await,
            },
            () = &mut deadline, if !timed_out => {
                timed_out = true;
                running.process.kill();
            }
        }
    }
    let status = running.process.wait().await?;
    let mut output = capture.finish().await;
    if let Some(denial) = denial(workspace, &output) {
        note(&mut output, &denial);
    }
    if timed_out {
        note(&mut output, &format!("timed out after {} s, and was killed", timeout.as_secs_f64()));
    } else if !status.success() {
        note(&mut output, &describe(status));
    }
    Ok(Finished { success: status.success() && !timed_out, output })
}

/// Adds a line in brackets, which sets the runtime's words apart from a program's.
pub(crate) fn note(output: &mut String, note: &str) {
    if !output.is_empty() && !output.ends_with('\n') {
        output.push('\n');
    }
    *output += &format!("[{note}]");
}

/// Names the setting, if `output` reads as though the sandbox refused something.
pub(crate) fn denial(workspace: &Workspace, output: &str) -> Option<String> {
    let signs = ["ermission denied", "EACCES", "peration not permitted"];
    let rule = sandbox::rule(workspace.sandbox)?;
    let is_denied = signs.iter().any(|sign| output.contains(sign));
    is_denied.then(|| format!("if a write was denied: {rule}"))
}

/// A command and its output. Dropping it kills the command.
pub(crate) struct Running {
    pub(crate) process: Process,
    output: pipe::Receiver,
    chunk: Vec<u8>,
    status: Option<ExitStatus>,
}

impl Running {
    pub(crate) async fn start(launch: Launch) -> anyhow::Result<Self> {
        let (process, output) = launch.merged().await?;
        Ok(Self { process, output, chunk: Vec::with_capacity(CHUNK_BYTES), status: None })
    }

    /// The next piece of output, or nothing at its end. Cancelling it loses none.
    pub(crate) async fn read(&mut self) -> io::Result<&[u8]> {
        self.chunk.clear();
        if self.status.is_none() {
            tokio::select! {
                read = self.output.read_buf(&mut self.chunk) => return read.map(|_| &*self.chunk),
                status = self.process.wait() => self.status = Some(status?),
            }
        }
        // A process that escaped the reaper may hold the pipe open, so take only what is there.
        self.chunk.resize(CHUNK_BYTES, 0);
        let length = rustix::io::read(&self.output, &mut self.chunk[..]).unwrap_or(0);
        Ok(&self.chunk[..length])
    }
}
