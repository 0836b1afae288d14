//! OpenAI Responses, with nothing stored on the server: the log is the only history.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::chat::CacheCounts;
use super::decode::{Str, parse, recount, take_text};
use super::schema::portable;
use super::{Dialect, Json};
use crate::model::ModelError;
use crate::model::draft::Draft;
use crate::types::{Block, CallResult, Preamble, Reply, ReplyStop, ToolCall};

pub(super) const INCLUDE: &str = r#","include":["reasoning.encrypted_content"]"#;
pub(super) const EFFORT: &str = r#","reasoning":{"effort":"#;

pub(super) fn preamble(out: &mut Json, preamble: &Preamble) {
    out.raw(r#","store":false"#);
    if !preamble.tools.is_empty() {
        out.raw(r#","tools":["#);
        for tool in preamble.tools.iter().map(portable) {
            // Strict is the default here, and it makes every optional parameter required.
            out.item().put(r#"{"type":"function","strict":false,"name":"#, &tool.name);
            out.put(r#","description":"#, &tool.description);
            out.put(r#","parameters":"#, &tool.parameters).raw("}");
        }
        out.raw("]");
    }
    if !preamble.system.is_empty() {
        out.put(r#","instructions":"#, &preamble.system);
    }
    out.raw(r#","input":["#);
}

pub(super) fn user(out: &mut Json, dialect: &Dialect, results: &[CallResult], text: &str) {
    for result in results {
        out.put(r#",{"type":"function_call_output","call_id":"#, &dialect.id(&result.id));
        out.put(r#","output":"#, &result.text).raw("}");
    }
    if !text.is_empty() {
        out.put(r#",{"type":"message","role":"user","content":"#, text).raw("}");
    }
}

pub(super) fn assistant(out: &mut Json, dialect: &Dialect, reply: &Reply, own: bool) {
    for block in &reply.blocks {
        match block {
            Block::Text { text, raw } => {
                out.raw(r#",{"type":"message","role":"assistant","content":["#);
                out.put(r#"{"type":"output_text","annotations":[],"text":"#, text);
                out.raw("}]").close(raw, own);
            }
            Block::Call(call) => {
                out.put(r#",{"type":"function_call","call_id":"#, &dialect.id(&call.id));
                out.put(r#","name":"#, &call.name).put(r#","arguments":"#, &call.arguments);
                out.close(&call.raw, own);
            }
            Block::Opaque { raw } if own => drop(out.put(",", raw)),
            Block::Opaque { .. } => {}
        }
    }
}

type Item = Map<String, Value>;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Str<'a>>,
    output_index: Option<u64>,
    delta: Option<Str<'a>>,
    item: Option<Item>,
    response: Option<Box<Response>>,
    error: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct Response {
    output: Option<Vec<Item>>,
    usage: Option<Counts>,
    error: Option<Value>,
    incomplete_details: Option<Value>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_details: Option<CacheCounts>,
}

/// An item's deltas show progress and fill a stand-in, which its `done` event replaces.
#[derive(Default)]
pub(super) struct Reader {
    /// Where in the draft each unfinished item is. llama.cpp sends no index, and ends all its
    /// items together.
    items: HashMap<String, usize>,
    by_index: HashMap<u64, usize>,
    /// The item that was added last, until it is done.
    latest: Option<usize>,
    refused: bool,
}

impl Reader {
    pub(super) fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), ModelError> {
        let event: Event = parse(data)?;
        if let Some(error) = event.error {
            return Err(ModelError::in_band(&error));
        }
        let kind = event.kind.as_deref().unwrap_or_default();
        match (kind.trim_start_matches("response."), event.delta, event.item, event.response) {
            ("error", ..) => return Err(ModelError::in_band(&parse(data)?)),
            (
                "output_text.delta" | "refusal.delta" | "function_call_arguments.delta",
                Some(more),
                ..,
            ) => {
                let known = event.output_index.and_then(|index| self.by_index.get(&index).copied());
                match known.or(self.latest) {
                    Some(at) => draft.extend(at, &more),
                    None => draft.size += more.len(),
                }
            }
            (_, Some(reasoning), ..) => draft.size += reasoning.len(),
            ("output_item.added" | "output_item.done", _, Some(item), _) => {
                self.item(event.output_index, item, kind.ends_with("done"), draft);
            }
            (end @ ("completed" | "incomplete" | "failed"), .., Some(response)) => {
                return self.end(end, *response, draft);
            }
            _ => {}
        }
        Ok(())
    }

    fn item(&mut self, index: Option<u64>, item: Item, done: bool, draft: &mut Draft) {
        let mut names = ["call_id", "id", "type"].iter().filter_map(|key| item.get(*key)?.as_str());
        let name = names.find(|name| !name.is_empty()).unwrap_or_default().to_owned();
        let indexed = index.and_then(|index| self.by_index.remove(&index));
        let known = indexed.or(self.items.remove(&name)).filter(|_| done);
        let (block, content) = self.block(item);
        self.latest = self.latest.filter(|latest| Some(*latest) != known);
        match known {
            Some(at) => draft.replace(at, block, &content),
            None => {
                let at = draft.open(block);
                draft.extend(at, &content);
                if !done {
                    self.by_index.extend(index.map(|index| (index, at)));
                    self.items.insert(name, at);
                    self.latest = Some(at);
                }
            }
        }
    }

    /// An item as an empty block, and the text or arguments that go in it.
    fn block(&mut self, mut raw: Item) -> (Block, String) {
        match raw.get("type").and_then(Value::as_str) {
            Some("message") => {
                let [.., parts] = ["type", "role", "content"].map(|field| raw.shift_remove(field));
                let parts = parts.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
                self.refused |= parts.iter().any(|part| part["type"] == "refusal");
                let words =
                    parts.iter().filter_map(|p| p["text"].as_str().or(p["refusal"].as_str()));
                (Block::Text { text: String::new(), raw }, words.collect())
            }
            Some("function_call") => {
                let fields = ["type", "call_id", "name", "arguments"];
                let [_, id, name, arguments] = fields.map(|field| take_text(&mut raw, field));
                (Block::Call(ToolCall { id, name, raw, ..ToolCall::default() }), arguments)
            }
            _ => (Block::Opaque { raw }, String::new()),
        }
    }

    fn end(&mut self, how: &str, response: Response, draft: &mut Draft) -> Result<(), ModelError> {
        if let Some(counts) = response.usage {
            let cache = counts.input_tokens_details.unwrap_or_default();
            recount(&mut draft.usage.input, counts.input_tokens);
            recount(&mut draft.usage.output, counts.output_tokens);
            recount(&mut draft.usage.cache_read, cache.cached_tokens);
            recount(&mut draft.usage.cache_write, cache.cache_write_tokens);
        }
        if how == "failed" || response.error.is_some() {
            return Err(ModelError::in_band(
                &response.error.unwrap_or("the response failed".into()),
            ));
        }
        if draft.blocks.is_empty() {
            response
                .output
                .into_iter()
                .flatten()
                .for_each(|item| self.item(None, item, true, draft));
        }
        let cause = response.incomplete_details.unwrap_or_default();
        draft.closed = true;
        draft.stop = Some(match how {
            _ if self.refused || cause["reason"] == "content_filter" => ReplyStop::Refusal,
            "incomplete" => ReplyStop::MaxTokens,
            _ => ReplyStop::End,
        });
        Ok(())
    }
}
