//! A reply while it arrives, and the checks that make it fit to store and replay.

use std::collections::HashSet;
use std::mem::take;

use serde_json::{Map, Value};

use super::ModelError;
use super::markup::holds_call;
use crate::types::{Block, Reply, ReplyStop, ToolCall, Usage};

/// How deep a reply's JSON may nest. Parsers stop at 128, and a stored reply sits a few levels in.
const MAX_DEPTH: usize = 64;
/// What a block counts for beyond its text, so that endless empty ones reach the size limit too.
const BLOCK_BYTES: usize = 32;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Draft {
    pub blocks: Vec<Block>,
    /// Set once the server has said why the reply ended. Without it the stream was cut.
    pub stop: Option<ReplyStop>,
    pub usage: Usage,
    /// Bytes of content so far. Only growth here is progress; keep-alives add nothing.
    pub size: usize,
    /// Answer text that the caller has not seen yet.
    pub unsent: String,
    /// Whether the stream's last event has come.
    pub closed: bool,
    /// The size just after the last block opened, if that block is opaque.
    opened_opaque: Option<usize>,
}

impl Draft {
    /// Adds a block and returns its position.
    pub(super) fn open(&mut self, block: Block) -> usize {
        self.size += BLOCK_BYTES;
        self.opened_opaque = matches!(block, Block::Opaque { .. }).then_some(self.size);
        self.blocks.push(block);
        self.blocks.len() - 1
    }

    /// Whether reasoning has begun and shown nothing. Models that hide it stay silent for minutes.
    pub(super) fn is_musing(&self) -> bool {
        self.opened_opaque == Some(self.size)
    }

    /// Adds `more` to the text or the arguments of the block at `at`.
    pub(super) fn extend(&mut self, at: usize, more: &str) {
        self.size += more.len();
        match self.blocks.get_mut(at) {
            Some(Block::Text { text, .. }) => {
                text.push_str(more);
                self.unsent.push_str(more);
            }
            Some(Block::Call(call)) => call.arguments.push_str(more),
            _ => {}
        }
    }

    /// Adds `more` to a text field of the opaque block at `at`.
    pub(super) fn extend_field(&mut self, at: usize, field: &str, more: &str) {
        self.size += more.len();
        if let Some(Block::Opaque { raw }) = self.blocks.get_mut(at) {
            append(raw, field, more);
        }
    }

    /// Puts the empty `block` with its whole `content` in place of the one at `at`. What streamed
    /// into that one is neither counted nor shown again.
    pub(super) fn replace(&mut self, at: usize, mut block: Block, content: &str) {
        let streamed = words(&mut self.blocks[at]).map_or(0, |words| words.len());
        let (seen, rest) = content.split_at(content.floor_char_boundary(streamed));
        if let Some(words) = words(&mut block) {
            words.push_str(seen);
        }
        self.blocks[at] = block;
        self.extend(at, rest);
    }

    /// Takes a reply that came whole.
    pub(super) fn adopt(&mut self, mut reply: Reply) {
        self.size = reply.blocks.iter_mut().filter_map(words).map(|words| words.len()).sum();
        (self.blocks, self.stop, self.usage) = (reply.blocks, Some(reply.stop), reply.usage);
    }

    /// The reply, with no route or usage yet.
    pub(super) fn finish(&mut self) -> Result<Reply, ModelError> {
        let retry = |why: &str| Err(ModelError::Transient(why.into()));
        let Some(stop) = self.stop else { return retry("the stream ended before the reply did") };
        let mut reply = Reply { blocks: take(&mut self.blocks), stop, ..Reply::default() };
        if reply.blocks.iter().any(|block| raw(block).values().any(|v| too_deep(v, MAX_DEPTH))) {
            let why = format!("the reply nests deeper than {MAX_DEPTH} levels");
            return Err(ModelError::Rejected(why));
        }
        reply.blocks.retain(|block| !matches!(block, Block::Text { text, .. } if is_blank(text)));
        // Reasoning that leads to nothing is unsigned or unpaired, and refused when replayed.
        while stop != ReplyStop::End && matches!(reply.blocks.last(), Some(Block::Opaque { .. })) {
            reply.blocks.pop();
        }
        let mut ids = HashSet::new();
        for block in &mut reply.blocks {
            if let Block::Call(call) = block {
                mend(call, stop, &mut ids);
            }
        }
        if !ids.is_empty() {
            return Ok(reply);
        }
        let text = reply.text();
        match stop {
            ReplyStop::End if text.is_empty() => return retry("the model's reply was empty"),
            ReplyStop::End if holds_call(&text, reasoning(&reply)) => {
                return retry(
                    "the model wrote a tool call as text; check that the server's tool-call \
                     parser and chat template suit this model",
                );
            }
            ReplyStop::MaxTokens if text.is_empty() => {
                reply.blocks = vec![Block::text("[The output limit came before any answer.]")];
            }
            ReplyStop::Refusal if text.is_empty() => {
                reply.blocks = vec![Block::text("[The model declined to answer.]")];
            }
            _ => {}
        }
        Ok(reply)
    }
}

/// Adds `more` to the string at `field`.
pub(super) fn append(raw: &mut Map<String, Value>, field: &str, more: &str) {
    match raw.get_mut(field) {
        Some(Value::String(text)) => text.push_str(more),
        _ => drop(raw.insert(field.into(), more.into())),
    }
}

/// Nine letters and digits, the one form of call id that every server takes.
pub(super) fn portable_id(seed: &[u8]) -> String {
    const LETTERS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let letter = |byte: &u8| char::from(LETTERS[usize::from(*byte) % LETTERS.len()]);
    blake3::hash(seed).as_bytes()[..9].iter().map(letter).collect()
}

/// Whether `letter` may stand in a tool's name or a call's id on every wire.
pub(super) fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

fn mend(call: &mut ToolCall, stop: ReplyStop, ids: &mut HashSet<String>) {
    while call.id.is_empty() || !ids.insert(call.id.clone()) {
        call.id = portable_id(&fastrand::u128(..).to_le_bytes());
    }
    let cut_off = || Some("the arguments were cut off, probably by the output limit".into());
    let defect = match serde_json::from_str::<Value>(&call.arguments) {
        Ok(value) if too_deep(&value, MAX_DEPTH) => {
            Some(format!("the arguments nest deeper than {MAX_DEPTH} levels"))
        }
        Ok(Value::Object(_)) => return mend_name(call),
        Ok(Value::Null) => None,
        Ok(_) => Some("the arguments were not a JSON object".into()),
        Err(_) if is_blank(&call.arguments) && stop == ReplyStop::End => None,
        Err(error) if error.is_eof() => cut_off(),
        Err(error) => Some(format!("the arguments were not valid JSON: {error}")),
    };
    call.arguments = "{}".into();
    call.defect = call.defect.take().or(defect);
    mend_name(call);
}

/// A name that no tool can have would have every later request refused.
fn mend_name(call: &mut ToolCall) {
    if !(1..=128).contains(&call.name.len()) || !call.name.chars().all(is_plain) {
        let name: String = call.name.chars().take(64).collect();
        call.defect = Some(format!("there is no tool named {name:?}"));
        call.name = "invalid_name".into();
    }
}

/// A block's text or arguments.
fn words(block: &mut Block) -> Option<&mut String> {
    match block {
        Block::Text { text, .. } | Block::Call(ToolCall { arguments: text, .. }) => Some(text),
        Block::Opaque { .. } => None,
    }
}

fn raw(block: &Block) -> &Map<String, Value> {
    match block {
        Block::Text { raw, .. } | Block::Opaque { raw } | Block::Call(ToolCall { raw, .. }) => raw,
    }
}

fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}

fn too_deep(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|v| too_deep(v, levels - 1)),
        Value::Object(fields) => levels == 0 || fields.values().any(|v| too_deep(v, levels - 1)),
        _ => false,
    }
}

fn reasoning(reply: &Reply) -> impl Iterator<Item = &str> {
    reply.blocks.iter().flat_map(|block| raw(block).values()).filter_map(Value::as_str)
}
