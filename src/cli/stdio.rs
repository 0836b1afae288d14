//! `mcp`, `acp` and `sdk`: the servers that speak on standard input and output.

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::process::Stdio;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::detach;
use super::exit::usage;
use super::site::Site;
use super::workflow::Via;
use crate::serve::{acp, mcp, sdk, stdio};

#[derive(clap::Args)]
pub(super) struct Acp {
    /// Work in this folder, whichever one the client names, as when it is on another machine
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct Sdk {
    #[command(flatten)]
    place: Acp,
    /// DSH's clients start their runtime as `PROGRAM --profile sdk`.
    #[arg(hide = true, value_parser = ["sdk"])]
    profile: Option<String>,
}

fn bad_input(error: io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::InvalidData { usage(error) } else { error.into() }
}

pub(super) async fn acp(site: &Site, args: Acp) -> Result<()> {
    let builder = |settings| site.builder_with(settings);
    acp::serve(&site.settings, &builder, args.workspace.as_deref()).await.map_err(bad_input)
}

pub(super) async fn sdk(site: &Site, args: Sdk) -> Result<()> {
    let workspace = args.place.workspace.as_deref();
    let fixed = sdk::Fixed { workspace, model: site.flags.model.is_some() };
    sdk::serve(site.runtime().await?, fixed).await.map_err(bad_input)
}

/// Clients kill their MCP servers when they exit. So the process that a client starts only relays
/// to one in the background, which sees its input end, however that came about, and works on.
pub(super) async fn mcp(site: &Site, args: Via) -> Result<()> {
    if !site.flags.detached {
        return relay().await;
    }
    rustix::process::setsid()?;
    let runtime = site.runtime().await?;
    let workspace = std::env::current_dir()?.canonicalize()?;
    let private = [&site.folder, &site.db].into_iter().chain(&site.flags.config).cloned().collect();
    let server =
        mcp::Server { runtime: runtime.clone(), workspace, private, provider: args.provider };
    let served = server.run().await;
    if served.is_ok() {
        detach::close_streams()?;
    }
    while let Some(tree) = runtime.owned().pop() {
        // One tree's failed commit must not cut off the others.
        runtime.wait(tree).await.ok();
    }
    served
}

async fn relay() -> Result<()> {
    let mut server = tokio::process::Command::from(detach::twin()?)
        .stdin(Stdio::piped())
        .spawn()
        .context("cannot start the background process")?;
    let (mut input, output) = server.stdin.take().zip(server.stdout.take()).context("no pipes")?;
    let requests = async move {
        let mut messages = pin!(stdio::messages());
        while let Some(message) = messages.try_next().await? {
            if input.write_all((message + "\n").as_bytes()).await.is_err() {
                // The server has died. Its output ends too, and its exit code is passed on.
                return std::future::pending().await;
            }
        }
        Ok(())
    };
    let mut answers = pin!(async {
        let (mut lines, mut has_spoken) = (BufReader::new(output).lines(), false);
        while let Some(line) = lines.next_line().await? {
            has_spoken = true;
            stdio::write(line).await?;
        }
        io::Result::Ok(has_spoken)
    });
    let has_let_go = tokio::select! {
        ended = requests => {
            ended.map_err(bad_input)?;
            answers.await?
        }
        died = &mut answers => died.map(|_| false)?,
    };
    if has_let_go { Ok(()) } else { detach::pass_on(server.wait().await?) }
}
