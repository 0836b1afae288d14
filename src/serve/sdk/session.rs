//! One session's prompts and events. A single task writes both, because a client takes all that
//! lies between its prompt's receipt and the next `idle` as the answer.

use std::io;

use anyhow::{Context, Result};
use rookery::log::{Entry, Seq};
use rookery::{PauseCause, Runtime, TreeId, TreeStatus};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::events::Events;
use super::respond;
use crate::serve::feed::{Feed, News};

/// Prompts that may wait to be committed. More hold up standard input.
const QUEUE: usize = 16;

pub(super) struct Prompt {
    /// The request to answer once the text is durable.
    pub(super) id: Value,
    pub(super) text: String,
}

pub(super) struct Session {
    prompts: mpsc::Sender<Prompt>,
    task: AbortOnDropHandle<io::Result<()>>,
}

impl Session {
    pub(super) fn open(runtime: Runtime, tree: TreeId, name: String) -> Self {
        let (prompts, queue) = mpsc::channel(QUEUE);
        let task = Task { events: Events::new(runtime.clone(), name), runtime, tree, queue };
        Self { prompts, task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
    }

    pub(super) async fn queue(&self, prompt: Prompt) -> Result<()> {
        self.prompts.send(prompt).await.ok().context("standard output is closed")
    }

    /// Answers the prompts that are queued, and says no more.
    pub(super) async fn close(self) {
        drop(self.prompts);
        self.task.await.ok();
    }
}

struct Task {
    runtime: Runtime,
    tree: TreeId,
    queue: mpsc::Receiver<Prompt>,
    events: Events,
}

impl Task {
    async fn run(mut self) -> io::Result<()> {
        while let Some(prompt) = self.queue.recv().await {
            let feed = match self.runtime.tree(self.tree).await {
                Ok(before) => Feed::open(&self.runtime, self.tree, before.seq),
                Err(error) => {
                    respond(&prompt.id, Err(error.into())).await?;
                    continue;
                }
            };
            if let Some(message) = self.accept(prompt).await? {
                self.events.status(self.tree.root(), "running").await?;
                self.follow(feed, message).await?;
            }
        }
        Ok(())
    }

    async fn accept(&mut self, Prompt { id, text }: Prompt) -> io::Result<Option<Seq>> {
        match self.runtime.send(self.tree.root(), text.as_str()).await {
            Ok(sent) => {
                respond(&id, Ok(json!({ "messageId": sent.message.0.to_string() }))).await?;
                self.events.receipt(sent, &text).await?;
                Ok(Some(sent.message))
            }
            Err(error) => respond(&id, Err(error.into())).await.map(|()| None),
        }
    }

    /// Passes on events until the whole tree is quiet after the `last` message, and takes more
    /// prompts meanwhile.
    async fn follow(&mut self, mut feed: Feed, mut last: Seq) -> io::Result<()> {
        let root = self.tree.root();
        let cut_short = loop {
            let news = tokio::select! {
                prompt = self.queue.recv() => {
                    let Some(prompt) = prompt else { return Ok(()) };
                    last = self.accept(prompt).await?.unwrap_or(last);
                    continue;
                }
                news = feed.next() => news,
            };
            match news {
                Ok(News::Text(text)) => self.events.delta(root, &text).await?,
                Ok(News::Retry) => {}
                Ok(News::Logged(logged)) => match logged.entry {
                    Entry::Status { status, pause }
                        if status != TreeStatus::Running && logged.seq > last =>
                    {
                        break pause.map(|pause| {
                            let is_blocked = pause.cause == PauseCause::Approval;
                            let cause = format!("{} is paused: {}", self.tree, pause.message);
                            (if is_blocked { "blocked" } else { "error" }, cause)
                        });
                    }
                    _ => self.events.logged(*logged).await?,
                },
                Err(error) => break Some(("error", error.message)),
            }
        };
        // The protocol knows no pause, and a client must not take what came so far for an answer.
        if let Some((kind, cause)) = cut_short {
            self.events.turn_end(root, kind, Some(&cause)).await?;
        }
        self.events.status(root, "idle").await
    }
}
