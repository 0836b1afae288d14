//! One tree's log with no gap, and its root's streamed text in the right places between.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use rookery::log::{Entry, Event, Lagged, LogQuery, Logged, Seq};
use rookery::{Error, ErrorKind, Result, Runtime, TreeId, TreeStatus};

/// The next thing that happened.
pub(super) enum News {
    /// More of the reply that the root is writing. All its pieces together are a start of that
    /// reply's text: a reader that falls behind gets no more of them.
    Text(Arc<str>),
    /// The pieces so far are void, and the reply starts again.
    Retry,
    Logged(Box<Logged>),
}

pub(super) struct Feed {
    tree: TreeId,
    log: BoxStream<'static, Result<Logged>>,
    live: BoxStream<'static, Result<Event, Lagged>>,
    lost: BoxFuture<'static, Error>,
    /// How far the log has been read.
    read: Seq,
    /// The last entry announced live. Text that follows it waits until the log has caught up.
    announced: Seq,
    /// The root's last reply that was read. Text from before it is stale.
    replied: Seq,
    /// Whether no piece of the reply being written was missed.
    whole: bool,
}

impl Feed {
    /// Starts after `seq`. Open it before the tree is set going, and read it afterwards.
    pub(super) fn open(runtime: &Runtime, tree: TreeId, seq: Seq) -> Self {
        Self {
            tree,
            log: runtime.follow(LogQuery::tree(tree).after(seq)),
            live: runtime.subscribe(),
            lost: lost(runtime.clone(), tree).boxed(),
            read: seq,
            announced: seq,
            replied: seq,
            whole: true,
        }
    }

    /// Cancelling this loses nothing. After an error there is no more.
    pub(super) async fn next(&mut self) -> Result<News> {
        let root = self.tree.root();
        loop {
            let event = tokio::select! {
                biased;
                Some(event) = self.live.next(), if self.announced <= self.read => event,
                Some(logged) = self.log.next() => return Ok(self.note(logged?)),
                error = &mut self.lost => return Err(error),
            };
            let is_current = self.replied <= self.announced;
            match event {
                Ok(Event::Logged(logged)) if logged.agent.tree() == self.tree => {
                    self.announced = logged.seq;
                    self.whole |= self.ends_text(&logged);
                }
                Ok(Event::Delta { agent, text }) if agent == root && is_current && self.whole => {
                    return Ok(News::Text(text));
                }
                Ok(Event::Retry { agent }) if agent == root && is_current => {
                    return Ok(News::Retry);
                }
                Ok(_) => {}
                Err(Lagged(_)) => self.whole = false,
            }
        }
    }

    fn note(&mut self, logged: Logged) -> News {
        self.read = logged.seq;
        if self.ends_text(&logged) {
            self.replied = logged.seq;
        }
        News::Logged(Box::new(logged))
    }

    fn ends_text(&self, logged: &Logged) -> bool {
        logged.agent.is_root() && matches!(logged.entry, Entry::Reply { .. } | Entry::TurnEnded(_))
    }
}

/// Waits until `tree` stops in a way that its log cannot tell: a failed commit, or a dead owner.
async fn lost(runtime: Runtime, tree: TreeId) -> Error {
    loop {
        match runtime.wait(tree).await {
            Err(error) => return error,
            Ok(finish) if finish.tree.status == TreeStatus::Running => {
                let message = format!("the process that ran {tree} has gone; prompt it again");
                return Error::new(ErrorKind::Draining, message);
            }
            Ok(finish) => runtime.changed(&finish.tree).await,
        }
    }
}
