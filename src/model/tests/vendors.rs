//! The hosted APIs' own rules, codes and stop reasons.

use std::mem::discriminant;

use super::*;

#[tokio::test]
async fn thinking_that_is_bound_to_an_older_history_is_dropped_from_then_on() {
    let bound = "messages.1.content.0: Invalid `signature` in `thinking` block. The block is \
                 bound to a different conversation.";
    let steps = [Say::text("hi").reasoning("hm"), Say::status(400, bound), Say::text("on")];
    let (server, route) = serve(MESSAGES, &[], in_turn(steps)).await;
    let replies = [ask(&route, &[]).await.unwrap()];
    for _ in 0..2 {
        assert_eq!(ask(&route, &replies).await.unwrap().text(), "on");
    }
    let talks = server.talks();
    let sent: Vec<_> = talks
        .iter()
        .map(|talk| (talk.header("anthropic-beta"), talk.body().get("thinking")))
        .collect();
    let thinking = json!({ "type": "adaptive", "block_binding": { "prefix_mismatch_behavior": "drop_block" } });
    let unbound = (Some("thinking-binding-controls-2026-08-01"), Some(&thinking));
    assert_eq!(sent, [(None, None), (None, None), unbound, unbound]);
    assert_eq!(talks[2].body()["messages"], talks[1].body()["messages"]);
}

#[tokio::test]
async fn rules_that_vendors_refuse_at_the_top_of_a_schema_move_to_the_description() {
    let tool = |description: &str, parameters| ToolSchema {
        name: "pick".into(),
        description: description.into(),
        parameters,
    };
    let nested = json!({ "a": { "anyOf": [{ "type": "string" }, { "type": "null" }] } });
    let either = json!([{ "required": ["a"] }, { "required": ["b"] }]);
    let given = vec![
        tool("Picks.", json!({ "type": "object", "properties": nested, "oneOf": either })),
        tool("Picks.", json!({ "type": "object" })),
    ];
    let told = format!("Picks.\n\nThe arguments must also fit this schema: {{\"oneOf\":{either}}}");
    let sent = [
        tool(&told, json!({ "type": "object", "properties": nested })),
        tool("Picks.", no_arguments()),
    ];
    for (endpoint, _) in WIRES {
        let (server, route) = serve(endpoint, &[], in_turn([Say::text("hi")])).await;
        let preamble = route.preamble(&Preamble { tools: given.clone(), ..Preamble::default() });
        let messages = [route.encode(&user("task"))];
        let prompt = Prompt { preamble: &preamble, messages: &messages, tokens: 1 };
        route.respond(prompt, &Agent::default()).await.unwrap();
        assert_eq!(server.talks()[0].preamble().tools, sent);
    }
}

#[tokio::test]
async fn gemini_gets_a_stand_in_signature_on_another_models_calls_only() {
    let (server, route) = serve("gemini", &[], in_turn([Say::text("hi")])).await;
    let replies = [("openai/m", "a"), ("gemini/m", "b")].map(|(route, id)| Reply {
        route: route.into(),
        blocks: vec![call(id, "read", "{}")],
        ..Reply::default()
    });
    ask(&route, &replies).await.unwrap();
    let talk = &server.talks()[0];
    let extra = [2, 5].map(|at| talk.body()["messages"][at]["tool_calls"][0].get("extra_content"));
    let stand_in = json!({ "google": { "thought_signature": "skip_thought_signature_validator" } });
    assert_eq!(extra, [Some(&stand_in), None]);
}

#[tokio::test]
async fn reasoning_that_a_server_refuses_is_left_out_however_it_says_so() {
    for refusal in [
        "property 'messages.2.assistant.reasoning' is unsupported",
        "Extra inputs are not permitted, field: 'messages[2].reasoning'",
        "Unknown field \"reasoning\"",
        "unknown field `reasoning`",
        "Unexpected field reasoning_content",
    ] {
        let steps = [Say::text("hi").reasoning("hm"), Say::status(400, refusal), Say::text("on")];
        let (_server, route) = serve(CHAT, &[], in_turn(steps)).await;
        let reply = Message::Assistant(ask(&route, &[]).await.unwrap());
        let has_reasoning = || String::from_utf8_lossy(&route.encode(&reply)).contains("reasoning");
        assert!(has_reasoning());
        ask(&route, &[]).await.ok();
        assert!(!has_reasoning(), "{refusal}");
    }
}

#[tokio::test]
async fn a_model_that_needs_the_responses_wire_is_named_on_it() {
    let refusal = "To use function tools, use /v1/responses or set reasoning_effort to 'none'.";
    let (_server, route) = serve(CHAT, &[], in_turn([Say::status(400, refusal)])).await;
    let advice = format!("openai/m: HTTP 400: {refusal} (use the model openai-responses/m)");
    assert_eq!(ask(&route, &[]).await, Err(Fault::Failed(advice)));
}

#[test]
fn only_a_finished_reply_is_an_answer() {
    use ReplyStop::*;
    let messages = |reason: &str| {
        let text = json!({ "type": "text", "text": "So" });
        let start = json!({ "type": "content_block_start", "content_block": text });
        let end = json!({ "type": "message_delta", "delta": { "stop_reason": reason } });
        read(Wire::Messages, &sse([start, end]))
    };
    let chat = |reason: &str| read(Wire::Chat, &chat_stream([json!({ "content": "So" })], reason));
    let responses = |reason: &str| {
        let response = json!({ "incomplete_details": { "reason": reason } });
        read(
            Wire::Responses,
            &sse([json!({ "type": "response.incomplete", "response": response })]),
        )
    };
    type Ending<'a> = &'a dyn Fn(&str) -> Result<Reply, ModelError>;
    let cases: [(Ending, Option<ReplyStop>, &[&str]); 10] = [
        (&messages, Some(End), &["end_turn", "tool_use", "stop_sequence"]),
        (&messages, Some(MaxTokens), &["max_tokens", "model_context_window_exceeded"]),
        (&messages, Some(Refusal), &["refusal"]),
        (&messages, None, &["pause_turn", "schema_enforcement_failed"]),
        (&chat, Some(End), &["stop", "tool_calls"]),
        (&chat, Some(MaxTokens), &["length"]),
        (&chat, Some(Refusal), &["content_filter"]),
        (&chat, None, &["error", "function_call_filter: MALFORMED_FUNCTION_CALL"]),
        (&responses, Some(MaxTokens), &["max_output_tokens", "reasoning_deadline_exceeded"]),
        (&responses, Some(Refusal), &["content_filter"]),
    ];
    for (ending, stop, reasons) in cases {
        for reason in reasons {
            let retried = ModelError::Transient(format!("the reply ended with `{reason}`"));
            assert_eq!(ending(reason).map(|reply| reply.stop), stop.ok_or(retried), "{reason}");
        }
    }
}

#[test]
fn an_errors_code_counts_for_more_than_its_status() {
    use ModelError::*;
    let [limited, denied, rejected] =
        [RateLimited(String::new(), None), Denied(String::new()), Rejected(String::new())]
            .map(|error| discriminant(&error));
    let quota = |id: &str| json!({ "message": "Please retry in 17s.", "details": [{ "violations": [{ "quotaId": id }] }] });
    for (status, error, kind) in [
        (402, json!({ "metadata": { "reason": "in_flight_budget_exhausted" } }), limited),
        (402, json!({ "metadata": { "reason": "weight_exceeds_budget" } }), denied),
        (403, json!({ "code": "misalignment_policy_violation" }), rejected),
        (429, json!({ "details": { "error_code": "enforced_spend_limit_reached" } }), denied),
        (429, quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"), denied),
        (429, quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier"), limited),
    ] {
        let body = json!({ "error": error }).to_string();
        assert_eq!(discriminant(&ModelError::from_http(status, &body, None)), kind, "{body}");
    }
    for (code, kind) in [
        ("bio_policy", rejected),
        ("misalignment_policy_violation", rejected),
        ("data_residency_mismatch", rejected),
        ("slow_down", limited),
        ("rate_limit_exceeded", limited),
        ("credit_balance_exhausted", denied),
        ("project_spend_limit_exceeded", denied),
        ("organization_usage_limit_exceeded", denied),
    ] {
        let failed =
            json!({ "type": "response.failed", "response": { "error": { "code": code } } });
        let error = read(Wire::Responses, &sse([failed])).unwrap_err();
        assert_eq!(discriminant(&error), kind, "{error:?}");
    }
}

#[test]
fn openrouters_cost_includes_the_providers_bill_when_the_key_is_the_users_own() {
    for (is_byok, cost) in [(false, 0.25), (true, 5.25)] {
        let details = json!({ "upstream_inference_cost": 5 });
        let usage = json!({ "cost": 0.25, "is_byok": is_byok, "cost_details": details });
        let body =
            sse([chunk(json!({ "content": "hi" })), finish("stop"), json!({ "usage": usage })]);
        assert_eq!(
            read(Wire::Chat, &body).unwrap().usage,
            Usage { cost_usd: cost, ..Usage::default() }
        );
    }
}
