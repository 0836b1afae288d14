//! A workflow's phases and log lines, as they are committed.

use anyhow::Result;
use futures::TryStreamExt;
use rookery::log::{Entry, LogQuery, Seq};
use rookery::{AgentKind, Runtime, TreeId};

use crate::cli::site::Site;

/// Reads on in a root's log. Dropping a read loses no line.
pub(in crate::cli) struct Narrator {
    /// Unset, there is nothing to tell.
    query: Option<LogQuery>,
    lines: Vec<String>,
}

impl Narrator {
    /// Starts after `since`, or else from now.
    pub(in crate::cli) async fn new(site: &Site, tree: TreeId, since: Option<Seq>) -> Result<Self> {
        let info = site.runtime().await?.tree(tree).await?;
        let query = LogQuery::agent(tree.root()).after(since.unwrap_or(info.seq));
        let tells = info.kind == AgentKind::Workflow && !site.flags.json;
        Ok(Self { query: tells.then_some(query), lines: Vec::new() })
    }

    /// The lines since the last call.
    pub(in crate::cli) async fn news(&mut self, runtime: &Runtime) -> Result<Vec<String>> {
        let Some(query) = &mut self.query else { return Ok(Vec::new()) };
        let mut log = runtime.entries(*query);
        while let Some(logged) = log.try_next().await? {
            *query = query.after(logged.seq);
            match logged.entry {
                Entry::Phase { title } => self.lines.push(format!("== {title}")),
                // Indented, so that a script's text cannot pass for one of Rookery's lines.
                Entry::Note { text } => {
                    self.lines.extend(text.lines().map(|line| format!("   {line}")))
                }
                _ => {}
            }
        }
        Ok(std::mem::take(&mut self.lines))
    }
}
