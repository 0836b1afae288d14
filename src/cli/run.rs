//! `run` and `resume`.

use std::io::{self, Read};

use anyhow::Result;
use rookery::Revision;

use super::attend::{attend, attend_since};
use super::exit::usage;
use super::signals::Signals;
use super::site::Site;
use super::workflow::Again;

/// The library refuses a longer message, so there is no point in reading more.
const MAX_INPUT_BYTES: u64 = (64 << 20) + 1;

#[derive(clap::Args)]
pub(super) struct Run {
    /// What the agent is to do; `-` reads it from standard input
    task: String,
}

#[derive(clap::Args)]
pub(super) struct Resume {
    /// The tree's id or a prefix of it [default: this folder's latest]
    tree: Option<String>,
    #[command(flatten)]
    again: Again,
}

/// `argument`, or standard input if that is `-`.
pub(super) fn text(argument: String) -> Result<String> {
    let text = match argument.as_str() {
        "-" => io::read_to_string(io::stdin().take(MAX_INPUT_BYTES))
            .map_err(|error| usage(format!("cannot read standard input: {error}")))?,
        _ => argument,
    };
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(usage("the text is empty; say what the agent is to do")),
        trimmed => Ok(trimmed.to_owned()),
    }
}

pub(super) async fn run(site: &Site, args: Run) -> Result<()> {
    site.builder().check_model()?;
    let task = text(args.task)?;
    let signals = Signals::catch()?;
    let tree = site.runtime().await?.start(task).await?;
    attend(site, tree, signals).await
}

pub(super) async fn resume(site: &Site, args: Resume) -> Result<()> {
    let (runtime, tree) = (site.runtime().await?, site.find(args.tree.as_deref()).await?.tree());
    let signals = Signals::catch()?;
    let (since, format) = (runtime.tree(tree).await?.seq, args.again.format);
    let settings = site.changed_settings(tree).await?;
    runtime.resume_workflow(tree, Revision { settings, ..args.again.revision() }).await?;
    attend_since(site, tree, signals, Some(since), format).await
}
