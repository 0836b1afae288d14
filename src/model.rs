//! Models of your own, and the wire-neutral messages that every model reads and writes.
//!
//! Implement [`Model`] and add it with [`Builder::model`](crate::Builder::model). The built-in
//! endpoints need only [settings](crate::settings::EndpointSettings).

// A `Route` is one model at one endpoint. It takes a slot at the endpoint's gate, makes attempts
// until one gives a reply that is fit to store, and decides what each failure means. An attempt
// goes over HTTP in one of three wires, or to a host's own `Model`.
mod attempt;
mod built_in;
mod draft;
mod endpoint;
mod error;
mod gate;
mod hosted;
mod http;
mod markup;
mod route;
mod sse;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::endpoint::{Spec, is_chosen};
pub(crate) use self::endpoint::{pool, slots, window, with_addresses};
pub use self::error::ModelError;
use self::gate::Gate;
pub use self::hosted::{Model, ModelRequest, ModelStream};
pub(crate) use self::route::Route;
use crate::settings::Settings;
use crate::types::{Activity, Error, Pause, Result, Usage};
pub use crate::types::{
    Block, CallResult, Message, Preamble, Reply, ReplyStop, ToolCall, ToolSchema,
};

/// Small messages are sent in runs of about this size: few writes, and no copy of a whole history.
pub(crate) const RUN_BYTES: usize = 64 << 10;

/// The routes of one runtime, shared by all its trees and threads.
pub(crate) struct Routes {
    hosted: HashMap<String, Arc<dyn Model>>,
    known: Mutex<Vec<Route>>,
}

impl Routes {
    /// `hosted` has the host's own models by endpoint name.
    pub(crate) fn new(hosted: HashMap<String, Arc<dyn Model>>) -> Self {
        Self { hosted, known: Mutex::default() }
    }

    /// Refuses a model that a workspace or another model asks for, unless the user has chosen its
    /// endpoint. A key in the environment is no consent to send the conversation there.
    pub(crate) fn check_chosen(&self, settings: &Settings, name: &str) -> Result<()> {
        match name.split_once('/') {
            Some((at, _)) if !self.hosted.contains_key(at) && !is_chosen(settings, name) => {
                Err(Error::invalid(format!(
                    "the endpoint of `{name}` is not in use; the user can add a \
                     [models.\"{name}\"] section"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The route for `ENDPOINT/NAME`, for an alias, or for the default model.
    pub(crate) fn route(&self, settings: &Settings, name: Option<&str>) -> Result<Route> {
        let spec = Spec::resolve(settings, name, &self.hosted)?;
        let mut known = self.known.lock();
        if let Some(route) = known.iter().find(|route| *route.spec() == spec) {
            return Ok(route.clone());
        }
        let gate = match known.iter().find(|route| route.spec().endpoint == spec.endpoint) {
            Some(neighbour) => neighbour.gate().clone(),
            None => Arc::new(Gate::new(spec.endpoint.slots)),
        };
        let model = self.hosted.get(&spec.endpoint.name).cloned();
        let route = Route::new(spec, gate, model)?;
        known.push(route.clone());
        Ok(route)
    }
}

/// One request, in pieces that its route encoded.
#[derive(Clone, Copy)]
pub(crate) struct Prompt<'a> {
    pub preamble: &'a Bytes,
    /// A piece may hold several messages, one after another.
    pub messages: &'a [Bytes],
    /// The caller's estimate of the whole.
    pub tokens: u64,
}

/// The agent behind a request.
pub(crate) trait Caller: Send + Sync {
    /// The budget check, made with a slot in hand before every attempt.
    fn admit(&self) -> Result<(), Pause>;
    /// Once this fires no attempt starts. One in flight goes on.
    fn drain(&self) -> &CancellationToken;
    /// What an attempt cost, even one that failed or was dropped. Its slot is still held.
    fn spent(&self, usage: Usage);
    /// The answer's text, as it streams.
    fn delta(&self, text: &str);
    /// The deltas so far are void; a retry follows.
    fn restart(&self);
    /// What the request is doing or waiting for.
    fn progress(&self, activity: Activity);
}

/// Why a request gave no reply.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The prompt must shrink. [`Route::window`] has been corrected.
    Overflow(String),
    /// Every agent would fail the same way.
    Paused(Pause),
    /// [`Caller::drain`] fired.
    Drained,
    /// This turn fails.
    Failed(String),
}
