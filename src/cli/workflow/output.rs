//! What a workflow prints: its value, or a map's rows.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use futures::{TryStreamExt, future};
use rookery::workflow::WorkflowResult;
use rookery::{
    AgentKind, AgentQuery, AgentScope, AgentStatus, Finish, MapResults, StopReason, TreeId,
};
use serde_json::json;

use super::table::{Table, csv_line};
use crate::cli::exit::usage;
use crate::cli::format::{note, print_json, printable};
use crate::cli::site::Site;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(in crate::cli) enum Format {
    #[value(alias = "json")]
    Jsonl,
    Csv,
}

/// Prints what a finished workflow came to. Says whether that was its whole output.
pub(in crate::cli) async fn print_result(
    site: &Site,
    Finish { tree, outcome, .. }: &Finish,
    format: Option<Format>,
    has_run: bool,
) -> Result<bool> {
    let Some(outcome) = outcome.clone().filter(|_| tree.kind == AgentKind::Workflow) else {
        return Ok(false);
    };
    let result = WorkflowResult::from(outcome);
    let map = site.runtime().await?.map_results(tree.id).await?;
    if !site.flags.json {
        if has_run && result.reused + result.retried > 0 {
            note(format_args!("rookery: {} reused, {} retried", result.reused, result.retried));
        }
        summarise(site, tree.id, &result, map.as_ref());
    }
    match map {
        Some(map) => print_rows(site, map, format, true).await?,
        None if site.flags.json => return Ok(false),
        None if result.error.is_some() && result.value.is_null() => {}
        None => print_json(&result.value)?,
    }
    Ok(true)
}

fn summarise(site: &Site, tree: TreeId, result: &WorkflowResult, map: Option<&MapResults>) {
    let WorkflowResult { failed, agents_spawned, .. } = *result;
    for warning in &result.warnings {
        note(format_args!("rookery: failed: {warning}"));
    }

    let resume = site.command(format_args!("resume {tree}"));
    match map {
        Some(map)
            if result.stop_reason == StopReason::Error && map.total > agents_spawned as usize =>
        {
            note(format_args!(
                "rookery: that was {agents_spawned} of {total} rows; `{resume} --limit {total}` \
                 retries those that failed and does the rest",
                total = map.total
            ));
        }
        _ if result.error.is_some() => {}
        Some(map) if map.total > agents_spawned as usize => note(format_args!(
            "rookery: that was {agents_spawned} of {} rows; `{resume}` does the rest",
            map.total
        )),
        None if failed > 0 && result.value.get("roundsStarted").is_none() => {
            note(format_args!("rookery: {failed} failed; `{resume} --redo failed` retries them"));
        }
        _ => {}
    }
}

/// The rows of a map that have ended, or else the answers of the root's children that have.
pub(super) async fn print_so_far(site: &Site, tree: TreeId, format: Option<Format>) -> Result<()> {
    let runtime = site.runtime().await?;
    if let Some(map) = runtime.map_results(tree).await? {
        return print_rows(site, map, format, false).await;
    }
    if format == Some(Format::Csv) {
        return Err(usage(format!("{tree} is no map, so its results are not a table")));
    }
    let info = runtime.tree(tree).await?;
    if !info.status.is_finished() && !site.flags.json {
        note(format_args!("rookery: the tree is {}", info.standing()));
    }
    // A root that did all the work itself has the only answer.
    let scope = if info.agents > 1 { AgentScope::Children } else { AgentScope::Subtree };
    let mut children = runtime.all_agents(AgentQuery::new(tree.root(), scope));
    while let Some(child) = children.try_next().await? {
        if child.status == AgentStatus::Ready
            && let Some(outcome) = runtime.outcome(child.id).await?
        {
            print_json(&json!({
                "label": child.label,
                "phase": child.phase,
                "status": outcome.stop_reason,
                "result": outcome.result(),
                "error": outcome.error,
                "agent": child.id,
                "branch": outcome.branch,
            }))?;
        }
    }
    Ok(())
}

async fn print_rows(
    site: &Site,
    map: MapResults,
    format: Option<Format>,
    with_pending: bool,
) -> Result<()> {
    let is_csv = format.map_or(map.prefers_csv, |format| format == Format::Csv) && !site.flags.json;
    let table = is_csv.then(|| Table::new(&map));
    let (mut out, is_terminal) = (io::BufWriter::new(io::stdout()), io::stdout().is_terminal());
    let mut write = |line: String| {
        out.write_all(if is_terminal { printable(&line) } else { Cow::from(&line) }.as_bytes())
    };
    if let Some(table) = &table {
        write(csv_line(table.header())?)?;
    }
    let (mut rows, mut declined) =
        (map.rows(0).try_filter(|row| future::ready(row.status.is_some() || with_pending)), 0);
    while let Some(row) = rows.try_next().await? {
        declined += usize::from(is_csv && !row.declined.is_empty());
        write(match &table {
            Some(table) => csv_line(table.cells(&row))?,
            None => serde_json::to_string(&row)? + "\n",
        })?;
    }
    out.flush()?;
    if declined > 0 {
        note(format_args!(
            "rookery: {declined} row(s) had requests declined; --format jsonl lists them"
        ));
    }
    Ok(())
}
