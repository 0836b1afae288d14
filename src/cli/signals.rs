//! Catching the signals that ask for a pause.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::exit::{Exit, FAILED};
use super::format::note;

/// How long a signal may go unheeded before it ends the process.
const UNHEARD: Duration = Duration::from_secs(10);

/// Ctrl-C and SIGTERM. Catch them before a tree starts, so that neither is ever a crash.
pub(super) struct Signals(mpsc::Receiver<u8>);

impl Signals {
    pub(super) fn catch() -> Result<Self> {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (caught, codes) = mpsc::channel(1);
        tokio::spawn(async move {
            loop {
                let code = tokio::select! {
                    _ = interrupt.recv() => 130,
                    _ = terminate.recv() => 143,
                };
                caught.send(code).await.ok();
                // A command that waits for a database that is down would never get to it.
                if tokio::time::timeout(UNHEARD, caught.reserve()).await.is_err() {
                    note("rookery: the store does not answer. Every committed step is kept");
                    note("next: rookery doctor");
                    std::process::exit(code.into());
                }
            }
        });
        Ok(Self(codes))
    }

    /// Awaits `work`, unless a signal comes first.
    pub(super) async fn unless<T>(
        &mut self,
        work: impl Future<Output = rookery::Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            result = work => Ok(result?),
            code = self.next() => {
                let cause = "interrupted before the tree's owner answered; it may still obey".into();
                Err(Exit { code, cause, next: Some("rookery tree".into()) }.into())
            }
        }
    }

    /// Waits for the next signal, and gives the exit code that it calls for.
    pub(super) async fn next(&mut self) -> u8 {
        self.0.recv().await.unwrap_or(FAILED)
    }
}
