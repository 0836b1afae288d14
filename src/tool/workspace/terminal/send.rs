//! Text that has been typed into a terminal, until it is answered.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::Signal;

use super::shell::Terminal;
use crate::ports::{Session, SessionContext};
use crate::tool::workspace::job::Recorder;
use crate::types::{Outcome, Pause, StopReason};

/// A send under way. Cancelling it interrupts what it started.
pub(super) struct Pending<'a>(pub(super) Option<&'a Terminal>);

impl Pending<'_> {
    pub(super) fn finish(mut self) {
        self.0 = None;
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if let Some(terminal) = self.0 {
            terminal.signal(Signal::INT).ok();
        }
    }
}

/// A send in the background.
pub(super) struct Job(pub(super) Arc<Terminal>);

#[async_trait]
impl Session for Job {
    async fn turn(&mut self, text: &str, cx: SessionContext<'_>) -> Result<Outcome, Pause> {
        let (terminal, mut recorder) = (&*self.0, Recorder::new(cx));
        let (pending, mut position) = (Pending(Some(terminal)), terminal.unread());
        let start = match terminal.send(text).await {
            Ok(start) => start,
            Err(error) => return Ok(Outcome::failed(error)),
        };
        let mut resting = std::pin::pin!(terminal.rest(start, Duration::MAX));
        let mut screen = terminal.screen.clone();
        let rest = loop {
            tokio::select! {
                Ok(()) = screen.changed() => recorder.push(terminal.news(&mut position).as_bytes()),
                () = recorder.due() => recorder.flush().await,
                rest = &mut resting => break Some(rest),
                () = cx.cancelled() => break None,
            }
        };
        recorder.push(terminal.news(&mut position).as_bytes());
        let text = recorder.finish().await;
        let Some(rest) = rest else {
            return Ok(Outcome::ended(StopReason::Aborted, "it was sent SIGINT").with_text(text));
        };
        pending.finish();
        Ok(Outcome::completed(format!("{rest}\n{text}")))
    }
}
