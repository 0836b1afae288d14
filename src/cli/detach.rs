//! `--detach`: the same command runs in a second process, which lets go of the terminal once its
//! tree is durable. So a mistake in the command is still reported, with its exit code.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use rookery::TreeId;
use serde_json::json;

use super::exit::{Exit, FAILED};
use super::format::{note, print, print_json};
use super::site::Site;

/// This process's own command, for the background.
pub(super) fn twin() -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--detached").args(std::env::args_os().skip(1)).stdout(Stdio::piped());
    Ok(command)
}

pub(super) fn hand_over() -> Result<()> {
    let mut owner = twin()?.spawn().context("cannot start the background process")?;
    let mut said = Vec::new();
    owner.stdout.take().context("it has no output")?.read_to_end(&mut said)?;
    if !said.is_empty() {
        return Ok(io::stdout().write_all(&said)?);
    }
    pass_on(owner.wait()?)
}

/// Ends as the background process did. It has printed the cause itself.
pub(super) fn pass_on(status: ExitStatus) -> Result<()> {
    match status.code() {
        Some(0) => Ok(()),
        None => bail!("the background process ended with {status}"),
        Some(code) => {
            let code = code.try_into().unwrap_or(FAILED);
            Err(Exit { code, cause: String::new(), next: None }.into())
        }
    }
}

pub(super) fn let_go(site: &Site, tree: TreeId) -> Result<()> {
    rustix::process::setsid()?;
    if site.flags.json {
        print_json(&json!({ "id": tree }))?;
    } else {
        note(format_args!(
            "rookery: running in the background; watch it with `{}`",
            site.command(format_args!("tree {tree}"))
        ));
        print(&tree.to_string())?;
    }
    close_streams()
}

/// Whoever reads this process's output sees it end.
pub(super) fn close_streams() -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(rustix::stdio::dup2_stdout(&null)?)
}
