//! Numbers, times and untrusted text, as a terminal shows them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use rookery::{AgentId, AgentInfo, AgentStatus, Hold, Timestamp, TreeInfo, Usage};
use serde::Serialize;

/// `text` without the control characters that could drive a terminal.
pub(super) fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |letter: char| letter.is_control() && !matches!(letter, '\n' | '\t');
    match text.contains(is_unsafe) {
        true => text.replace("\r\n", "\n").replace(is_unsafe, "\u{fffd}").into(),
        false => text.into(),
    }
}

/// Prints a result. A program that reads it gets it exactly; a terminal gets it harmless.
pub(super) fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let text = if out.is_terminal() { printable(text) } else { text.into() };
    writeln!(out, "{text}")
}

pub(super) fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(&serde_json::to_string(value)?)
}

/// Prints a line of progress. A closed standard error must not end a run.
pub(super) fn note(text: impl std::fmt::Display) {
    writeln!(io::stderr(), "{}", printable(&text.to_string())).ok();
}

/// `word` as a shell reads it back.
pub(super) fn quoted(word: &str) -> String {
    match word.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

pub(super) fn duration(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Tokens, marked with `~` if some are estimated.
pub(super) fn tokens(usage: &Usage) -> String {
    let mark = if usage.estimated { "~" } else { "" };
    match usage.tokens() {
        count @ ..1000 => format!("{mark}{count}"),
        count @ ..1_000_000 => format!("{mark}{:.1}k", count as f64 / 1e3),
        count => format!("{mark}{:.1}M", count as f64 / 1e6),
    }
}

/// The cost, or nothing if no price is known.
pub(super) fn cost(usage: &Usage) -> String {
    match usage.cost_usd {
        0.0 => String::new(),
        cost @ ..1.0 => format!("${cost:.3}"),
        cost => format!("${cost:.2}"),
    }
}

/// How far a tree has come, in one line.
pub(super) fn totals(tree: &TreeInfo) -> String {
    let (ended, usage) = (tree.agents - tree.working, &tree.usage);
    let line = format!(
        "{} working, {ended} ended, {} tokens {}",
        tree.working,
        tokens(usage),
        cost(usage)
    );
    line.trim_end().to_owned()
}

pub(super) const AGENT_COLUMNS: &str =
    "ID               STATUS      SILENT  TOKENS     COST  AGENT";

/// One row under [`AGENT_COLUMNS`]. Tokens and cost include the agent's descendants.
pub(super) fn agent_row(agent: &AgentInfo, tree: &TreeInfo, now: Timestamp) -> String {
    let status = match (agent.status, agent.stop_reason) {
        (AgentStatus::Ready, Some(reason)) => reason.to_string(),
        (AgentStatus::Running, _) if !tree.owned => tree.standing(),
        (status, _) => status.to_string(),
    };
    let is_active =
        tree.owned && agent.status == AgentStatus::Running && agent.hold != Some(Hold::Queued);
    let silent = if is_active { duration(now.since(agent.active_at)) } else { String::new() };
    let doing = match (&agent.approval, &agent.activity) {
        (Some(approval), _) => format!(" · {} waits for approval", approval.tool),
        (_, Some(activity)) if tree.owned || agent.status == AgentStatus::Idle => {
            format!(" · {activity}")
        }
        _ => String::new(),
    };
    let indent = "  ".repeat(agent.level.min(12) as usize);
    let (id, tokens, cost) = (agent.name(), tokens(&agent.total), cost(&agent.total));
    format!("{id}  {status:<10} {silent:>7} {tokens:>7} {cost:>8}  {indent}{}{doing}", agent.label)
}

/// `agents`, each under its parent.
pub(super) fn pre_order(agents: &[AgentInfo]) -> impl Iterator<Item = &AgentInfo> {
    let parents: HashMap<_, _> = agents.iter().map(|agent| (agent.id, agent.parent)).collect();
    let mut sorted: Vec<_> = agents.iter().collect();
    sorted.sort_by_cached_key(|agent| {
        let mut path: Vec<AgentId> =
            std::iter::successors(Some(agent.id), |id| *parents.get(id)?).collect();
        path.reverse();
        path
    });
    sorted.into_iter()
}
