//! The commands, and the flags that all of them take.

use std::path::PathBuf;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use super::{control, demo, inspect, run, serve, stdio, transcript, workflow};

/// Runs trees of LLM agents, and keeps every step: kill it, resume it, and nothing is asked twice.
#[derive(Parser)]
#[command(name = "rookery", version, after_help = "Try it with no key: rookery demo")]
pub(super) struct Args {
    #[command(subcommand)]
    pub(super) command: Command,
    #[command(flatten)]
    pub(super) global: Global,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(super) struct Global {
    /// The model, such as anthropic/claude-sonnet-5-6, or a --provider's own name for one [env:
    /// ROOKERY_MODEL]
    #[arg(long, short, global = true, value_name = "ENDPOINT/NAME")]
    pub(super) model: Option<String>,
    /// Change one setting; `rookery config` lists them
    #[arg(long, value_name = "KEY=VALUE")]
    pub(super) set: Vec<String>,
    /// More settings, laid over the user's config.toml
    #[arg(long, value_name = "FILE")]
    pub(super) config: Vec<PathBuf>,
    /// The store: a file, or a postgres:// URL [env: ROOKERY_DB] [default: rookery.db in the
    /// user's state folder]
    #[arg(long, global = true, value_name = "PATH")]
    pub(super) db: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
    /// Print the tree's id, and leave it to a background process
    #[arg(long, global = true)]
    pub(super) detach: bool,
    /// This is that background process.
    #[arg(long, global = true, hide = true)]
    pub(super) detached: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run an agent until its whole tree is quiet, and print its last answer
    Run(run::Run),
    /// Continue a tree after a crash, a pause or a failure
    Resume(Box<run::Resume>),
    /// Run a JavaScript workflow, and print its value as JSON
    Workflow(workflow::Script),
    /// Give one objective to a fresh agent each round, until it is met
    Ralph(workflow::Ralph),
    /// Run an agent for each row of a file, and print the results in order
    Map(workflow::Map),
    /// Print a map's rows, or a root's children's answers, so far
    Results(workflow::Results),
    /// List trees, newest first
    Ls(inspect::Ls),
    /// Show a tree's agents with status, current tool, silent time, tokens and cost
    Tree(inspect::Tree),
    /// Print an agent's transcript
    Log(transcript::Log),
    /// Send a message to an agent. If no process runs its tree, this one does
    Send(control::Send),
    /// End an agent's current turn, and keep the agent
    Interrupt(control::Target),
    /// End an agent and all beneath it; no model can undo this
    Stop(control::Target),
    /// Allow a tool call that waits for approval
    Approve(control::Approve),
    /// Refuse a tool call that waits for approval
    Deny(control::Deny),
    /// Delete trees and free their space
    Rm(control::Rm),
    /// Watch a swarm get killed and resume, with no key and no network
    Demo(demo::Demo),
    /// Say what works here and what to fix
    Doctor,
    /// Be an MCP server, so that Claude Code or Codex can run swarms in this folder
    Mcp(workflow::Via),
    /// Be an agent for editors, by the Agent Client Protocol
    Acp(stdio::Acp),
    /// Be a runtime for the clients of DeepSeek Harness's SDK
    #[command(long_flag_alias = "profile")]
    Sdk(stdio::Sdk),
    /// Serve the HTTP API and the dashboard
    Serve(serve::Serve),
    /// Print the effective settings
    Config(inspect::Config),
    /// Print shell completions
    Completions {
        /// The shell to print them for
        shell: clap_complete::Shell,
    },
}

impl Args {
    /// The whole grammar. Of a global list, clap would keep only the part after the subcommand, so
    /// each subcommand gets lists of its own.
    pub(super) fn grammar() -> clap::Command {
        let top = Self::command();
        let is_list = |arg: &&Arg| ["set", "config"].contains(&arg.get_id().as_str());
        let lists: Vec<_> = top.get_arguments().filter(is_list).cloned().collect();
        top.mut_subcommands(|command| command.args(&lists))
    }

    /// This process's arguments, and the name of their command.
    pub(super) fn read() -> Result<(Self, String), clap::Error> {
        let matches = Self::grammar().try_get_matches()?;
        let mut args = Self::from_arg_matches(&matches)?;
        let (name, after) = matches.subcommand().unwrap_or(("", &matches));
        args.global.set.extend(after.get_many("set").into_iter().flatten().cloned());
        args.global.config.extend(after.get_many("config").into_iter().flatten().cloned());
        Ok((args, name.into()))
    }
}

impl Command {
    /// The provider that `--provider` names.
    pub(super) fn provider(&self) -> Option<&str> {
        match self {
            Self::Workflow(workflow::Script { via, .. })
            | Self::Ralph(workflow::Ralph { via, .. })
            | Self::Map(workflow::Map { via, .. })
            | Self::Mcp(via) => via.provider.as_deref(),
            _ => None,
        }
    }
}
