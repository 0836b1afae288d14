//! `demo`: a swarm is killed part-way and resumed. Only the model is scripted.

mod script;
mod serve;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use rookery::log::{Entry, LogQuery};
use rookery::testing::{ScriptedServer, Talk};
use rookery::{AgentQuery, AgentScope, Runtime, Settings, TreeId, TreeQuery};
use serde_json::json;
use tokio::process::Command;

use super::exit::usage;
use super::format::{note, print, print_json};
use super::site::Site;

#[derive(clap::Args)]
pub(super) struct Demo {
    /// The folder to survey; nothing in it is changed, and nothing leaves this machine
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Show a swarm in the dashboard instead
    #[arg(long)]
    serve: bool,
    #[command(flatten, next_help_heading = "With --serve")]
    server: super::serve::Serve,
}

pub(super) async fn demo(site: &Site, args: Demo) -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("rookery-demo-").tempdir()?;
    let (db, folder) = (scratch.path().join("demo.db"), folder(&args.folder, scratch.path())?);
    if args.serve {
        return serve::serve(site, &db, &folder, args.server).await;
    }
    let model = ScriptedServer::start(script::answer).await;
    let watcher = Runtime::builder(Settings::default()).store(&db).build().await?;
    let rookery = |words: &[&str]| {
        let mut command = Command::new(env::current_exe()?);
        (command.args(words).args([
            "--model",
            "openai/scripted",
            "--set",
            "sandbox.mode=read-only",
        ]))
        .current_dir(&folder)
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| name == "TERM" || name == "NO_COLOR"))
        .envs([("HOME", scratch.path()), ("ROOKERY_DB", &db)])
        .envs([("OPENAI_BASE_URL", &*format!("{}/v1", model.url())), ("OPENAI_API_KEY", "none")])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
    };

    note(
        "The model in this demo is scripted. The runtime, the store, the tools and the crash are \
         real.",
    );
    note(format_args!(
        "\n1. A root agent starts one child for each of some files in {}.\n",
        folder.display()
    ));
    let mut first = rookery(&["run", script::TASK])?;
    let tree = tokio::select! {
        tree = half_done(&watcher) => tree?,
        status = first.wait() => anyhow::bail!("the first process ended by itself ({})", status?),
    };
    let pid = first.id().unwrap_or_default();
    first.kill().await?;
    let (info, kept, asked_before) =
        (watcher.tree(tree).await?, replies(&watcher, tree).await?, model.talks().len());
    note(format_args!(
        "\n2. Process {pid} got SIGKILL with {} of {} agents unfinished. The store holds {} model \
         replies.",
        info.working,
        info.agents,
        kept.len(),
    ));

    note("\n3. A second process runs `rookery resume`.\n");
    let second = rookery(&["resume"])?.wait_with_output().await?;
    ensure!(second.status.success(), "the second process failed ({})", second.status);
    let answer = String::from_utf8_lossy(&second.stdout);
    let asked = &model.talks()[asked_before..];
    let is_repeat = |talk: &&Talk| kept.contains(&(talk.task().to_owned(), talk.step()));
    let (reused, new, repeated) = (kept.len(), asked.len(), asked.iter().filter(is_repeat).count());
    watcher.shutdown(Duration::ZERO).await;
    if site.flags.json {
        return Ok(print_json(
            &json!({ "answer": answer, "reused": reused, "requested": new, "repeated": repeated }),
        )?);
    }
    print(&format!(
        "\n{answer}\nReplies reused: {reused}. Requests after the crash: {new}. Stored replies \
         asked for again: {repeated}."
    ))?;
    note("\nWith a real model: rookery run \"TASK\" --model ENDPOINT/NAME");
    Ok(())
}

/// `wanted`, or a folder of samples if it has no files to fan out over.
fn folder(wanted: &Path, scratch: &Path) -> Result<PathBuf> {
    let wanted = wanted.canonicalize().and_then(|folder| folder.read_dir().map(|_| folder));
    let wanted = wanted.map_err(|error| usage(format!("cannot read that folder: {error}")))?;
    if files(&wanted).take(2).count() == 2 {
        return Ok(wanted);
    }
    let samples = scratch.join("samples");
    fs::create_dir(&samples)?;
    for (i, bird) in ["rook", "raven", "jackdaw", "magpie", "jay", "chough"].into_iter().enumerate()
    {
        fs::write(
            samples.join(format!("{bird}.txt")),
            format!("A {bird} was seen.\n").repeat(3 * i + 2),
        )?;
    }
    Ok(samples)
}

/// The files near the top of `folder` that git does not ignore.
fn files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let walk = ignore::WalkBuilder::new(folder).max_depth(Some(script::DEPTH)).build();
    (walk.take(10_000).flatten())
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
        .map(ignore::DirEntry::into_path)
}

/// Waits until half of the children of the store's one tree have ended.
async fn half_done(watcher: &Runtime) -> Result<TreeId> {
    loop {
        tokio::time::sleep(Duration::from_millis(20)).await;
        if let Some(tree) = watcher.trees(&TreeQuery::default()).await?.pop()
            && tree.agents > 1
            && 2 * (tree.working.max(1) - 1) < tree.agents
        {
            return Ok(tree.id);
        }
    }
}

/// The replies in the store, each as its agent's task and the number of replies before it.
async fn replies(watcher: &Runtime, tree: TreeId) -> Result<HashSet<(String, usize)>> {
    let mut replies = HashSet::new();
    for agent in watcher.agents(AgentQuery::new(tree.root(), AgentScope::Subtree)).await? {
        let log: Vec<_> = watcher.entries(LogQuery::agent(agent.id)).try_collect().await?;
        let task = log.into_iter().find_map(|logged| match logged.entry {
            Entry::TurnStarted { mut mail } => mail.pop().map(|mail| mail.text),
            _ => None,
        });
        let task = task.context("an agent has not started")?;
        replies.extend((0..agent.steps as usize).map(|step| (task.clone(), step)));
    }
    Ok(replies)
}
