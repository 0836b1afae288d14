//! The three protocols. Each encodes the parts of a request and reads a stream into a draft.
//!
//! A body is a preamble, the messages, and a tail. Whatever can change between requests is in the
//! tail, so that the rest stays the same bytes from step to step and from sibling to sibling.

mod chat;
mod decode;
mod messages;
mod responses;
mod schema;

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};

pub(super) use self::decode::Decoder;
use super::Prompt;
use super::draft::{is_plain, portable_id};
use super::endpoint::Spec;
use crate::settings::Wire;
use crate::types::{Message, Preamble};

/// A wire as one server speaks it.
pub(super) struct Dialect {
    pub wire: Wire,
    route: String,
    model: String,
    effort: Option<String>,
    /// OpenAI has replaced `max_tokens`, which is all that many other servers know.
    openai: bool,
    /// Anthropic holds back a call's argument until it is whole, unless told not to. A long file
    /// would look like a stall.
    anthropic: bool,
    /// OpenRouter caches a Claude prompt only when asked.
    claude_by_openrouter: bool,
    /// Mistral takes only call ids of nine letters and digits, and no user message straight after
    /// a result.
    mistral: AtomicBool,
    /// Gemini refuses a call of the current turn that has no signature.
    gemini: bool,
    reasoning: Mutex<Reasoning>,
    /// The server has refused the one field of the tail that a request can do without.
    bare: AtomicBool,
    /// Claude binds a thinking block to all that came before it, which a compaction or a fork
    /// changes. Only a model that has complained of that is sure to take the remedy.
    unbinding: AtomicBool,
}

/// What a Chat Completions server wants of earlier reasoning. Later variants rest on better
/// evidence, and a dialect only moves down the list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reasoning {
    AsItCame,
    /// It has sent `reasoning_content`, and may want that on every assistant message, if only an
    /// empty one, as DeepSeek does.
    Expected,
    /// It has refused what it sent, as Groq and Cerebras do.
    Refused,
    /// It has asked for `reasoning_content`.
    Demanded,
}

impl Dialect {
    pub(super) fn new(wire: Wire, spec: &Spec, host: &str) -> Self {
        let is = |vendor| spec.endpoint.name == vendor || host.contains(vendor);
        Self {
            wire,
            route: spec.name.clone(),
            model: spec.model().into(),
            effort: spec.effort.clone(),
            openai: is("openai"),
            anthropic: host == "api.anthropic.com",
            claude_by_openrouter: is("openrouter") && spec.model().contains("anthropic/"),
            mistral: (is("mistral") || spec.model().to_lowercase().contains("stral")).into(),
            gemini: is("gemini") || host == "generativelanguage.googleapis.com",
            reasoning: Mutex::new(if is("deepseek") {
                Reasoning::Expected
            } else {
                Reasoning::AsItCame
            }),
            bare: false.into(),
            unbinding: false.into(),
        }
    }

    /// The body up to the first message.
    pub(super) fn preamble(&self, preamble: &Preamble) -> Bytes {
        let mut out = Json::with_capacity(preamble.system.len() + 1024 * preamble.tools.len());
        out.put(r#"{"model":"#, &self.model).raw(r#","stream":true"#);
        match self.wire {
            Wire::Chat => chat::preamble(&mut out, preamble),
            Wire::Messages => messages::preamble(&mut out, self, preamble),
            Wire::Responses => responses::preamble(&mut out, preamble),
        }
        out.finish()
    }

    /// One message as items of the body's list, each after a comma.
    pub(super) fn encode(&self, message: &Message) -> Bytes {
        let mut out = Json::with_capacity(512);
        match message {
            Message::User { results, text } => {
                let size = text.len() + results.iter().map(|r| r.text.len()).sum::<usize>();
                out.0.reserve(size + size / 8 + 128);
                match self.wire {
                    Wire::Chat => chat::user(&mut out, self, results, text),
                    Wire::Messages => messages::user(&mut out, self, results, text),
                    Wire::Responses => responses::user(&mut out, self, results, text),
                }
            }
            Message::Assistant(reply) => {
                let own = reply.route == self.route;
                match self.wire {
                    Wire::Chat => chat::assistant(&mut out, self, reply, own),
                    Wire::Messages => messages::assistant(&mut out, self, reply, own),
                    Wire::Responses => responses::assistant(&mut out, self, reply, own),
                }
            }
        }
        out.finish()
    }

    /// The body after the preamble, in pieces.
    pub(super) fn rest(&self, prompt: Prompt<'_>, max_output: Option<u64>) -> Vec<Bytes> {
        let mut pieces = Vec::with_capacity(prompt.messages.len() + 1);
        pieces.extend_from_slice(prompt.messages);
        if let Some(first) = pieces.iter_mut().find(|piece| !piece.is_empty())
            && prompt.preamble.ends_with(b"[")
        {
            *first = first.slice(1..);
        }
        let (optional, limit, effort, effort_end) = match self.wire {
            Wire::Chat if self.openai => (chat::USAGE, "max_completion_tokens", chat::EFFORT, ""),
            Wire::Chat => (chat::USAGE, "max_tokens", chat::EFFORT, ""),
            Wire::Messages => (messages::CACHE, "max_tokens", messages::EFFORT, "}"),
            Wire::Responses => (responses::INCLUDE, "max_output_tokens", responses::EFFORT, "}"),
        };
        let mut tail = Json::with_capacity(128);
        tail.raw("]").raw(if self.bare.load(Relaxed) { "" } else { optional });
        if self.claude_by_openrouter && self.wire == Wire::Chat {
            tail.raw(messages::CACHE);
        }
        if self.unbinding.load(Relaxed) {
            tail.raw(messages::UNBIND);
        }
        if let Some(level) = &self.effort {
            tail.put(effort, level).raw(effort_end);
        }
        if let Some(max_output) = max_output {
            tail.put(",", limit).put(":", &max_output);
        }
        tail.raw("}");
        pieces.push(tail.0.into());
        pieces
    }

    /// The `anthropic-beta` header that the bodies made so far need.
    pub(super) fn beta(&self) -> Option<&'static str> {
        self.unbinding.load(Relaxed).then_some(messages::UNBIND_BETA)
    }

    /// Changes whenever [`Self::encode`] comes to give other bytes for the same message.
    pub(super) fn edition(&self) -> u8 {
        u8::from(self.mistral.load(Relaxed)) + *self.reasoning.lock() as u8
    }

    /// Takes `evidence` into account, and gives what the server is now thought to want.
    fn learn(&self, evidence: Reasoning) -> Reasoning {
        let mut reasoning = self.reasoning.lock();
        *reasoning = evidence.max(*reasoning);
        *reasoning
    }

    /// Learns from a refusal. Returns whether the same messages, sent now, might avoid it. If
    /// they must be encoded again instead, the [`edition`](Self::edition) says so.
    pub(super) fn adapt(&self, refusal: &str) -> bool {
        let refusal = refusal.to_lowercase();
        let says = |words: &str| refusal.contains(words);
        let flag = match self.wire {
            Wire::Chat if says("stream_options") => &self.bare,
            Wire::Chat => {
                chat::adapt(self, &refusal);
                return false;
            }
            Wire::Messages if says("bound to a different conversation") => &self.unbinding,
            Wire::Messages if says("cache_control") => &self.bare,
            Wire::Responses if says("encrypted content is not supported") => &self.bare,
            _ => return false,
        };
        flag.store(true, Relaxed);
        true
    }

    /// A call's id as this server takes it. One from another provider may need replacing.
    fn id<'a>(&self, id: &'a str) -> Cow<'a, str> {
        let fits = match self.wire {
            _ if self.mistral.load(Relaxed) => {
                id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric())
            }
            Wire::Chat => !self.openai || id.len() <= 40,
            Wire::Messages => id.chars().all(is_plain),
            Wire::Responses => id.len() <= 64,
        };
        if fits { id.into() } else { portable_id(id.as_bytes()).into() }
    }
}

/// JSON written piece by piece, since no part of a body is a whole document.
struct Json(Vec<u8>);

impl Json {
    fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    fn put(&mut self, lead: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.raw(lead).0, value).expect("keys are strings");
        self
    }

    /// Starts an item of the open list.
    fn item(&mut self) -> &mut Self {
        self.raw(if self.0.ends_with(b"[") { "" } else { "," })
    }

    /// Ends the open object, with a provider's own fields if they are the receiver's `own`.
    fn close(&mut self, raw: &Map<String, Value>, own: bool) {
        for (name, value) in raw.iter().filter(|_| own) {
            self.put(",", name).put(":", value);
        }
        self.raw("}");
    }

    fn finish(self) -> Bytes {
        self.0.into_boxed_slice().into()
    }
}
