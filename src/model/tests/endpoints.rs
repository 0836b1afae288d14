//! From settings to a route.

use super::*;
use crate::types::ErrorKind;

fn refusal(changes: &[&str], environment: &[(&str, &str)]) -> String {
    let error =
        Routes::new(HashMap::new()).route(&settings(changes, environment), None).err().unwrap();
    assert_eq!(error.kind, ErrorKind::InvalidInput);
    error.message
}

#[test]
fn with_no_model_each_key_found_gets_a_command() {
    assert_eq!(
        refusal(&[], &[("DEEPSEEK_API_KEY", KEY), ("GEMINI_API_KEY", "")]),
        "no model is set. Pass --model ENDPOINT/NAME or set ROOKERY_MODEL. With the keys found \
         here:\n  rookery run --model deepseek/deepseek-flash \"your task\"    # uses \
         DEEPSEEK_API_KEY"
    );
    assert!(refusal(&[], &[]).contains("\n  ANTHROPIC_API_KEY=... rookery run --model anthropic/"));
}

#[test]
fn a_model_that_cannot_work_is_refused_with_its_fix_and_no_secret() {
    let key = ("OPENAI_API_KEY", KEY);
    for (model, environment, fix) in [
        ("gpt", key, "write ENDPOINT/NAME"),
        ("openai/", key, "write ENDPOINT/NAME"),
        ("antropic/m", key, "did you mean `anthropic`?"),
        ("anthropic/m", key, "needs a key: set ANTHROPIC_API_KEY"),
        (
            "openai/m",
            ("OPENAI_API_KEY", "sk-test\n123"),
            "OPENAI_API_KEY holds a control character",
        ),
        ("openai/m", ("OPENAI_BASE_URL", "localhost:8080"), "http://HOST:PORT/PATH"),
        ("openai/m", ("OPENAI_BASE_URL", "http://me:sk-test@localhost"), "may not hold a password"),
    ] {
        let message = refusal(&[&format!("model.default={model}")], &[environment]);
        assert!(message.contains(fix) && !message.contains("sk-test"), "{message}");
    }
}

#[test]
fn a_cost_cap_needs_a_price_and_the_advice_works() {
    let capped = ["model.default=ollama/qwen2.5:7b", "limits.max_cost_usd=1"];
    let message = refusal(&capped, &[]);
    let advice = message.split('\'').nth(1).unwrap();
    assert_eq!(route(&settings(&[capped[0], capped[1], advice], &[])).name(), "ollama/qwen2.5:7b");
}

#[test]
fn the_nearest_setting_wins() {
    let changes = [
        r#"models."ollama/big"={alias="big",context_window=32000}"#,
        r#"endpoints.lab={base_url="http://127.0.0.1",slots=3,context_window=9000}"#,
    ];
    let settings = settings(&changes, &[("OPENAI_API_KEY", KEY)]);
    let routes = ["big", "ollama/m", "lab/m", "openai/m"]
        .map(|name| Routes::new(HashMap::new()).route(&settings, Some(name)).unwrap());
    assert_eq!(
        routes.each_ref().map(|route| (route.name(), route.window())),
        [("ollama/big", 32_000), ("ollama/m", 4096), ("lab/m", 9000), ("openai/m", 128_000)]
    );
    assert_eq!(
        ["ollama", "lab", "openai"].map(|name| super::super::slots(&settings, name)),
        [1, 3, 16]
    );
}

#[tokio::test]
async fn a_base_url_variable_wins_and_may_be_typed_any_usual_way() {
    let server = ScriptedServer::start(|_| async { Say::text("hi") }).await;
    for (endpoint, typed, path) in [
        ("anthropic", "/", "/v1/messages"),
        ("anthropic", "/v1/ ", "/v1/messages"),
        ("openai", "/v1/chat/completions", "/v1/chat/completions"),
        ("openai", "/x?api-version=1", "/x/chat/completions?api-version=1"),
        ("ollama", "", "/v1/chat/completions"),
    ] {
        let mut settings = pointed(endpoint, &format!("{}/config", server.url()), &[]);
        settings.set(&format!("endpoints.{endpoint}.pinned=false")).unwrap();
        let variable = format!("{}_BASE_URL", endpoint.to_uppercase());
        settings.environment.0 = [(variable, format!("{}{typed}", server.url()))].into();
        ask(&route(&settings), &[]).await.unwrap();
        let talk = server.talks().pop().unwrap();
        assert_eq!((talk.path(), talk.header("authorization")), (path, None));
    }
}
