//! Commands that act on a tree, whichever process runs it.

use anyhow::Result;
use futures::TryStreamExt;
use rookery::{AgentId, AgentInfo, AgentQuery, AgentScope, CallId, Outgoing};
use serde_json::json;

use super::attend::attend;
use super::exit::{Exit, USAGE, usage};
use super::format::{note, print_json};
use super::run::text;
use super::signals::Signals;
use super::site::Site;

#[derive(clap::Args)]
pub(super) struct Send {
    /// The agent's id or a prefix of it
    agent: String,
    /// What to say; `-` reads it from standard input
    message: String,
    /// Join the running turn at its next step, rather than wait for a turn
    #[arg(long)]
    steer: bool,
    /// An idempotency key: sending under it again changes nothing
    #[arg(long)]
    key: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// The agent's id or a prefix of it
    agent: String,
}

#[derive(clap::Args)]
pub(super) struct Approve {
    /// AGENT:CALL as `tree` shows it, or an agent or tree with one call waiting [default: this
    /// folder's latest tree]
    approval: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Deny {
    #[command(flatten)]
    which: Approve,
    /// What the agent is told
    #[arg(long, default_value = "")]
    reason: String,
}

#[derive(clap::Args)]
pub(super) struct Rm {
    /// The trees' ids or prefixes of them
    #[arg(required = true)]
    trees: Vec<String>,
    /// Stop a tree that is running, rather than refuse
    #[arg(long, short)]
    force: bool,
}

fn done(site: &Site, what: &str, agent: AgentId) -> Result<()> {
    if site.flags.json {
        return Ok(print_json(&json!({ "id": agent, "done": what }))?);
    }
    note(format_args!("rookery: {what} {agent}"));
    Ok(())
}

/// Gives a tree that no process runs the flags' settings, before an order sets it going.
async fn apply_flags(site: &Site, agent: AgentId) -> Result<()> {
    let runtime = site.runtime().await?;
    match site.changed_settings(agent.tree()).await? {
        Some(_) if runtime.tree(agent.tree()).await?.owned => {
            note("rookery: the tree is running, so it keeps its settings");
            Ok(())
        }
        Some(settings) => Ok(runtime.configure(agent.tree(), settings).await?),
        None => Ok(()),
    }
}

pub(super) async fn send(site: &Site, args: Send) -> Result<()> {
    let message = Outgoing { text: text(args.message)?, steer: args.steer, key: args.key };
    let agent = site.find(Some(&args.agent)).await?;
    apply_flags(site, agent).await?;
    let mut signals = Signals::catch()?;
    match signals.unless(site.runtime().await?.send(agent, message)).await?.here {
        true => attend(site, agent.tree(), signals).await?,
        false => return done(site, "sent to", agent),
    }
    // The tree's result need not hold what a child said.
    if let Some(outcome) = site.runtime().await?.outcome(agent).await?
        && !agent.is_root()
        && !site.flags.json
    {
        note(format_args!(
            "rookery: {agent} {}: {}",
            outcome.stop_reason,
            outcome.error.clone().unwrap_or_else(|| outcome.answer())
        ));
    }
    Ok(())
}

pub(super) async fn interrupt(site: &Site, args: Target) -> Result<()> {
    let agent = site.find(Some(&args.agent)).await?;
    site.runtime().await?.interrupt(agent).await?;
    wind_up(site, agent).await?;
    done(site, "interrupted", agent)
}

pub(super) async fn stop(site: &Site, args: Target) -> Result<()> {
    let agent = site.find(Some(&args.agent)).await?;
    site.runtime().await?.stop(agent).await?;
    wind_up(site, agent).await?;
    done(site, "stopped", agent)
}

/// In a tree that no other process runs, it falls to this one to close the cancelled turns.
async fn wind_up(site: &Site, agent: AgentId) -> Result<()> {
    let runtime = site.runtime().await?;
    if runtime.owns(agent.tree()) {
        runtime.wait(agent.tree()).await?;
    }
    Ok(())
}

pub(super) fn approval_id(agent: &AgentInfo) -> Option<String> {
    agent.approval.as_ref().map(|approval| format!("{}:{}", agent.id, approval.call))
}

/// What `agent` wants to call, whole, since that is what the operator decides on.
pub(super) fn approval_line(site: &Site, agent: &AgentInfo) -> String {
    let (Some(id), Some(approval)) = (approval_id(agent), &agent.approval) else {
        return String::new();
    };
    let command = site.command(format_args!("approve {id}"));
    format!(
        "{} asks to call {} {}; to allow it: {command}",
        agent.id, approval.tool, approval.arguments
    )
}

async fn find_approval(site: &Site, name: Option<&str>) -> Result<(AgentId, CallId)> {
    if let Some((agent, call)) = name.and_then(|name| name.split_once(':')) {
        return Ok((site.find(Some(agent)).await?, call.parse()?));
    }
    let named = site.find(name).await?;
    let agents = site.runtime().await?.all_agents(AgentQuery::new(named, AgentScope::Working));
    let mut asking: Vec<_> = agents
        .try_filter(|agent| std::future::ready(agent.approval.is_some()))
        .try_collect()
        .await?;
    if !named.is_root() || (name.is_some() && asking.iter().any(|agent| agent.id == named)) {
        asking.retain(|agent| agent.id == named);
    }
    match &asking[..] {
        [AgentInfo { id, approval: Some(approval), .. }] => Ok((*id, approval.call)),
        [] => Err(usage(format!("no call of {named} waits for approval"))),
        several => {
            let lines: String =
                several.iter().map(|agent| format!("\n  {}", approval_line(site, agent))).collect();
            Err(usage(format!("several calls wait; name one:{lines}")))
        }
    }
}

pub(super) async fn approve(site: &Site, args: Approve) -> Result<()> {
    decide(site, args, None).await
}

pub(super) async fn deny(site: &Site, args: Deny) -> Result<()> {
    decide(site, args.which, Some(args.reason)).await
}

async fn decide(site: &Site, which: Approve, denial: Option<String>) -> Result<()> {
    let (agent, call) = find_approval(site, which.approval.as_deref()).await?;
    apply_flags(site, agent).await?;
    let (runtime, mut signals) = (site.runtime().await?, Signals::catch()?);
    let (what, here) = match denial {
        None => ("approved the call of", signals.unless(runtime.approve(agent, call)).await?),
        Some(reason) => {
            ("denied the call of", signals.unless(runtime.deny(agent, call, reason)).await?)
        }
    };
    if here { attend(site, agent.tree(), signals).await } else { done(site, what, agent) }
}

pub(super) async fn rm(site: &Site, args: Rm) -> Result<()> {
    let runtime = site.runtime().await?;
    for name in &args.trees {
        let root = site.find(Some(name)).await?;
        let tree = root.tree();
        if !root.is_root() {
            let cause =
                format!("{root} is part of tree {tree}, and only a whole tree can be removed");
            return Err(Exit {
                code: USAGE,
                cause,
                next: Some(site.command(format_args!("rm {tree}"))),
            }
            .into());
        }
        if runtime.tree(tree).await?.owned && !args.force {
            let next = Some(site.command(format_args!("rm --force {tree}")));
            return Err(Exit { code: USAGE, cause: format!("{tree} is running"), next }.into());
        }
        runtime.remove(tree).await?;
        done(site, "removed", root)?;
    }
    Ok(())
}
