//! `workflow`, `ralph`, `map` and `results`.

mod narrate;
mod output;
mod table;

use std::fs;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use anyhow::Result;
use rookery::log::Seq;
use rookery::workflow::Workflow;
use rookery::{Revision, TreeRequest};
use serde_json::Value;

pub(super) use self::narrate::Narrator;
pub(super) use self::output::{Format, print_result};
use super::attend::attend_since;
use super::exit::usage;
use super::signals::Signals;
use super::site::Site;

/// The highest row that `--redo` can name, which bounds what a range costs.
const MAX_ROW: u32 = 1_000_000;

#[derive(clap::Args)]
pub(super) struct Script {
    /// The script: the body of an async JavaScript function
    file: PathBuf,
    /// The script's `args`, or a file that holds them
    #[arg(long, value_name = "JSON", value_parser = json)]
    args: Option<Value>,
    /// The most agents that it may ask for [default: limits.max_agents]
    #[arg(long, value_name = "N")]
    max_total_agents: Option<NonZeroU32>,
    #[command(flatten)]
    pub(super) via: Via,
}

#[derive(clap::Args)]
pub(super) struct Ralph {
    /// What to achieve; `-` reads it from standard input
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    objective: Option<String>,
    /// A file that holds the objective. It is read again each round
    #[arg(long, value_name = "PROMPT.md")]
    file: Option<PathBuf>,
    /// The most rounds before it gives up
    #[arg(long, value_name = "N", default_value_t = rookery::workflow::Ralph::ROUNDS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_rounds: u32,
    /// A command that must exit 0 before `complete` counts
    #[arg(long, value_name = "CMD", value_parser = command)]
    check: Option<String>,
    /// Commit the workspace after each round
    #[arg(long)]
    commit: bool,
    #[command(flatten)]
    pub(super) via: Via,
}

#[derive(clap::Args)]
pub(super) struct Map {
    /// The rows: CSV, JSON, JSON Lines or plain lines; `-` reads them from standard input
    file: PathBuf,
    /// Each row's task, with {column} or {item} to fill in
    #[arg(long, value_name = "TEMPLATE", allow_hyphen_values = true)]
    prompt: String,
    /// The JSON Schema of each result, or a file that holds it
    #[arg(long, value_name = "JSON", value_parser = json)]
    schema: Option<Value>,
    /// How to print the results
    #[arg(long, default_value = "jsonl")]
    format: Format,
    /// Each row's only tools; '' for none [default: all but those that delegate]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tools: Option<Vec<String>>,
    /// Give each row a git branch of its own
    #[arg(long, value_parser = ["worktree"], num_args = 0..=1, default_missing_value = "worktree")]
    isolation: Option<String>,
    /// A command that must exit 0 before a row's answer counts, in three attempts. It finds the
    /// row in $ROW_ITEM, and a cell in $ROW_COLUMN
    #[arg(long, value_name = "CMD", value_parser = command)]
    check: Option<String>,
    /// The longest that a row may work
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<NonZeroU64>,
    /// Try only the first rows; `resume` does the rest
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    #[command(flatten)]
    pub(super) via: Via,
}

#[derive(clap::Args)]
pub(super) struct Via {
    /// What runs the agents, such as codex or claude-code [default: Rookery's own loop]
    #[arg(long, value_name = "NAME")]
    pub(super) provider: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Results {
    /// The tree's id or a prefix of it [default: this folder's latest]
    tree: Option<String>,
    /// How to print a map's rows [default: as the map did]
    #[arg(long)]
    format: Option<Format>,
}

/// The flags of `resume` that concern workflows.
#[derive(clap::Args)]
pub(super) struct Again {
    /// A map's rows to run again, such as 3,7,10-12; or `failed` for a script's failed agents
    #[arg(long, value_name = "ROWS", value_parser = redo)]
    redo: Option<Revision>,
    /// Extend a map's trial to this many rows
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// How to print a map's rows [default: as the map did]
    #[arg(long)]
    pub(super) format: Option<Format>,
}

impl Again {
    pub(super) fn revision(self) -> Revision {
        Revision { limit: self.limit.map(usize::from), ..self.redo.unwrap_or_default() }
    }
}

/// JSON text, or the name of a file of it.
fn json(argument: &str) -> Result<Value, String> {
    let (text, fault) = match fs::read_to_string(argument.trim_start_matches('@')) {
        Ok(text) => (text, "the file is not JSON"),
        Err(_) => (argument.to_owned(), "it is neither JSON nor a readable UTF-8 file"),
    };
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("{fault}: {error}"))
}

/// An unset shell variable must not become a check that always passes.
fn command(argument: &str) -> Result<String, &'static str> {
    if argument.trim().is_empty() { Err("the command is empty") } else { Ok(argument.into()) }
}

fn redo(argument: &str) -> Result<Revision, String> {
    let mut revision = Revision::default();
    for part in argument.split(',').map(str::trim) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.trim().parse::<u32>(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last && last <= MAX_ROW => {
                revision.redo.extend(first..=last);
            }
            _ if part == "failed" => revision.retry = true,
            _ => return Err(format!("`{part}` is not a row, a range of rows or `failed`")),
        }
    }
    Ok(revision)
}

pub(super) async fn script(site: &Site, args: Script) -> Result<()> {
    let mut workflow = Workflow::file(&args.file).map_err(usage)?;
    if let Some(value) = args.args {
        workflow = workflow.args(value);
    }
    if let Some(most) = args.max_total_agents {
        workflow = workflow.max_total_agents(most.get());
    }
    start(site, workflow, args.via).await
}

pub(super) async fn ralph(site: &Site, args: Ralph) -> Result<()> {
    let ralph = match args.file {
        Some(file) => rookery::workflow::Ralph::file(file),
        None => {
            rookery::workflow::Ralph::new(&super::run::text(args.objective.unwrap_or_default())?)
        }
    };
    let mut ralph = ralph.map_err(usage)?;
    (ralph.max_rounds, ralph.check, ralph.commit) = (args.max_rounds, args.check, args.commit);
    start(site, ralph.into(), args.via).await
}

pub(super) async fn map(site: &Site, args: Map) -> Result<()> {
    let mut map = rookery::workflow::Map::file(&args.file, &args.prompt).map_err(usage)?;
    map.tools = args.tools.map(|names| {
        names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
    });
    (map.schema, map.check, map.isolated) = (args.schema, args.check, args.isolation.is_some());
    (map.timeout_s, map.limit) = (args.timeout.map(u64::from), args.limit.map(usize::from));
    map.prefers_csv = args.format == Format::Csv;
    start(site, map.into(), args.via).await
}

async fn start(site: &Site, mut workflow: Workflow, via: Via) -> Result<()> {
    match via.provider {
        Some(provider) => workflow = workflow.subagent_provider(provider),
        None => site.builder().check_model()?,
    }
    let signals = Signals::catch()?;
    let tree = site.runtime().await?.start_workflow(workflow, TreeRequest::default()).await?;
    attend_since(site, tree, signals, Some(Seq(0)), None).await
}

pub(super) async fn results(site: &Site, args: Results) -> Result<()> {
    let tree = site.find(args.tree.as_deref()).await?.tree();
    output::print_so_far(site, tree, args.format).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_to_redo_are_numbers_and_ranges() {
        assert_eq!(redo("3, 7,10-12").unwrap().redo, [3, 7, 10, 11, 12]);
        for wrong in ["", "3,", "-1", "5-3", "1-2-3", "0-4000000000", "x"] {
            assert!(redo(wrong).is_err(), "{wrong}");
        }
    }
}
