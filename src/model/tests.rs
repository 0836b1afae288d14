//! Routes against scripted servers on real sockets.

mod endpoints;
mod failures;
mod fuzz;
mod requests;
mod slots;
mod streams;
mod vendors;

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokio::sync::watch;

use super::*;
use crate::settings::Wire;
use crate::testing::{Say, ScriptedModel, ScriptedServer, Talk};
use crate::types::{
    Activity, Block, CallResult, Message, PauseCause, Preamble, Reply, ReplyStop, ToolCall,
    ToolSchema,
};

const KEY: &str = "sk-test-0123456789";
const CHAT: &str = "openai";
const MESSAGES: &str = "anthropic";
const RESPONSES: &str = "openai-responses";
const WIRES: [(&str, Wire); 3] =
    [(CHAT, Wire::Chat), (MESSAGES, Wire::Messages), (RESPONSES, Wire::Responses)];

thread_local! {
    /// How long this test's machine has been suspended.
    static SLEPT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Unlike the timers' clock, this one runs on while the machine sleeps.
pub(super) fn wall_clock() -> SystemTime {
    SystemTime::now() + SLEPT.get()
}

/// All that a caller was told.
#[derive(Clone, Default)]
struct Told {
    text: String,
    restarts: usize,
    spent: Vec<Usage>,
    activities: Vec<String>,
}

#[derive(Default)]
struct Agent {
    told: watch::Sender<Told>,
    drain: CancellationToken,
    /// Attempts that may cost anything.
    budget: Option<usize>,
}

impl Agent {
    fn told(&self) -> Told {
        self.told.borrow().clone()
    }

    async fn until(&self, holds: impl Fn(&Told) -> bool) {
        self.told.subscribe().wait_for(holds).await.unwrap();
    }

    async fn until_activity(&self, start: &str) {
        self.until(|told| told.activities.iter().any(|activity| activity.starts_with(start))).await;
    }
}

impl Caller for Agent {
    fn admit(&self) -> Result<(), Pause> {
        match self.budget {
            Some(budget) if self.told().spent.len() >= budget => {
                Err(Pause::new(PauseCause::Budget, "spent"))
            }
            _ => Ok(()),
        }
    }

    fn drain(&self) -> &CancellationToken {
        &self.drain
    }

    fn spent(&self, usage: Usage) {
        self.told.send_modify(|told| told.spent.push(usage));
    }

    fn delta(&self, text: &str) {
        self.told.send_modify(|told| told.text.push_str(text));
    }

    fn restart(&self) {
        self.told.send_modify(|told| {
            told.text.clear();
            told.restarts += 1;
        });
    }

    fn progress(&self, activity: Activity) {
        self.told.send_modify(|told| told.activities.push(activity.to_string()));
    }
}

fn settings(changes: &[&str], environment: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    changes.iter().for_each(|change| settings.set(change).unwrap());
    let variables = environment.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    settings.environment.0.extend(variables);
    settings
}

/// Settings whose default model is `endpoint/m`, served at `url`.
fn pointed(endpoint: &str, url: &str, changes: &[&str]) -> Settings {
    let own =
        [format!("model.default={endpoint}/m"), format!("endpoints.{endpoint}.base_url={url}")];
    let changes: Vec<_> = own.iter().map(String::as_str).chain(changes.iter().copied()).collect();
    settings(&changes, &[("OPENAI_API_KEY", KEY), ("ANTHROPIC_API_KEY", KEY)])
}

fn route(settings: &Settings) -> Route {
    Routes::new(HashMap::new()).route(settings, None).unwrap()
}

/// A script that gives `replies` in order, and then the last for ever.
fn in_turn<const N: usize>(replies: [Say; N]) -> ScriptedModel {
    let replies = Mutex::new(VecDeque::from(replies));
    ScriptedModel::new(move |_| {
        let mut replies = replies.lock();
        let say = if replies.len() > 1 { replies.pop_front() } else { replies.front().cloned() };
        std::future::ready(say.unwrap())
    })
}

async fn serve(endpoint: &str, changes: &[&str], model: ScriptedModel) -> (ScriptedServer, Route) {
    let server = ScriptedServer::serve(model, 0).await.unwrap();
    let route = route(&pointed(endpoint, server.url(), changes));
    (server, route)
}

fn no_arguments() -> Value {
    json!({ "type": "object", "properties": {} })
}

fn preamble() -> Preamble {
    let (name, description) = ("read".into(), "Reads.".into());
    let read = ToolSchema { name, description, parameters: no_arguments() };
    Preamble { system: "Be brief.".into(), tools: vec![read] }
}

fn user(text: &str) -> Message {
    Message::User { results: Vec::new(), text: text.into() }
}

/// A task, then each reply as it comes back from the store, with its results and a note.
fn history(replies: &[Reply]) -> Vec<Message> {
    let steps = replies.iter().flat_map(|reply| {
        let result = |call: &ToolCall| CallResult {
            id: call.id.clone(),
            text: "ok".into(),
            is_error: false,
        };
        let stored = serde_json::from_str(&json!(reply).to_string()).unwrap();
        let results = reply.calls().map(result).collect();
        [Message::Assistant(stored), Message::User { results, text: "note".into() }]
    });
    [user("task")].into_iter().chain(steps).collect()
}

async fn ask_as(
    agent: &Agent,
    route: &Route,
    history: &[Message],
    tokens: u64,
) -> Result<Reply, Fault> {
    let messages: Vec<_> = history.iter().map(|message| route.encode(message)).collect();
    let prompt = Prompt { preamble: &route.preamble(&preamble()), messages: &messages, tokens };
    route.respond(prompt, agent).await
}

async fn ask(route: &Route, replies: &[Reply]) -> Result<Reply, Fault> {
    ask_as(&Agent::default(), route, &history(replies), 100).await
}

fn call(id: &str, name: &str, arguments: &str) -> Block {
    let (id, name, arguments) = (id.into(), name.into(), arguments.into());
    Block::Call(ToolCall { id, name, arguments, ..ToolCall::default() })
}

fn sse(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn chunk(delta: Value) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] })
}

fn finish(reason: &str) -> Value {
    json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] })
}

fn chat_stream(deltas: impl IntoIterator<Item = Value>, reason: &str) -> String {
    sse(deltas.into_iter().map(chunk).chain([finish(reason)])) + "data: [DONE]\n\n"
}

/// What a body that arrives as `chunks` comes to, and the text that was shown on the way.
fn decode<'a>(
    wire: Wire,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<(Reply, String), ModelError> {
    let (mut decoder, mut draft) = (wire::Decoder::new(wire), draft::Draft::default());
    for chunk in chunks {
        decoder.feed(chunk, &mut draft)?;
    }
    decoder.end(&mut draft)?;
    Ok((Reply { usage: draft.usage, ..draft.finish()? }, draft.unsent))
}

fn read(wire: Wire, body: &str) -> Result<Reply, ModelError> {
    decode(wire, [body.as_bytes()]).map(|(reply, _)| reply)
}
