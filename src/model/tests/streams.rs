//! What servers really send, and the reply that it must come to.

use super::*;

fn fragments(fragments: Value) -> Result<Vec<Block>, ModelError> {
    let deltas = fragments.as_array().unwrap().iter().map(|piece| json!({ "tool_calls": [piece] }));
    read(Wire::Chat, &chat_stream(deltas, "tool_calls")).map(|reply| reply.blocks)
}

fn piece(index: Value, id: Value, name: Value, arguments: &str) -> Value {
    json!({ "index": index, "id": id, "function": { "name": name, "arguments": arguments } })
}

fn only_call(arguments: Value, reason: &str) -> ToolCall {
    let fragment = json!({ "id": "a", "function": { "name": "f", "arguments": arguments } });
    let reply = read(Wire::Chat, &chat_stream([json!({ "tool_calls": [fragment] })], reason));
    reply.unwrap().calls().next().unwrap().clone()
}

#[test]
fn a_new_id_starts_a_new_call_whatever_the_index() {
    for index in [json!(0), Value::Null] {
        let whole = |id: &str| piece(index.clone(), json!(id), json!("f"), r#"{"n":1}"#);
        let both = vec![call("a", "f", r#"{"n":1}"#), call("b", "f", r#"{"n":1}"#)];
        assert_eq!(fragments(json!([whole("a"), whole("b")])), Ok(both));
    }
}

#[test]
fn empty_null_and_absent_fields_leave_a_call_unchanged() {
    let stream = json!([
        piece(json!(0), json!("a"), json!(""), ""),
        piece(json!(0), json!(""), json!("f"), r#"{"n""#),
        piece(json!(0), Value::Null, Value::Null, ":"),
        piece(json!(0), json!(""), json!(""), "1"),
        { "function": { "arguments": "}" } },
        { "index": 1 },
    ]);
    assert_eq!(fragments(stream), Ok(vec![call("a", "f", r#"{"n":1}"#)]));
}

#[test]
fn interleaved_calls_stay_apart_and_repeated_names_are_not_appended() {
    let stream = json!([
        piece(json!(0), json!("a"), json!("f"), r#"{"a":"#),
        piece(json!(1), json!("b"), json!("g"), r#"{"b":"#),
        piece(json!(0), Value::Null, json!("f"), "{}"),
        piece(json!(1), json!("b"), json!("g"), "2}"),
        piece(json!(0), Value::Null, json!("f"), "}"),
    ]);
    assert_eq!(
        fragments(stream),
        Ok(vec![call("a", "f", r#"{"a":{}}"#), call("b", "g", r#"{"b":2}"#)])
    );
}

#[test]
fn empty_and_repeated_ids_are_replaced_by_ones_that_every_server_takes() {
    for (indexes, id) in [([0, 1], ""), ([0, 0], ""), ([0, 1], "abcdefghi")] {
        let stream = indexes.map(|index| piece(json!(index), json!(id), json!("f"), "{}"));
        let reply = Reply { blocks: fragments(json!(stream)).unwrap(), ..Reply::default() };
        let ids: Vec<_> = reply.calls().map(|call| call.id.as_str()).collect();
        assert!(matches!(ids[..], [first, second] if first != second), "{ids:?}");
        assert!(ids.iter().all(|id| id.len() == 9 && id.chars().all(char::is_alphanumeric)));
    }
}

#[test]
fn arguments_may_be_empty_or_an_object() {
    for (sent, kept) in [(json!(""), "{}"), (Value::Null, "{}"), (json!({ "n": 1 }), r#"{"n":1}"#)]
    {
        assert_eq!(Block::Call(only_call(sent, "tool_calls")), call("a", "f", kept));
    }
    let stream = sse([
        json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "tool_use", "id": "a", "name": "f" } }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "partial_json": "" } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" } }),
    ]);
    assert_eq!(read(Wire::Messages, &stream).unwrap().blocks, [call("a", "f", "{}")]);
}

#[test]
fn unusable_arguments_are_marked_and_replaced_never_repaired() {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(70), "]".repeat(70));
    let bottomless = format!(r#"{{"a":{}"#, "[".repeat(100_000));
    for (sent, reason, defect) in [
        (r#"{"text":"a lo"#, "tool_calls", "cut off"),
        (r#"{"text":"a lo"#, "length", "cut off"),
        ("", "length", "cut off"),
        ("{'a':1}", "stop", "not valid JSON"),
        ("[1]", "stop", "not a JSON object"),
        (&deep, "stop", "nest deeper than 64"),
        (&bottomless, "stop", "recursion limit"),
    ] {
        let call = only_call(json!(sent), reason);
        assert_eq!(call.arguments, "{}");
        assert!(call.defect.as_ref().is_some_and(|why| why.contains(defect)), "{call:?}");
    }
}

#[test]
fn a_name_that_no_wire_takes_is_not_replayed() {
    let blocks =
        fragments(json!([piece(json!(0), json!("a"), json!("read<|end|>"), "{}")])).unwrap();
    let [Block::Call(call)] = &blocks[..] else { panic!("{blocks:?}") };
    let defect = r#"there is no tool named "read<|end|>""#;
    assert_eq!((call.name.as_str(), call.defect.as_deref()), ("invalid_name", Some(defect)));
}

#[test]
fn a_blank_reply_is_never_returned() {
    let thought = |reason| {
        let deltas =
            [json!({ "reasoning_content": "hm", "content": null }), json!({ "content": " \n" })];
        read(Wire::Chat, &chat_stream(deltas, reason)).map(|reply| (reply.stop, reply.blocks))
    };
    assert_eq!(thought("stop"), Err(ModelError::Transient("the model's reply was empty".into())));
    let cut = Block::text("[The output limit came before any answer.]");
    assert_eq!(thought("length"), Ok((ReplyStop::MaxTokens, vec![cut])));
    let declined = Block::text("[The model declined to answer.]");
    assert_eq!(thought("content_filter"), Ok((ReplyStop::Refusal, vec![declined])));
}

#[test]
fn an_error_inside_a_200_discards_the_reply() {
    let half = sse([chunk(json!({ "content": "half" }))]);
    let after = |event: Value| half.clone() + &sse([event]);
    let transient = |message: &str| Err(ModelError::Transient(message.into()));
    let upstream = json!({ "code": 502, "message": "upstream" });
    let native = json!({ "choices": [{ "finish_reason": "stop", "native_finish_reason": "network_error" }] });
    let overloaded =
        json!({ "type": "error", "error": { "type": "overloaded_error", "message": "busy" } });
    let failed = json!({ "type": "response.failed", "response": { "error": { "code": "server_error", "message": "oops" } } });
    for (wire, body, outcome) in [
        (
            Wire::Chat,
            after(json!({ "error": upstream, "choices": [{ "finish_reason": "error" }] })),
            transient("HTTP 502: upstream"),
        ),
        (
            Wire::Chat,
            after(json!({ "error": upstream, "choices": [] })),
            transient("HTTP 502: upstream"),
        ),
        (Wire::Chat, after(json!({ "error": "gone" })), transient("HTTP 502: gone")),
        (Wire::Chat, after(native), transient("the reply ended with `network_error`")),
        (
            Wire::Chat,
            after(json!({ "error": { "code": 400, "message": "no" } })),
            Err(ModelError::Rejected("HTTP 400: no".into())),
        ),
        (Wire::Chat, half.clone(), transient("the stream ended before the reply did")),
        (
            Wire::Chat,
            format!("{:#}", json!({ "error": upstream })),
            transient("HTTP 502: upstream"),
        ),
        (
            Wire::Chat,
            "<h1>Sign in</h1>".into(),
            transient("the server sent no event stream but: <h1>Sign in</h1>"),
        ),
        (Wire::Messages, sse([overloaded]), transient("HTTP 502: busy")),
        (Wire::Responses, sse([failed]), transient("HTTP 502: oops")),
        (
            Wire::Responses,
            sse([json!({ "type": "error", "code": null, "message": "oops" })]),
            transient("HTTP 502: oops"),
        ),
    ] {
        assert_eq!(read(wire, &body), outcome, "{body}");
    }
}

#[test]
fn a_call_written_as_text_is_asked_for_again_unless_it_is_quoted() {
    let said = |pieces: &[&str]| {
        read(Wire::Chat, &chat_stream(pieces.iter().map(|more| json!({ "content": more })), "stop"))
    };
    for leak in [
        &["On it. <｜DS", "ML｜tool_calls>"][..],
        &["<｜｜DSML｜｜tool_calls>"],
        &["Sure.\n<tool_call>{}"],
        &["Let me look. <tool_call> {}</tool_call>"],
        &["Let me look. <tool_call>\n{}\n</tool_call>"],
        &[" [TOOL_CALLS]glob{}"],
    ] {
        assert!(matches!(said(leak), Err(ModelError::Transient(why)) if why.contains("parser")));
    }
    let reasoned =
        [json!({ "reasoning_content": "<｜DSML｜tool_calls>" }), json!({ "content": "On it." })];
    assert!(read(Wire::Chat, &chat_stream(reasoned, "stop")).is_err());
    for quote in [
        "It looks like:\n```\n<｜DSML｜tool_calls>\n```",
        "Qwen opens with <tool_call>.",
        "The tags are:\n- opening: <tool_call>\n- closing: </tool_call>",
        "~~~\n<tool_call>{}\n~~~",
        "So:\n\n    <tool_call>{}</tool_call>",
        "> <tool_call>{}</tool_call>",
        "- ```\n<tool_call>{}\n  ```",
        "It writes <tool_call>{}</tool_call>, which is right.",
        "````md\n```\n<tool_call>{}\n```\n````",
    ] {
        assert_eq!(said(&[quote]).unwrap().blocks, [Block::text(quote)]);
    }
}

#[test]
fn usage_is_merged_wherever_it_comes() {
    let counts = json!({ "prompt_tokens": 10, "completion_tokens": 3 });
    let cached = json!({ "prompt_tokens": 10, "completion_tokens": 3, "prompt_tokens_details": { "cached_tokens": 4 } });
    let on_finish = json!({ "choices": [{ "finish_reason": "stop" }], "usage": counts });
    let hidden = json!({ "prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 13 });
    for (end, cache_read) in [
        (vec![on_finish.clone()], 0),
        (vec![finish("stop"), json!({ "choices": [], "usage": counts })], 0),
        (vec![on_finish, json!({ "choices": [], "usage": cached })], 4),
        (vec![json!({ "choices": [{ "finish_reason": "stop", "usage": counts }] })], 0),
        (vec![finish("stop"), json!({ "usage": hidden })], 0),
    ] {
        let body = sse([chunk(json!({ "content": "hi", "tool_calls": null }))]) + &sse(end);
        let usage = Usage { input: 10, output: 3, cache_read, ..Usage::default() };
        assert_eq!(read(Wire::Chat, &body).unwrap().usage, usage);
    }
}

#[test]
fn responses_items_need_no_index_and_no_announcement() {
    let event = |kind: &str, item: &Value| json!({ "type": format!("response.output_item.{kind}"), "item": item });
    let message = |text: &str| json!({ "type": "message", "content": [{ "type": "output_text", "text": text }] });
    let function = |arguments: &str| json!({ "type": "function_call", "call_id": "a", "name": "f", "arguments": arguments });
    let delta =
        |kind: &str, more: &str| json!({ "type": format!("response.{kind}.delta"), "delta": more });
    let body = sse([
        event("added", &message("")),
        delta("output_text", "On"),
        event("added", &function("")),
        delta("function_call_arguments", "{}"),
        event("done", &message("One.")),
        event("done", &function("{}")),
        delta("output_text", "Two."),
        event("done", &message("Two.")),
        json!({ "type": "response.completed", "response": {} }),
    ]);
    let (reply, shown) = decode(Wire::Responses, [body.as_bytes()]).unwrap();
    assert_eq!(reply.blocks, [Block::text("One."), call("a", "f", "{}"), Block::text("Two.")]);
    assert_eq!(shown, "One.Two.");
}

#[test]
fn an_endless_or_bottomless_body_is_refused() {
    let endless =
        |piece: String| decode(Wire::Chat, std::iter::repeat(piece.as_bytes())).unwrap_err();
    let refused = |why: &str| ModelError::Rejected(why.into());
    let mebibyte = "x".repeat(1 << 20);
    assert_eq!(endless(mebibyte.clone()), refused("an event of the reply passed 16 MiB"));
    assert_eq!(
        endless(format!("data: {mebibyte}\n")),
        refused("an event of the reply passed 16 MiB")
    );
    assert_eq!(
        endless(sse([chunk(json!({ "content": mebibyte }))])),
        refused("the reply passed 16 MiB")
    );
    assert_eq!(endless(format!(": {mebibyte}\n")), refused("the reply passed 128 MiB"));

    let nested = |depth: usize| {
        let extra = "[".repeat(depth) + &"]".repeat(depth);
        let delta = format!(r#"{{"content":"hi","extra_content":{extra}}}"#);
        read(
            Wire::Chat,
            &format!(
                "data: {{\"choices\":[{{\"delta\":{delta},\"finish_reason\":\"stop\"}}]}}\n\n"
            ),
        )
    };
    assert_eq!(nested(100), Err(refused("the reply nests deeper than 64 levels")));
    assert!(nested(1_000_000).unwrap_err().to_string().contains("recursion limit"));
}
