//! What each failure leads to: a retry, a wait, a compaction, a pause or a failed turn.

use futures::future::join_all;

use super::*;

fn paused(outcome: Result<Reply, Fault>) -> String {
    match outcome {
        Err(Fault::Paused(Pause { cause: PauseCause::Endpoint, message })) => message,
        other => panic!("not paused: {other:?}"),
    }
}

#[tokio::test]
async fn a_cut_stream_a_stall_and_a_529_are_retried_billed_and_leave_no_trace() {
    join_all(WIRES.map(async |(endpoint, _)| {
        let half = Say::text("half said ".repeat(20)).chunks(20);
        let steps =
            [half.clone().cut(), half.stall(), Say::status(529, "Overloaded"), Say::text("whole")];
        let (server, route) = serve(endpoint, &["model.idle_timeout_s=1"], in_turn(steps)).await;
        let agent = Agent::default();
        assert_eq!(ask_as(&agent, &route, &history(&[]), 100).await.unwrap().text(), "whole");
        let told = agent.told();
        assert_eq!((told.text.as_str(), told.restarts), ("whole", 2));
        assert_eq!(
            told.spent.iter().map(|usage| usage.estimated).collect::<Vec<_>>(),
            [true, true, false]
        );
        let talks = server.talks();
        assert!(talks.len() == 4 && talks.iter().all(|talk| talk.bytes() == talks[0].bytes()));
        talks[1].gone().await;
    }))
    .await;
}

#[tokio::test]
async fn retries_are_bounded_and_a_400_gets_none() {
    for (say, requests, cause) in [
        (Say::status(500, "boom"), 2, "HTTP 500: boom (attempt 2)"),
        (Say::text(""), 2, "the model's reply was empty (attempt 2)"),
        (Say::status(400, "bad\u{1b}[0m"), 1, "HTTP 400: bad [0m"),
    ] {
        let (server, route) = serve(CHAT, &["model.retries=1"], in_turn([say])).await;
        assert_eq!(ask(&route, &[]).await, Err(Fault::Failed(format!("openai/m: {cause}"))));
        assert_eq!(server.talks().len(), requests);
    }
}

#[tokio::test]
async fn the_budget_is_checked_before_a_retry() {
    let (server, route) =
        serve(CHAT, &[], in_turn([Say::text("a b c d e f").chunks(9).cut()])).await;
    let agent = Agent { budget: Some(1), ..Agent::default() };
    let outcome = ask_as(&agent, &route, &history(&[]), 100).await;
    assert_eq!(outcome, Err(Fault::Paused(Pause::new(PauseCause::Budget, "spent"))));
    assert_eq!(server.talks().len(), 1);
}

#[tokio::test]
async fn a_request_that_the_machine_slept_through_uses_up_no_retry() {
    let cut = Fault::Failed("lid/m: the stream was cut (attempt 1)".into());
    for (sleep, outcome) in [(Duration::from_hours(8), Ok("awake")), (Duration::ZERO, Err(cut))] {
        struct Lid(Mutex<Option<Duration>>);
        #[async_trait::async_trait]
        impl Model for Lid {
            async fn respond(&self, _: ModelRequest<'_>) -> Result<Reply, ModelError> {
                let Some(sleep) = self.0.lock().take() else {
                    return Ok(Reply { blocks: vec![Block::text("awake")], ..Reply::default() });
                };
                SLEPT.set(SLEPT.get() + sleep);
                Err(ModelError::Transient("the stream was cut".into()))
            }
        }
        let lid: Arc<dyn Model> = Arc::new(Lid(Some(sleep).into()));
        let routes = Routes::new([("lid".into(), lid)].into());
        let route = routes.route(&settings(&["model.retries=0"], &[]), Some("lid/m")).unwrap();
        assert_eq!(ask(&route, &[]).await.map(|reply| reply.text()), outcome.map(String::from));
    }
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_server_that_counts_under_half_of_a_prompt_is_warned_of_once() {
    let log = tempfile::NamedTempFile::new().unwrap();
    // With one subscriber alone, tracing caches what another test's thread, which has none, wants.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_ansi(false);
    let logger = logger.without_time().with_target(false).with_writer(log.reopen().unwrap());
    let _guard = tracing::subscriber::set_default(logger.finish());
    // Half is enough, and a count smaller than any window is a server that does not count.
    let counts = [5000, 100, 4096, 2048].map(|counted| Say::text("hi").usage(counted, 1));
    let (_server, route) = serve(CHAT, &[], in_turn(counts)).await;
    for _ in 0..4 {
        ask_as(&Agent::default(), &route, &history(&[]), 10_000).await.unwrap();
    }
    assert_eq!(
        std::fs::read_to_string(&log).unwrap().trim(),
        "WARN openai/m counted 4096 tokens in a prompt of about 10000, so the server may be \
         dropping its start; set endpoints.openai.context_window to the real window"
    );
}

#[tokio::test]
async fn keep_alives_are_not_progress() {
    let opened =
        sse([chunk(json!({ "tool_calls": [{ "id": "a", "function": { "name": "f" } }] }))]);
    let alive = format!(": ping\n\n{}", sse([chunk(json!({ "content": "" }))]));
    let say = Say::raw([opened].into_iter().chain(vec![alive; 50])).stall();
    let (_server, route) =
        serve(CHAT, &["model.idle_timeout_s=0.05", "model.retries=0"], in_turn([say])).await;
    let agent = Agent::default();
    let cause = "openai/m: no progress for 50ms (model.idle_timeout_s) (attempt 1)";
    assert_eq!(ask_as(&agent, &route, &history(&[]), 1).await, Err(Fault::Failed(cause.into())));
    assert_eq!(agent.told().activities, ["thinking"; 2]);
}

#[tokio::test]
async fn silence_before_the_first_token_and_in_hidden_reasoning_has_the_longer_deadline() {
    let changes = ["model.idle_timeout_s=0.01", "model.first_token_timeout_s=1", "model.retries=0"];
    let start =
        |kind: &str| json!({ "type": "content_block_start", "content_block": { "type": kind } });
    let musing = Say::raw([sse([start("text"), start("thinking")])]).stall();
    let silent = ScriptedModel::new(|_| std::future::pending());
    join_all([in_turn([musing]), silent].map(async |model| {
        let (_server, route) = serve(MESSAGES, &changes, model).await;
        let fault = format!("{:?}", ask(&route, &[]).await.unwrap_err());
        assert!(fault.contains("no first token for 1s (model.first_token_timeout_s)"), "{fault}");
    }))
    .await;
}

#[tokio::test]
async fn a_steady_stream_outlasts_both_deadlines() {
    struct Slow;
    #[async_trait::async_trait]
    impl Model for Slow {
        async fn respond(&self, request: ModelRequest<'_>) -> Result<Reply, ModelError> {
            let mut ticks = tokio::time::interval(Duration::from_millis(10));
            for _ in 0..30 {
                ticks.tick().await;
                request.stream.delta("x");
            }
            Ok(Reply { blocks: vec![Block::text("x".repeat(30))], ..Reply::default() })
        }
    }
    let changes =
        ["model.idle_timeout_s=0.1", "model.first_token_timeout_s=0.1", "model.retries=0"];
    let routes = Routes::new([("slow".into(), Arc::new(Slow) as Arc<dyn Model>)].into());
    let route = routes.route(&settings(&changes, &[]), Some("slow/m")).unwrap();
    assert_eq!(ask(&route, &[]).await.unwrap().text().len(), 30);
}

#[tokio::test]
async fn what_would_fail_every_agent_pauses_at_once_and_never_shows_the_key() {
    for status in [401, 402, 403, 404, 429, 307] {
        let say =
            Say::status(status, format!("check billing for {KEY}")).header("location", "/again");
        let (server, route) = serve(MESSAGES, &[], in_turn([say])).await;
        let message = paused(ask(&route, &[]).await);
        assert!(
            message.starts_with(&format!("anthropic/m: HTTP {status}: check billing for [key] (")),
            "{message}"
        );
        assert_eq!(server.talks().len(), 1);
    }
}

#[tokio::test]
async fn an_unknown_model_that_is_not_the_default_fails_only_its_turn() {
    let (server, _) = serve(CHAT, &[], in_turn([Say::status(404, "no such model")])).await;
    let route =
        Routes::new(HashMap::new()).route(&pointed(CHAT, server.url(), &[]), Some("openai/x"));
    let failed = Fault::Failed("openai/x: HTTP 404: no such model".into());
    assert_eq!(ask(&route.unwrap(), &[]).await, Err(failed));
}

#[tokio::test]
async fn a_host_that_never_answered_pauses_and_one_that_has_is_waited_for() {
    // A bound socket that does not listen refuses connections, and keeps the port ours.
    let reserved = tokio::net::TcpSocket::new_v4().unwrap();
    reserved.set_reuseaddr(true).unwrap();
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = reserved.local_addr().unwrap();
    let route = route(&pointed(CHAT, &format!("http://{address}"), &["model.retries=0"]));
    assert!(paused(ask(&route, &[]).await).contains(&format!("cannot reach http://{address}")));

    let model = in_turn([Say::text("up").header("connection", "close")]);
    let server = ScriptedServer::serve(model.clone(), address.port()).await.unwrap();
    ask(&route, &[]).await.unwrap();
    drop(server);
    tokio::task::yield_now().await;
    let (agent, history) = (Agent::default(), history(&[]));
    let recovering = async {
        let waits =
            |told: &Told| told.activities.iter().filter(|a| a.starts_with("cannot reach")).count();
        agent.until(|told| waits(told) == 2).await;
        ScriptedServer::serve(model, address.port()).await.unwrap()
    };
    let (reply, _server) = tokio::join!(ask_as(&agent, &route, &history, 1), recovering);
    assert_eq!(reply.unwrap().text(), "up");
}

#[tokio::test]
async fn a_long_retry_after_is_waited_out_visibly_by_the_whole_endpoint() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(5));
    for (name, value) in
        [("retry-after", "18000"), ("retry-after", &date), ("retry-after-ms", "18000000")]
    {
        let (server, _) =
            serve(CHAT, &[], in_turn([Say::status(429, "slow").header(name, value)])).await;
        let (routes, settings) = (Routes::new(HashMap::new()), pointed(CHAT, server.url(), &[]));
        for model in ["openai/m", "openai/other"] {
            let (agent, route) = (Agent::default(), routes.route(&settings, Some(model)).unwrap());
            let draining = async {
                agent.until_activity("rate limited; retrying at ").await;
                agent.drain.cancel();
            };
            let history = history(&[]);
            assert_eq!(
                tokio::join!(ask_as(&agent, &route, &history, 1), draining).0,
                Err(Fault::Drained)
            );
            let hour = |activity: &str| {
                activity["rate limited; retrying at ".len()..][..2].parse::<u8>().unwrap()
            };
            let late = (24 + hour(agent.told().activities.last().unwrap())
                - date[17..19].parse::<u8>().unwrap())
                % 24;
            assert!(matches!(late, 0 | 1), "{:?}", agent.told().activities);
        }
        assert_eq!(server.talks().len(), 1);
    }
}

#[test]
fn error_bodies_are_told_apart_by_their_words() {
    use ModelError::*;
    let gemini =
        "You exceeded your current quota, check your plan and billing. Please retry in 12.5s.";
    let limited =
        |wait: u64| move |message| RateLimited(message, Some(Duration::from_millis(wait)));
    type Kind<'a> = &'a dyn Fn(String) -> ModelError;
    let cases: [(u16, &str, Kind); _] = [
        (429, gemini, &limited(12_500)),
        (429, "Rate limit reached. Please try again in 20ms. See /account/billing", &limited(20)),
        (429, "Refused by the load balancer", &|message| RateLimited(message, None)),
        (429, "Too many requests", &|message| RateLimited(message, None)),
        (429, "You exceeded your current quota, check your plan and billing.", &Denied),
        (400, "Your credit balance is too low to access the Anthropic API.", &Denied),
        (400, "API key not valid. Please pass a valid API key.", &Denied),
        (400, "x is not a valid model ID", &UnknownModel),
        (403, "Your input was flagged", &Rejected),
        (400, "Function call is missing a thought_signature", &Rejected),
    ];
    for (status, message, kind) in cases {
        let error = json!({ "error": { "code": status, "message": message } });
        for body in [
            error.to_string(),
            json!([error]).to_string(),
            json!({ "error": message }).to_string(),
            message.into(),
        ] {
            assert_eq!(
                ModelError::from_http(status, &body, None),
                kind(format!("HTTP {status}: {message}"))
            );
        }
    }
}

#[tokio::test]
async fn an_overflow_corrects_the_window_and_is_never_sent_again() {
    for (status, message, window) in [
        (400, "prompt is too long: 31000 tokens > 30000 maximum", 30_000),
        (
            400,
            "This model's maximum context length is 8192 tokens. However, your request has 9000 input tokens.",
            8192,
        ),
        (
            400,
            "request (3258 tokens) exceeds the available context size (2048 tokens), try increasing it",
            2048,
        ),
        (
            400,
            "The input token count (70000) exceeds the maximum number of tokens allowed (65536).",
            65_536,
        ),
        (429, "Request too large for m on tokens per min (TPM): Limit 6000, Requested 9000.", 6000),
        (
            400,
            "Input tokens exceed the configured limit of 72500 tokens. Your messages resulted in 80100 tokens. Please reduce the length of the messages.",
            72_500,
        ),
        (400, "Your input exceeds the context window of this model.", 72_000),
        (500, "no user query found in messages", 72_000),
        (413, "<html>Request Entity Too Large</html>", 72_000),
    ] {
        let (server, _) = serve(MESSAGES, &[], in_turn([Say::status(status, message)])).await;
        let (routes, settings) =
            (Routes::new(HashMap::new()), pointed(MESSAGES, server.url(), &[]));
        let route = || routes.route(&settings, None).unwrap();
        let overflow = Fault::Overflow(format!("anthropic/m: HTTP {status}: {message}"));
        assert_eq!(ask_as(&Agent::default(), &route(), &history(&[]), 80_000).await, Err(overflow));
        assert_eq!((route().window(), server.talks().len()), (window, 1));
    }
}

#[tokio::test]
async fn a_lower_output_limit_is_tried_when_that_is_enough() {
    for (refusal, limits) in [
        (
            "input length and `max_tokens` exceed context limit: 12000 + 32000 > 20000",
            [32_000, 6000, 8750],
        ),
        ("prompt is too long: 42000 tokens > 30000 maximum", [32_000, 15_000, 18_750]),
        ("Your input exceeds the context window of this model.", [32_000, 8000, 8000]),
        (
            "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for m",
            [32_000, 8192, 8192],
        ),
    ] {
        let (server, route) =
            serve(MESSAGES, &[], in_turn([Say::status(400, refusal), Say::text("hi")])).await;
        for _ in 0..2 {
            ask_as(&Agent::default(), &route, &history(&[]), 10_000).await.unwrap();
        }
        let sent: Vec<_> =
            server.talks().iter().map(|talk| talk.body()["max_tokens"].clone()).collect();
        assert_eq!(sent, limits);
    }
}
