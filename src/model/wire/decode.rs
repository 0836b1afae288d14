//! Reading a response's body into a draft, and what the wires' readers share.

use std::borrow::Cow;
use std::ops::Deref;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::ModelError;
use crate::model::draft::Draft;
use crate::model::sse::Events;
use crate::settings::Wire;

use super::{chat, messages, responses};

/// The most content in one reply.
const MAX_REPLY_BYTES: usize = 16 << 20;

/// The most bytes in one stream, whose framing can be a hundred times its content.
const MAX_STREAM_BYTES: usize = 128 << 20;

/// Reads one response's body into a draft.
pub(in crate::model) struct Decoder {
    events: Events,
    reader: Reader,
    received: usize,
}

enum Reader {
    Chat(chat::Reader),
    Messages(messages::Reader),
    Responses(responses::Reader),
}

impl Decoder {
    pub(in crate::model) fn new(wire: Wire) -> Self {
        let reader = match wire {
            Wire::Chat => Reader::Chat(chat::Reader::default()),
            Wire::Messages => Reader::Messages(messages::Reader::default()),
            Wire::Responses => Reader::Responses(responses::Reader::default()),
        };
        Self { events: Events::default(), reader, received: 0 }
    }

    pub(in crate::model) fn feed(
        &mut self,
        chunk: &[u8],
        draft: &mut Draft,
    ) -> Result<(), ModelError> {
        self.events.feed(chunk, &mut |data| match &mut self.reader {
            _ if draft.closed || data == "[DONE]" => {
                draft.closed = true;
                Ok(())
            }
            Reader::Chat(reader) => reader.read(data, draft),
            Reader::Messages(reader) => reader.read(data, draft),
            Reader::Responses(reader) => reader.read(data, draft),
        })?;
        self.received += chunk.len();
        for (size, limit) in [(draft.size, MAX_REPLY_BYTES), (self.received, MAX_STREAM_BYTES)] {
            if size > limit {
                return Err(ModelError::Rejected(format!("the reply passed {} MiB", limit >> 20)));
            }
        }
        Ok(())
    }

    /// The body has ended, perhaps with no blank line after its last event, or with no events.
    pub(in crate::model) fn end(&mut self, draft: &mut Draft) -> Result<(), ModelError> {
        let last = self.feed(b"\n\n", draft);
        if draft.stop.is_some() {
            return Ok(());
        }
        last?;
        let body = String::from_utf8_lossy(&self.events.stray);
        let json: Value = serde_json::from_str(&body).unwrap_or_default();
        match json.get(0).unwrap_or(&json).get("error") {
            Some(error) if !error.is_null() => Err(ModelError::in_band(error)),
            _ if body.is_empty() => Ok(()),
            _ => Err(ModelError::Transient(format!("the server sent no event stream but: {body}"))),
        }
    }
}

/// A string that borrows from its event unless it has escapes, even inside an `Option`.
#[derive(Deserialize)]
pub(super) struct Str<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

impl Deref for Str<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Empty, `null` and absent all mean that there is nothing new.
pub(super) fn said<'a>(text: &'a Option<Str<'_>>) -> Option<&'a str> {
    text.as_deref().filter(|text| !text.is_empty())
}

pub(super) fn parse<'a, T: Deserialize<'a>>(data: &'a str) -> Result<T, ModelError> {
    serde_json::from_str(data).map_err(|error| {
        ModelError::Transient(format!("the server sent an unreadable event: {error}"))
    })
}

/// Takes the text at `field` out of `raw`. Some servers send arguments as an object, not as text.
pub(super) fn take_text(raw: &mut Map<String, Value>, field: &str) -> String {
    match raw.shift_remove(field) {
        Some(Value::String(text)) => text,
        None | Some(Value::Null) => String::new(),
        Some(other) => other.to_string(),
    }
}

/// Usage comes in parts and is repeated, so a count replaces the one before and is never added.
pub(super) fn recount(total: &mut u64, count: Option<u64>) {
    *total = count.filter(|count| *count > 0).unwrap_or(*total);
}
