//! What a model request may ask of its agent, and tell it.

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::model::{Caller, Fault, Prompt, Route};
use crate::ports::{Scope, spans};
use crate::types::{Activity, Event, Pause, Reply, Result, Usage};

/// The agent's side of a request. A summary's text is not the agent's, and is not `streamed`.
pub(super) struct Listener<'a> {
    pub(super) scope: &'a Scope,
    pub(super) streamed: Option<&'a Mutex<String>>,
}

impl Listener<'_> {
    pub(super) async fn request(&self, route: &Route, prompt: Prompt<'_>) -> Result<Reply, Fault> {
        let span = spans::request(self.scope, route.name());
        let replied = route.respond(prompt, self).instrument(span.clone()).await;
        match &replied {
            Ok(reply) => spans::replied(&span, reply),
            Err(Fault::Drained) => {}
            Err(Fault::Paused(_)) => spans::end(&span, "paused"),
            Err(Fault::Overflow(_) | Fault::Failed(_)) => spans::end(&span, "error"),
        }
        replied
    }
}

impl Caller for Listener<'_> {
    fn admit(&self) -> Result<(), Pause> {
        self.scope.context().admit()
    }

    fn drain(&self) -> &CancellationToken {
        &self.scope.context().drain
    }

    fn spent(&self, usage: Usage) {
        self.scope.charge(usage);
    }

    fn delta(&self, text: &str) {
        if let Some(streamed) = self.streamed {
            streamed.lock().push_str(text);
            self.scope.delta(text);
        }
    }

    fn restart(&self) {
        if self.streamed.is_some_and(|streamed| !std::mem::take(&mut *streamed.lock()).is_empty()) {
            let tree = self.scope.context();
            tree.events.send(Event::Retry { agent: self.scope.seat.agent }).ok();
        }
    }

    fn progress(&self, activity: Activity) {
        self.scope.clock.set_running(activity == Activity::Thinking);
        self.scope.progress(activity);
    }
}
