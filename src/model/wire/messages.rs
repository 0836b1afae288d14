//! Anthropic Messages.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::decode::{Str, parse, recount, said, take_text};
use super::schema::portable;
use super::{Dialect, Json};
use crate::model::ModelError;
use crate::model::draft::Draft;
use crate::types::{Block, CallResult, Preamble, Reply, ReplyStop, ToolCall};

/// On the system prompt, a breakpoint that siblings share. At the top level, one that the server
/// puts on the last block, so that no message is ever encoded with a mark and again without.
pub(super) const CACHE: &str = r#","cache_control":{"type":"ephemeral"}"#;
pub(super) const EFFORT: &str = r#","output_config":{"effort":"#;
/// Has the server drop the thinking blocks whose history has changed, and keep the others.
pub(super) const UNBIND: &str =
    r#","thinking":{"type":"adaptive","block_binding":{"prefix_mismatch_behavior":"drop_block"}}"#;
pub(super) const UNBIND_BETA: &str = "thinking-binding-controls-2026-08-01";

pub(super) fn preamble(out: &mut Json, dialect: &Dialect, preamble: &Preamble) {
    if !preamble.tools.is_empty() {
        out.raw(r#","tools":["#);
        for tool in preamble.tools.iter().map(portable) {
            out.item().put(r#"{"name":"#, &tool.name).put(r#","description":"#, &tool.description);
            out.put(r#","input_schema":"#, &tool.parameters);
            out.raw(if dialect.anthropic { r#","eager_input_streaming":true}"# } else { "}" });
        }
        out.raw("]");
    }
    if !preamble.system.trim().is_empty() {
        out.put(r#","system":[{"type":"text","text":"#, &preamble.system).raw(CACHE).raw("}]");
    }
    out.raw(r#","messages":["#);
}

pub(super) fn user(out: &mut Json, dialect: &Dialect, results: &[CallResult], text: &str) {
    out.raw(r#",{"role":"user","content":["#);
    for result in results {
        out.item().put(r#"{"type":"tool_result","tool_use_id":"#, &dialect.id(&result.id));
        out.put(r#","content":"#, &result.text);
        out.raw(if result.is_error { r#","is_error":true}"# } else { "}" });
    }
    // The API refuses a blank text block, and a message with no block.
    let text = Some(text).filter(|text| !text.trim().is_empty());
    if let Some(text) = text.or(results.is_empty().then_some("(empty)")) {
        out.item().put(r#"{"type":"text","text":"#, text).raw("}");
    }
    out.raw("]}");
}

pub(super) fn assistant(out: &mut Json, dialect: &Dialect, reply: &Reply, own: bool) {
    out.raw(r#",{"role":"assistant","content":["#);
    for block in &reply.blocks {
        match block {
            Block::Text { text, raw } => {
                out.item().put(r#"{"type":"text","text":"#, text).close(raw, own);
            }
            Block::Call(call) => {
                out.item().put(r#"{"type":"tool_use","id":"#, &dialect.id(&call.id));
                out.put(r#","name":"#, &call.name).raw(r#","input":"#).raw(&call.arguments);
                out.close(&call.raw, own);
            }
            Block::Opaque { raw } if own => drop(out.item().put("", raw)),
            Block::Opaque { .. } => {}
        }
    }
    out.raw("]}");
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Str<'a>>,
    #[serde(default)]
    index: u64,
    delta: Option<Delta<'a>>,
    content_block: Option<Map<String, Value>>,
    message: Option<Start>,
    usage: Option<Counts>,
    error: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    text: Option<Str<'a>>,
    partial_json: Option<Str<'a>>,
    thinking: Option<Str<'a>>,
    signature: Option<Str<'a>>,
    stop_reason: Option<Str<'a>>,
}

#[derive(Deserialize)]
struct Start {
    usage: Option<Counts>,
}

#[derive(Deserialize)]
struct Counts {
    /// Only those after the last cache breakpoint.
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

#[derive(Default)]
pub(super) struct Reader {
    /// Where in the draft the block of each index is.
    blocks: HashMap<u64, usize>,
    uncached: u64,
}

impl Reader {
    pub(super) fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), ModelError> {
        let event: Event = parse(data)?;
        if let Some(error) = event.error {
            return Err(ModelError::in_band(&error));
        }
        if let Some(counts) = event.usage.or(event.message.and_then(|start| start.usage)) {
            self.count(&counts, draft);
        }
        match (event.kind.as_deref().unwrap_or_default(), event.content_block, event.delta) {
            ("content_block_start", Some(raw), _) => {
                self.blocks.insert(event.index, open(raw, draft));
            }
            ("content_block_delta", _, Some(delta)) => {
                let Some(&at) = self.blocks.get(&event.index) else {
                    return Err(ModelError::Transient("a delta came for no block".into()));
                };
                if let Some(more) = said(&delta.text).or(said(&delta.partial_json)) {
                    draft.extend(at, more);
                } else if let Some(more) = said(&delta.thinking) {
                    draft.extend_field(at, "thinking", more);
                } else if let Some(more) = said(&delta.signature) {
                    draft.extend_field(at, "signature", more);
                }
            }
            ("message_delta", _, Some(delta)) => {
                draft.stop = said(&delta.stop_reason).map(stop).transpose()?.or(draft.stop);
            }
            ("message_stop", ..) => {
                draft.stop.get_or_insert_default();
                draft.closed = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn count(&mut self, counts: &Counts, draft: &mut Draft) {
        let usage = &mut draft.usage;
        recount(&mut self.uncached, counts.input_tokens);
        recount(&mut usage.output, counts.output_tokens);
        recount(&mut usage.cache_read, counts.cache_read_input_tokens);
        recount(&mut usage.cache_write, counts.cache_creation_input_tokens);
        usage.input =
            self.uncached.saturating_add(usage.cache_read).saturating_add(usage.cache_write);
    }
}

fn open(mut raw: Map<String, Value>, draft: &mut Draft) -> usize {
    let (block, start) = match raw.get("type").and_then(Value::as_str) {
        Some("text") => {
            raw.shift_remove("type");
            let text = take_text(&mut raw, "text");
            (Block::Text { text: String::new(), raw }, text)
        }
        Some("tool_use") => {
            let [_, id, name, input] =
                ["type", "id", "name", "input"].map(|f| take_text(&mut raw, f));
            // The opening `{}` stands for the deltas to come; a gateway may send the whole instead.
            let input = if input == "{}" { String::new() } else { input };
            (Block::Call(ToolCall { id, name, raw, ..ToolCall::default() }), input)
        }
        _ => (Block::Opaque { raw }, String::new()),
    };
    let at = draft.open(block);
    draft.extend(at, &start);
    at
}

fn stop(reason: &str) -> Result<ReplyStop, ModelError> {
    match reason {
        "max_tokens" | "model_context_window_exceeded" => Ok(ReplyStop::MaxTokens),
        "refusal" => Ok(ReplyStop::Refusal),
        "pause_turn" | "schema_enforcement_failed" => Err(ModelError::unfinished(reason)),
        _ => Ok(ReplyStop::End),
    }
}
