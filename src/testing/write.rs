//! A scripted reply as the events of each wire.

use serde_json::{Map, Value, json};

use super::say::{Say, pieces};
use crate::settings::Wire;
use crate::types::{Block, ReplyStop};

pub(crate) fn events(wire: Wire, say: &Say) -> Vec<String> {
    match wire {
        Wire::Chat => chat(say),
        Wire::Messages => messages(say),
        Wire::Responses => responses(say),
    }
}

fn event(kind: &str, mut fields: Value) -> String {
    fields["type"] = kind.into();
    format!("event: {kind}\ndata: {fields}\n\n")
}

fn with(mut fields: Value, raw: &Map<String, Value>) -> Value {
    raw.iter().for_each(|(name, value)| fields[name] = value.clone());
    fields
}

/// The wire's word for why the reply ended, among: end, calls, output limit, refusal.
fn stop(say: &Say, words: [&'static str; 4]) -> &'static str {
    match say.reply.stop {
        ReplyStop::End => words[usize::from(say.reply.calls().next().is_some())],
        ReplyStop::MaxTokens => words[2],
        ReplyStop::Refusal => words[3],
    }
}

fn chat(say: &Say) -> Vec<String> {
    let head = r#"data: {"id":"c","object":"chat.completion.chunk","created":1,"model":"scripted""#;
    let chunk = |delta: Value, finish: Value| {
        format!(
            "{head},\"choices\":[{{\"index\":0,\"delta\":{delta},\"finish_reason\":{finish}}}]}}\n\n"
        )
    };
    let mut deltas = vec![json!({ "role": "assistant", "content": "" })];
    deltas.extend(pieces(&say.reasoning, 2).map(|more| json!({ "reasoning_content": more })));
    deltas.extend(pieces(&say.reply.text(), say.chunks).map(|more| json!({ "content": more })));
    for (index, call) in say.reply.calls().enumerate() {
        let function = json!({ "name": call.name, "arguments": "" });
        let start =
            json!({ "index": index, "id": call.id, "type": "function", "function": function });
        let rest = pieces(&call.arguments, 3)
            .map(|more| json!({ "index": index, "function": { "arguments": more } }));
        let fragments = [with(start, &call.raw)].into_iter().chain(rest);
        deltas.extend(fragments.map(|fragment| json!({ "tool_calls": [fragment] })));
    }
    let used = say.reply.usage;
    let usage = json!({
        "prompt_tokens": used.input,
        "completion_tokens": used.output,
        "total_tokens": used.tokens(),
        "prompt_tokens_details": { "cached_tokens": used.cache_read },
    });
    let end = [
        chunk(json!({}), stop(say, ["stop", "tool_calls", "length", "content_filter"]).into()),
        format!("{head},\"choices\":[],\"usage\":{usage}}}\n\n"),
        "data: [DONE]\n\n".into(),
    ];
    deltas.into_iter().map(|delta| chunk(delta, Value::Null)).chain(end).collect()
}

fn messages(say: &Say) -> Vec<String> {
    let used = say.reply.usage;
    let message = json!({
        "id": format!("msg_{}", say.serial), "type": "message", "role": "assistant",
        "model": "scripted", "content": [],
        "usage": {
            "input_tokens": used.input.saturating_sub(used.cache_read),
            "cache_read_input_tokens": used.cache_read,
            "output_tokens": 1,
        },
    });
    let thinking = (!say.reasoning.is_empty()).then(|| {
        let deltas = vec![
            json!({ "type": "thinking_delta", "thinking": say.reasoning }),
            json!({ "type": "signature_delta", "signature": "signed" }),
        ];
        (json!({ "type": "thinking", "thinking": "" }), deltas)
    });
    let blocks = say.reply.blocks.iter().map(|block| match block {
        Block::Text { text, raw } => (
            with(json!({ "type": "text", "text": "" }), raw),
            pieces(text, say.chunks)
                .map(|more| json!({ "type": "text_delta", "text": more }))
                .collect(),
        ),
        Block::Call(call) => (
            with(
                json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": {} }),
                &call.raw,
            ),
            pieces(&call.arguments, 3)
                .map(|more| json!({ "type": "input_json_delta", "partial_json": more }))
                .collect(),
        ),
        Block::Opaque { raw } => (raw.clone().into(), Vec::new()),
    });
    let mut events = vec![event("message_start", json!({ "message": message }))];
    for (index, (block, deltas)) in thinking.into_iter().chain(blocks).enumerate() {
        events
            .push(event("content_block_start", json!({ "index": index, "content_block": block })));
        for delta in deltas {
            events.push(event("content_block_delta", json!({ "index": index, "delta": delta })));
        }
        events.push(event("content_block_stop", json!({ "index": index })));
    }
    let reason = stop(say, ["end_turn", "tool_use", "max_tokens", "refusal"]);
    let end = json!({
        "delta": { "stop_reason": reason, "stop_sequence": null },
        "usage": { "output_tokens": used.output },
    });
    events.extend([event("message_delta", end), event("message_stop", json!({}))]);
    events
}

fn responses(say: &Say) -> Vec<String> {
    let id = format!("resp_{}", say.serial);
    let mut events = vec![event("response.created", json!({ "response": { "id": id } }))];
    let reasoning = (!say.reasoning.is_empty()).then(|| {
        let summary = json!([{ "type": "summary_text", "text": say.reasoning }]);
        let item =
            json!({ "type": "reasoning", "summary": summary, "encrypted_content": "signed" });
        (item.clone(), item, "", "")
    });
    let items = say.reply.blocks.iter().map(|block| match block {
        Block::Text { text, raw } => {
            let start = with(json!({ "type": "message", "role": "assistant", "content": [] }), raw);
            let mut whole = start.clone();
            whole["content"] = json!([{ "type": "output_text", "text": text }]);
            (start, whole, "response.output_text.delta", text.as_str())
        }
        Block::Call(call) => {
            let start = json!({
                "type": "function_call", "call_id": call.id, "name": call.name, "arguments": "",
            });
            let start = with(start, &call.raw);
            let mut whole = start.clone();
            whole["arguments"] = call.arguments.as_str().into();
            (start, whole, "response.function_call_arguments.delta", call.arguments.as_str())
        }
        Block::Opaque { raw } => (raw.clone().into(), raw.clone().into(), "", ""),
    });
    for (index, (mut start, mut whole, kind, content)) in
        reasoning.into_iter().chain(items).enumerate()
    {
        let item_id = format!("item_{}_{index}", say.serial);
        (start["id"], whole["id"]) = (json!(item_id), json!(item_id));
        events.push(event(
            "response.output_item.added",
            json!({ "output_index": index, "item": start }),
        ));
        events.extend(pieces(content, say.chunks).map(|more| {
            let fields = json!({
                "item_id": item_id, "output_index": index, "content_index": 0, "delta": more,
            });
            event(kind, fields)
        }));
        events.push(event(
            "response.output_item.done",
            json!({ "output_index": index, "item": whole }),
        ));
    }
    let used = say.reply.usage;
    let cause = stop(say, ["", "", "max_output_tokens", "content_filter"]);
    let status = if cause.is_empty() { "completed" } else { "incomplete" };
    let response = json!({
        "id": id,
        "status": status,
        "incomplete_details": (!cause.is_empty()).then(|| json!({ "reason": cause })),
        "usage": {
            "input_tokens": used.input,
            "output_tokens": used.output,
            "total_tokens": used.tokens(),
            "input_tokens_details": { "cached_tokens": used.cache_read },
        },
    });
    events.push(event(&format!("response.{status}"), json!({ "response": response })));
    events
}
