//! OpenAI Chat Completions, and the many servers that imitate it.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::decode::{Str, parse, recount, said};
use super::schema::portable;
use super::{Dialect, Json, Reasoning};
use crate::model::ModelError;
use crate::model::draft::{Draft, append};
use crate::types::{Block, CallResult, Preamble, Reply, ReplyStop, ToolCall};

pub(super) const USAGE: &str = r#","stream_options":{"include_usage":true}"#;
pub(super) const EFFORT: &str = r#","reasoning_effort":"#;

/// Google's stand-in for the signature of a call that another model made.
const UNSIGNED: &str =
    r#","extra_content":{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

pub(super) fn preamble(out: &mut Json, preamble: &Preamble) {
    if !preamble.tools.is_empty() {
        out.raw(r#","tools":["#);
        for tool in preamble.tools.iter().map(portable) {
            out.item().put(r#"{"type":"function","function":"#, &tool).raw("}");
        }
        out.raw("]");
    }
    out.raw(r#","messages":["#);
    if !preamble.system.is_empty() {
        out.put(r#"{"role":"system","content":"#, &preamble.system).raw("}");
    }
}

pub(super) fn user(out: &mut Json, dialect: &Dialect, results: &[CallResult], text: &str) {
    // Mistral refuses a user message straight after a result, so there the text joins the last.
    let joined = dialect.mistral.load(Relaxed) && !results.is_empty() && !text.is_empty();
    for (number, result) in (1..).zip(results) {
        out.put(r#",{"role":"tool","tool_call_id":"#, &dialect.id(&result.id));
        let (gap, more) = if joined && number == results.len() { ("\n\n", text) } else { ("", "") };
        out.put(r#","content":"#, &format_args!("{}{gap}{more}", result.text)).raw("}");
    }
    if !text.is_empty() && !joined {
        out.put(r#",{"role":"user","content":"#, text).raw("}");
    }
}

pub(super) fn assistant(out: &mut Json, dialect: &Dialect, reply: &Reply, own: bool) {
    out.raw(r#",{"role":"assistant""#);
    let reasoned = reply.blocks.iter().filter(|_| own).filter_map(|block| match block {
        Block::Opaque { raw } => Some(raw),
        _ => None,
    });
    let has_content = reasoned.clone().any(|raw| raw.contains_key("reasoning_content"));
    let wanted = dialect.learn(if has_content { Reasoning::Expected } else { Reasoning::AsItCame });
    for (name, value) in reasoned.flatten().filter(|_| wanted != Reasoning::Refused) {
        out.put(",", name).put(":", value);
    }
    if matches!(wanted, Reasoning::Expected | Reasoning::Demanded) && !has_content {
        out.raw(r#","reasoning_content":"""#);
    }
    out.put(r#","content":"#, &Some(reply.text()).filter(|text| !text.is_empty()));
    if reply.calls().next().is_some() {
        out.raw(r#","tool_calls":["#);
        for call in reply.calls() {
            out.item().put(r#"{"id":"#, &dialect.id(&call.id));
            out.put(r#","type":"function","function":{"name":"#, &call.name);
            out.put(r#","arguments":"#, &call.arguments).raw("}");
            out.raw(if dialect.gemini && !own { UNSIGNED } else { "" }).close(&call.raw, own);
        }
        out.raw("]");
    }
    out.raw("}");
}

/// Learns from a `refusal`, in lower case, how the server wants messages encoded.
pub(super) fn adapt(dialect: &Dialect, refusal: &str) {
    const UNWANTED: &[&str] = &[
        "unsupported",
        "not supported",
        "not permitted",
        "not allowed",
        "unrecognized",
        "unknown",
        "unexpected field",
        "unexpected keyword",
    ];
    const FIELDS: &[&str] =
        &["reasoning_content", "reasoning_details", "reasoning'", "reasoning\"", "reasoning`"];
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| refusal.contains(phrase));
    let wants_short_ids = says(&["call id", "call_id"])
        && says(&["length of 9", "{9}", "9 alphanumeric", "9 char", "nine"]);
    if wants_short_ids || says(&["role 'user' after role 'tool'"]) {
        dialect.mistral.store(true, Relaxed);
    } else if says(UNWANTED) && says(FIELDS) {
        dialect.learn(Reasoning::Refused);
    } else if says(&["reasoning_content"]) {
        dialect.learn(Reasoning::Demanded);
    }
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Box<Counts>>,
    error: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    finish_reason: Option<Str<'a>>,
    /// OpenRouter's word for what the provider behind it said.
    native_finish_reason: Option<Str<'a>>,
    /// Kimi counts here.
    usage: Option<Box<Counts>>,
    error: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<Str<'a>>,
    refusal: Option<Str<'a>>,
    reasoning: Option<Str<'a>>,
    reasoning_content: Option<Str<'a>>,
    reasoning_details: Option<Vec<Map<String, Value>>>,
    /// Gemini's thought signature, for a reply with no call to carry it.
    extra_content: Option<Box<Value>>,
    tool_calls: Option<Vec<Fragment<'a>>>,
}

#[derive(Deserialize)]
struct Fragment<'a> {
    index: Option<i64>,
    #[serde(borrow)]
    id: Option<Str<'a>>,
    #[serde(rename = "type")]
    _kind: Option<Str<'a>>,
    function: Option<Function<'a>>,
    #[serde(flatten)]
    raw: Map<String, Value>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Option<Str<'a>>,
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<CacheCounts>,
    /// DeepSeek's name for cached tokens.
    prompt_cache_hit_tokens: Option<u64>,
    /// OpenRouter's bill, in US dollars.
    cost: Option<Value>,
    /// With the user's own key at the provider, `cost` is only OpenRouter's fee.
    is_byok: Option<bool>,
    cost_details: Option<Value>,
}

#[derive(Default, Deserialize)]
pub(super) struct CacheCounts {
    pub cached_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
}

/// Where in the draft each part of the message is.
#[derive(Default)]
pub(super) struct Reader {
    text: Option<usize>,
    opaque: Option<usize>,
    by_index: HashMap<Option<i64>, usize>,
    by_id: HashMap<(Option<i64>, String), usize>,
    latest_call: Option<usize>,
    refused: bool,
}

impl Reader {
    pub(super) fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), ModelError> {
        let chunk: Chunk = parse(data)?;
        let mut choice = chunk.choices.into_iter().flatten().next();
        if let Some(counts) = chunk.usage.or_else(|| choice.as_mut()?.usage.take()) {
            count(*counts, draft);
        }
        if let Some(error) = chunk.error.or_else(|| choice.as_mut()?.error.take()) {
            return Err(ModelError::in_band(&error));
        }
        let Some(choice) = choice else { return Ok(()) };
        if let Some(delta) = choice.delta {
            self.delta(delta, data.len(), draft)?;
        }
        let failure = said(&choice.native_finish_reason).filter(|reason| reason.contains("error"));
        draft.stop = match failure.or(said(&choice.finish_reason)) {
            None => draft.stop,
            Some("length" | "max_tokens" | "model_length") => Some(ReplyStop::MaxTokens),
            Some(reason) if reason.starts_with("content_filter") => Some(ReplyStop::Refusal),
            // Gemini says `function_call_filter: MALFORMED_FUNCTION_CALL`, and leaves the call out.
            Some(reason)
                if reason.contains("error")
                    || reason.starts_with("function_call_filter")
                    || matches!(reason, "insufficient_system_resource" | "abort" | "aborted") =>
            {
                return Err(ModelError::unfinished(reason));
            }
            Some(_) if self.refused => Some(ReplyStop::Refusal),
            Some(_) => Some(ReplyStop::End),
        };
        Ok(())
    }

    fn delta(&mut self, delta: Delta, bytes: usize, draft: &mut Draft) -> Result<(), ModelError> {
        // vLLM sends the same words under both names for old clients, and takes back the new one.
        let reasoning = (said(&delta.reasoning).map(|more| ("reasoning", more)))
            .or(said(&delta.reasoning_content).map(|more| ("reasoning_content", more)));
        let details = delta.reasoning_details.unwrap_or_default();
        let structured = !details.is_empty() || delta.extra_content.is_some();
        if reasoning.is_some() || structured {
            let opened = || draft.open(Block::Opaque { raw: Map::new() });
            let at = *self.opaque.get_or_insert_with(opened);
            if let Some((field, more)) = reasoning {
                draft.extend_field(at, field, more);
            }
            if let (true, Block::Opaque { raw }) = (structured, &mut draft.blocks[at]) {
                draft.size += bytes / 8;
                raw.extend(delta.extra_content.map(|extra| ("extra_content".into(), *extra)));
                details.into_iter().for_each(|detail| merge_detail(raw, detail));
            }
        }
        self.refused |= said(&delta.refusal).is_some();
        if let Some(more) = said(&delta.content).or(said(&delta.refusal)) {
            let at = *self.text.get_or_insert_with(|| draft.open(Block::text("")));
            draft.extend(at, more);
        }
        delta.tool_calls.into_iter().flatten().try_for_each(|piece| self.fragment(piece, draft))
    }

    fn fragment(&mut self, fragment: Fragment, draft: &mut Draft) -> Result<(), ModelError> {
        let function = fragment.function.unwrap_or_default();
        let (id, name) = (said(&fragment.id), said(&function.name));
        let arguments = match function.arguments.map(RawValue::get) {
            Some(quoted) if quoted.starts_with('"') => parse(quoted)?,
            object => Str(object.unwrap_or_default().into()),
        };
        let current = self.by_index.get(&fragment.index).copied();
        let current = current.or(self.latest_call.filter(|_| fragment.index.is_none()));
        let named = id.and_then(|id| self.by_id.get(&(fragment.index, id.into())).copied());
        let continued = named.or(current).filter(|at| {
            let Block::Call(call) = &draft.blocks[*at] else { return false };
            let another_id = id.is_some_and(|id| !call.id.is_empty() && id != call.id);
            // Gemini gives parallel calls one index and no ids, each whole in its own fragment.
            let another_whole = name.is_some()
                && arguments.starts_with('{')
                && call.arguments.ends_with('}')
                && serde_json::from_str::<&RawValue>(&call.arguments).is_ok();
            !another_id && !another_whole
        });
        let at = match continued {
            Some(at) => at,
            None if id.is_none() && name.is_none() && arguments.is_empty() => return Ok(()),
            None => draft.open(Block::Call(ToolCall::default())),
        };
        self.by_index.insert(fragment.index, at);
        self.latest_call = Some(at);
        draft.extend(at, &arguments);
        let Block::Call(call) = &mut draft.blocks[at] else { return Ok(()) };
        if let Some(id) = id.filter(|_| call.id.is_empty()) {
            call.id = id.into();
            self.by_id.insert((fragment.index, id.into()), at);
        }
        if let Some(name) = name.filter(|_| call.name.is_empty()) {
            call.name = name.into();
            draft.size += name.len();
        }
        call.raw.extend(fragment.raw.into_iter().filter(|(_, value)| !value.is_null()));
        Ok(())
    }
}

/// OpenRouter streams a reasoning block as many entries, and its signature holds for the whole.
fn merge_detail(raw: &mut Map<String, Value>, detail: Map<String, Value>) {
    let details = raw.entry("reasoning_details").or_insert_with(|| Value::Array(Vec::new()));
    let Value::Array(details) = details else { return };
    let open = details.last_mut().and_then(Value::as_object_mut).filter(|last| {
        let signed = last.get("signature").and_then(Value::as_str).is_some_and(|s| !s.is_empty());
        let same = ["type", "index"].iter().all(|key| last.get(*key) == detail.get(*key));
        same && !signed && !last.contains_key("data")
    });
    let Some(open) = open else { return details.push(detail.into()) };
    for (name, value) in detail {
        match (name.as_str(), &value) {
            ("text" | "summary", Value::String(more)) => append(open, &name, more),
            (_, Value::Null) => {}
            _ => drop(open.insert(name, value)),
        }
    }
}

fn count(counts: Counts, draft: &mut Draft) {
    let usage = &mut draft.usage;
    let cache = counts.prompt_tokens_details.unwrap_or_default();
    // Gemini and xAI leave reasoning out of `completion_tokens`, but not out of the total.
    let rest = counts.total_tokens.zip(counts.prompt_tokens).map(|(all, p)| all.saturating_sub(p));
    recount(&mut usage.input, counts.prompt_tokens);
    recount(&mut usage.output, counts.completion_tokens.max(rest));
    recount(&mut usage.cache_read, cache.cached_tokens.or(counts.prompt_cache_hit_tokens));
    recount(&mut usage.cache_write, cache.cache_write_tokens);
    let details = counts.cost_details.filter(|_| counts.is_byok == Some(true)).unwrap_or_default();
    let upstream = details["upstream_inference_cost"].as_f64().unwrap_or(0.0);
    let cost = counts.cost.and_then(|cost| Some(cost.as_f64()? + upstream));
    usage.cost_usd = cost.filter(|cost| (0.0..1e6).contains(cost)).unwrap_or(usage.cost_usd);
}
