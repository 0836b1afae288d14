//! `ls`, `tree` and `config`.

use std::env;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use rookery::{AgentQuery, AgentScope, SandboxMode, Timestamp, TreeQuery};

use super::control::approval_line;
use super::format::{self, note, print, print_json, printable};
use super::site::Site;

#[derive(clap::Args)]
pub(super) struct Ls {
    /// Only the trees of this folder
    #[arg(long)]
    here: bool,
    /// How many to list
    #[arg(long, short = 'n', default_value_t = 50)]
    limit: usize,
    /// Start after this tree
    #[arg(long, value_name = "TREE")]
    after: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Tree {
    /// A tree or an agent, by id or prefix [default: this folder's latest tree]
    agent: Option<String>,
    /// Only the tree's agents that have not ended
    #[arg(long)]
    working: bool,
    /// How many to list; 0 lists all
    #[arg(long, short = 'n', default_value_t = 1000)]
    limit: usize,
    /// Start after this agent
    #[arg(long, value_name = "AGENT")]
    after: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Config {
    /// Print the settings that this tree keeps
    tree: Option<String>,
}

async fn cursor(site: &Site, after: Option<String>) -> Result<Option<rookery::AgentId>> {
    match after {
        Some(id) => site.find(Some(&id)).await.map(Some),
        None => Ok(None),
    }
}

pub(super) async fn ls(site: &Site, args: Ls) -> Result<()> {
    let workspace = args.here.then(env::current_dir).transpose()?;
    let after = cursor(site, args.after).await?.map(|id| id.tree());
    let query = TreeQuery { workspace, after, limit: args.limit.saturating_add(1) };
    let mut trees = site.runtime().await?.trees(&query).await?;
    let has_more = trees.len() > args.limit;
    trees.truncate(args.limit);
    if site.flags.json {
        print_json(&trees)?;
    } else if trees.is_empty() {
        note("rookery: no trees yet; start one with `rookery run TASK`");
    } else {
        let mut table =
            "ID               STATUS        AGE  AGENTS  TOKENS     COST  TASK".to_owned();
        for tree in &trees {
            let (status, age) =
                (tree.standing(), format::duration(Timestamp::now().since(tree.created_at)));
            let (tokens, cost) = (format::tokens(&tree.usage), format::cost(&tree.usage));
            table += &format!(
                "\n{}  {status:<9} {age:>7} {:>7} {tokens:>7} {cost:>8}  {}",
                tree.id, tree.agents, tree.label
            );
        }
        print(&table)?;
    }
    if let Some(last) = trees.last().filter(|_| has_more) {
        note(format_args!("rookery: there are more; add --after {}", last.id));
    }
    Ok(())
}

pub(super) async fn tree(site: &Site, args: Tree) -> Result<()> {
    let (runtime, top) = (site.runtime().await?, site.find(args.agent.as_deref()).await?);
    let tree = runtime.tree(top.tree()).await?;
    let scope = if args.working { AgentScope::Working } else { AgentScope::Subtree };
    let limit = if args.limit == 0 { usize::MAX } else { args.limit };
    let page = limit.saturating_add(1).min(1001);
    let query = AgentQuery { of: top, scope, after: cursor(site, args.after).await?, limit: page };
    let mut agents = runtime.all_agents(query);
    let listed: Vec<_> = agents.by_ref().take(limit).try_collect().await?;
    if site.flags.json {
        print_json(&serde_json::json!({ "tree": tree, "agents": listed }))?;
    } else {
        let mut out = BufWriter::new(io::stdout().lock());
        let pause = tree.pause.as_ref().map(|pause| format!(" ({})", printable(&pause.message)));
        writeln!(
            out,
            "{}{} · {}",
            tree.standing(),
            pause.unwrap_or_default(),
            format::totals(&tree)
        )?;
        writeln!(out, "{}", format::AGENT_COLUMNS)?;
        let now = Timestamp::now();
        let rows: Vec<_> = if args.working {
            format::pre_order(&listed).collect()
        } else {
            listed.iter().collect()
        };
        for agent in rows {
            writeln!(out, "{}", printable(&format::agent_row(agent, &tree, now)))?;
        }
        for agent in listed.iter().filter(|agent| agent.approval.is_some()) {
            writeln!(out, "{}", printable(&approval_line(site, agent)))?;
        }
        out.flush()?;
    }
    if let (Some(last), true) =
        (listed.last(), listed.len() == limit && agents.try_next().await?.is_some())
    {
        note(format_args!("rookery: there are more; add --after {} or --limit 0", last.id));
    }
    Ok(())
}

pub(super) async fn config(site: &Site, args: Config) -> Result<()> {
    let (mut settings, usual) = match cursor(site, args.tree).await? {
        Some(agent) => {
            (site.runtime().await?.tree_settings(agent.tree()).await?, SandboxMode::default())
        }
        None => (site.settings.clone(), SandboxMode::usual(&env::current_dir()?, &site.folder)),
    };
    settings.sandbox.mode.get_or_insert(usual);
    if site.flags.json {
        return Ok(print_json(&settings)?);
    }
    let (file, toml) = (site.folder.join("config.toml"), toml::to_string(&settings)?);
    Ok(print(&format!("# your settings go in {}\n\n{}", file.display(), toml.trim_end()))?)
}
