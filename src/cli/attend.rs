//! Seeing a tree through: progress while it runs, a pause on a signal, and its result at the end.

use std::time::Duration;

use anyhow::Result;
use futures::{TryFutureExt, TryStreamExt};
use rookery::log::Seq;
use rookery::{
    AgentKind, AgentQuery, AgentScope, Finish, Outcome, Pause, PauseCause, TreeId, TreeInfo,
    TreeStatus,
};
use serde_json::json;

use super::exit::{Exit, FAILED, PAUSED};
use super::format::{self, note, print, print_json};
use super::signals::Signals;
use super::site::Site;
use super::workflow::{self, Format, Narrator};
use super::{control, detach, progress};

/// How long work in flight may go on after a signal. A second signal ends the wait.
const GRACE: Duration = Duration::from_secs(5);

/// Runs until `tree` is quiet, and prints what it came to.
pub(super) async fn attend(site: &Site, tree: TreeId, signals: Signals) -> Result<()> {
    attend_since(site, tree, signals, None, None).await
}

/// As [`attend`]. A workflow's lines are shown from `since` on, and a map's rows in `format`.
pub(super) async fn attend_since(
    site: &Site,
    tree: TreeId,
    mut signals: Signals,
    since: Option<Seq>,
    format: Option<Format>,
) -> Result<()> {
    let runtime = site.runtime().await?;
    let mut narrator = Narrator::new(site, tree, since).await?;
    if site.flags.detached {
        detach::let_go(site, tree)?;
    } else if !site.flags.json {
        note(format_args!("rookery: tree {tree}"));
    }
    let progress = async {
        progress::show(site, tree, &mut narrator).await.ok();
        std::future::pending().await
    };
    let (finish, signal) = tokio::select! {
        biased;
        finish = runtime.wait(tree) => (finish, None),
        code = signals.next() => {
            let patience = async {
                tokio::time::sleep(Duration::from_millis(200)).await;
                note("rookery: pausing; waiting for work in flight (Ctrl-C again to cut it off)");
                tokio::time::timeout(GRACE, signals.next()).await.ok();
            };
            (runtime.pause(tree, patience).and_then(|()| runtime.wait(tree)).await, Some(code))
        }
        never = progress => never,
    };
    let resume = site.command(format_args!("resume {tree}"));
    let finish = finish.map_err(|error| Exit {
        code: PAUSED,
        cause: format!("{error}. Every committed step is kept"),
        next: Some(resume),
    })?;
    narrator.news(runtime).await?.iter().for_each(note);
    if !workflow::print_result(site, &finish, format, since != Some(finish.tree.seq)).await? {
        print_result(site, &finish).await?;
    }
    conclude(site, &finish, signal).await
}

async fn print_result(site: &Site, Finish { tree, outcome, .. }: &Finish) -> Result<()> {
    let completed = outcome.as_ref().filter(|outcome| outcome.is_completed());
    if site.flags.json {
        let result = completed.map(Outcome::result);
        let mut report = json!(tree);
        (report["result"], report["outcome"]) = (json!(result), json!(outcome));
        print_json(&report)?;
    } else if let Some(outcome) = completed {
        print(&outcome.answer())?;
    }
    Ok(())
}

/// Turns how a tree stands into an exit code, a cause and the next command.
async fn conclude(
    site: &Site,
    Finish { tree, outcome, .. }: &Finish,
    signal: Option<u8>,
) -> Result<()> {
    let id = tree.id;
    let resume = site.command(format_args!("resume {id}"));
    let (code, cause, next) = match (tree.status, &tree.pause, outcome) {
        (TreeStatus::Completed, ..) if site.flags.json => return Ok(()),
        (TreeStatus::Completed, ..) => {
            note(format_args!(
                "rookery: completed · {}",
                format::totals(tree).trim_start_matches("0 working, ")
            ));
            return Ok(());
        }
        (_, Some(pause), _) => {
            let (cause, next) = paused(site, tree, pause, resume).await?;
            (signal.unwrap_or(PAUSED), cause, next)
        }
        (_, _, Some(outcome)) => {
            let mut cause = format!(
                "{}: {}",
                outcome.stop_reason,
                outcome.error.as_deref().unwrap_or_default()
            );
            if !outcome.text.is_empty() && tree.kind != AgentKind::Workflow {
                cause += &format!("\npartial output:\n{}", outcome.text);
            }
            let is_stopped = tree.status == TreeStatus::Stopped && tree.kind == AgentKind::Agent;
            (
                FAILED,
                cause,
                if is_stopped { site.command(format_args!("send {id} MESSAGE")) } else { resume },
            )
        }
        _ => (signal.unwrap_or(PAUSED), "the process that ran it has gone".into(), resume),
    };
    Err(Exit { code, cause, next: Some(next) }.into())
}

/// Why `tree` is paused, and the command that gets it past that.
async fn paused(
    site: &Site,
    tree: &TreeInfo,
    pause: &Pause,
    resume: String,
) -> Result<(String, String)> {
    let runtime = site.runtime().await?;
    let (mut cause, mut next) = (format!("paused: {}", pause.message), resume);
    if tree.kind == AgentKind::Workflow {
        cause += &format!(
            "\n`{}` prints what has ended so far",
            site.command(format_args!("results {}", tree.id))
        );
    }
    match pause.cause {
        PauseCause::Budget => {
            let cap = runtime.tree_settings(tree.id).await?.limits.max_tokens;
            let is_tokens = cap.is_some_and(|cap| tree.usage.tokens() >= cap);
            let setting = if is_tokens { "max_tokens" } else { "max_cost_usd" };
            next += &format!(" --set limits.{setting}=MORE");
        }
        PauseCause::Approval => {
            let mut agents =
                runtime.all_agents(AgentQuery::new(tree.id.root(), AgentScope::Working));
            while let Some(agent) = agents.try_next().await? {
                if let Some(asked) = control::approval_id(&agent) {
                    cause += &format!("\n  {}", control::approval_line(site, &agent));
                    next = site.command(format_args!("approve {asked}"));
                }
            }
        }
        PauseCause::Operator | PauseCause::Endpoint => {}
    }
    Ok((cause, next))
}
