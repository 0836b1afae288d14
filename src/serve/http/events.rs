//! Server-sent events. Entries are read from the store at the reader's own pace, so one that
//! stalls holds a page of them and slows no one, and one that reconnects misses nothing.

use std::future::ready;

use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures::stream::{self, BoxStream, PollNext};
use futures::{Stream, StreamExt, TryStreamExt};
use rookery::log::{LogQuery, Logged, Seq};
use rookery::{AgentId, Runtime, TreeId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::error::Result;
use super::extract::{Agent, LastEvent, Params, Tree};
use super::{Api, Server};

/// How many entries a stalled reader can hold in memory.
const PAGE: usize = 100;

pub(super) struct Events(BoxStream<'static, Result<Event, axum::Error>>);

impl IntoResponse for Events {
    fn into_response(self) -> Response {
        // nginx holds a response back unless it is told not to.
        let unbuffered = [("x-accel-buffering", "no")];
        (unbuffered, Sse::new(self.0).keep_alive(KeepAlive::default())).into_response()
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    /// Only entries after this `seq`. `Last-Event-ID` goes before it.
    #[serde(default)]
    after: Seq,
}

pub(super) async fn follow_tree(
    api: Api,
    Tree(id): Tree,
    LastEvent(last): LastEvent,
    Params(Start { after }): Params<Start>,
) -> Result<Events> {
    api.runtime.tree(id).await?;
    Ok(api.events(id, LogQuery::tree(id).after(last.unwrap_or(after)), stream::pending()))
}

pub(super) async fn follow_agent(
    api: Api,
    Agent(id): Agent,
    LastEvent(last): LastEvent,
    Params(Start { after }): Params<Start>,
) -> Result<Events> {
    let (tree, _) = futures::try_join!(api.runtime.tree(id.tree()), api.runtime.agent(id))?;
    let query = LogQuery::agent(id).after(last.unwrap_or(after));
    Ok(api.events(tree.id, query, text(&api.runtime, id, tree.seq)))
}

impl Server {
    /// The entries that `query` matches, with `live` among them. A last `end` event says that the
    /// tree has finished; a stream that closes without one is to be opened again.
    fn events(
        &self,
        tree: TreeId,
        query: LogQuery,
        live: impl Stream<Item = Event> + Send + 'static,
    ) -> Events {
        let entry =
            |logged: &Logged| Event::default().id(logged.seq.0.to_string()).json_data(logged);
        let start = (self.runtime.clone(), Some(query.limit(PAGE)));
        let pages = stream::try_unfold(start, move |(runtime, query)| async move {
            let Some(query) = query else { return Ok(None) };
            loop {
                let seen = runtime.tree(tree).await.map_err(axum::Error::new)?;
                let page = runtime.log(query).await.map_err(axum::Error::new)?;
                let (events, next) = match page.last() {
                    Some(last) => (page.iter().map(entry).collect(), Some(query.after(last.seq))),
                    None if seen.status.is_finished() => {
                        let end = json!({ "status": seen.status });
                        (vec![Event::default().event("end").json_data(end)], None)
                    }
                    None => {
                        runtime.changed(&seen).await;
                        continue;
                    }
                };
                return Ok::<_, axum::Error>(Some((stream::iter(events), (runtime, next))));
            }
        });
        let stored = pages.try_flatten().map(Some).chain(stream::once(ready(None)));
        // Text goes first, so that it comes before the entry that holds all of it.
        let live = live.map(|event| Some(Ok(event)));
        let both = stream::select_with_strategy(live, stored, |_: &mut ()| PollNext::Left);
        let until_end = both.scan((), |(), event| ready(event));
        Events(until_end.take_until(self.closing.clone().cancelled_owned()).boxed())
    }
}

/// The text of `agent`'s replies as it streams in. It does not pass through the store, so each
/// `delta` says which entry it comes `after`. `void` takes back the text since the last reply.
fn text(runtime: &Runtime, agent: AgentId, mut after: Seq) -> impl Stream<Item = Event> + use<> {
    runtime.subscribe().filter_map(move |event| {
        let named =
            |name, data: serde_json::Value| Event::default().event(name).data(data.to_string());
        ready(match event {
            Ok(rookery::log::Event::Logged(logged)) if logged.agent == agent => {
                after = after.max(logged.seq);
                None
            }
            Ok(rookery::log::Event::Delta { agent: whose, text }) if whose == agent => {
                Some(named("delta", json!({ "after": after, "text": text })))
            }
            Ok(rookery::log::Event::Retry { agent: whose }) if whose != agent => None,
            Ok(rookery::log::Event::Retry { .. }) | Err(_) => Some(named("void", json!({}))),
            Ok(_) => None,
        })
    })
}
