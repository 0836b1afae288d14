//! Progress on standard error: a live tree on a terminal, and plain lines anywhere else.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use console::{Term, style, truncate_str};
use rookery::{
    AgentInfo, AgentKind, AgentQuery, AgentScope, Hold, Runtime, Timestamp, TreeId, TreeInfo,
};

use super::format::{self, note, printable};
use super::site::Site;
use super::workflow::Narrator;

const FRAME: Duration = Duration::from_millis(200);
const PLAIN_LOOK: Duration = Duration::from_secs(1);
const PLAIN_LINE: Duration = Duration::from_secs(10);
const MAX_ROWS: usize = 24;
/// The oldest unfinished agents are the ones that work; the newest are queued.
const AGENTS_READ: usize = 200;

/// Shows `tree` until it is dropped, or the store fails.
pub(super) async fn show(site: &Site, tree: TreeId, narrator: &mut Narrator) -> Result<()> {
    let (runtime, term) = (site.runtime().await?, Term::buffered_stderr());
    let is_live =
        term.is_term() && !site.flags.json && site.settings.environment.get("TERM") != Some("dumb");
    if is_live {
        live(runtime, tree, Screen { term, rows: 0 }, narrator).await
    } else {
        plain(site, tree, narrator).await
    }
}

async fn working(runtime: &Runtime, tree: TreeId) -> Result<Vec<AgentInfo>> {
    let query =
        AgentQuery { limit: AGENTS_READ, ..AgentQuery::new(tree.root(), AgentScope::Working) };
    Ok(runtime.agents(query).await?)
}

fn pausing(tree: &TreeInfo) -> Option<String> {
    tree.pause
        .as_ref()
        .map(|pause| format!("pausing once the work in flight ends: {}", pause.message))
}

/// The rows that are on the terminal. They are wiped when this is dropped.
struct Screen {
    term: Term,
    rows: usize,
}

impl Screen {
    fn draw(&mut self, lines: &[String]) -> std::io::Result<()> {
        let width = usize::from(self.term.size().1).saturating_sub(1);
        self.term.clear_last_lines(std::mem::replace(&mut self.rows, lines.len()))?;
        lines.iter().try_for_each(|line| self.term.write_line(&truncate_str(line, width, "…")))?;
        self.term.flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.draw(&[]).ok();
    }
}

async fn live(
    runtime: &Runtime,
    id: TreeId,
    mut screen: Screen,
    narrator: &mut Narrator,
) -> Result<()> {
    let began = Instant::now();
    loop {
        tokio::time::sleep(FRAME).await;
        let (tree, mut agents) = (runtime.tree(id).await?, working(runtime, id).await?);
        let heading = format!(
            "{} · {} · {}",
            tree.status,
            format::totals(&tree),
            format::duration(began.elapsed())
        );
        let mut lines = vec![style(heading).for_stderr().bold().to_string()];
        lines.extend(pausing(&tree).map(|line| printable(&line).replace('\n', " ")));
        lines.push(style(format::AGENT_COLUMNS).for_stderr().dim().to_string());
        agents.truncate(
            usize::from(screen.term.size().0).saturating_sub(lines.len() + 2).min(MAX_ROWS),
        );
        let now = Timestamp::now();
        lines.extend(
            format::pre_order(&agents)
                .map(|agent| printable(&format::agent_row(agent, &tree, now)).into_owned()),
        );
        let hidden = (tree.working as usize).saturating_sub(agents.len());
        if hidden > 0 {
            lines.push(
                style(format!("… and {hidden} more: rookery tree {id}"))
                    .for_stderr()
                    .dim()
                    .to_string(),
            );
        }
        for line in narrator.news(runtime).await? {
            screen.draw(&[])?;
            note(line);
        }
        screen.draw(&lines)?;
    }
}

async fn plain(site: &Site, id: TreeId, narrator: &mut Narrator) -> Result<()> {
    let (runtime, mut last_line) = (site.runtime().await?, Instant::now());
    let mut told = HashSet::new();
    loop {
        tokio::time::sleep(PLAIN_LOOK).await;
        narrator.news(runtime).await?.iter().for_each(note);
        // What holds an agent up is worth a line at once.
        let news = |agent: &AgentInfo| match (&agent.approval, agent.hold) {
            (Some(_), _) => Some(super::control::approval_line(site, agent)),
            (_, Some(Hold::Delayed)) => agent.activity.clone(),
            _ => None,
        };
        let mut holdups: HashSet<_> = working(runtime, id).await?.iter().filter_map(news).collect();
        let tree = runtime.tree(id).await?;
        holdups.extend(pausing(&tree));
        holdups.difference(&told).take(10).for_each(|line| note(format_args!("rookery: {line}")));
        told = holdups;
        if last_line.elapsed() >= PLAIN_LINE {
            last_line = Instant::now();
            let root = runtime.agent(id.root()).await?;
            let bar = root.activity.filter(|_| root.kind == AgentKind::Workflow);
            let bar = bar.map(|bar| format!("{bar} · ")).unwrap_or_default();
            note(format_args!("rookery: {bar}{}", format::totals(&tree)));
        }
    }
}
