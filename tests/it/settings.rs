//! Where settings come from, what a tree keeps of them, and what they keep agents from.

use std::fs;

use rookery::testing::{Say, ScriptedServer, Talk};
use serde_json::{Value, json};

use crate::support::{Running, Site, assert_has};
use crate::workspace::{last_results, making, results, write};

async fn hello(_: Talk) -> Say {
    Say::text("hello")
}

#[tokio::test]
async fn settings_count_on_both_sides_of_the_command() {
    let site = Site::new(hello).await;
    site.write("a.toml", "limits.max_agents = 7\nlimits.max_wakes = 7");
    site.write("b.toml", "limits.max_wakes = 8");
    let line = "--config a.toml --set limits.max_depth=1 --set limits.max_steps=1 config --config b.toml --set limits.max_steps=2";
    let settings = site.json(&line.split(' ').collect::<Vec<_>>()).await;
    let limits =
        ["max_agents", "max_wakes", "max_depth", "max_steps"].map(|key| &settings["limits"][key]);
    assert_eq!(
        json!([limits, settings["sandbox"]["mode"]]),
        json!([[7, 8, 1, 2], "workspace-write"])
    );
}

#[tokio::test]
async fn an_address_comes_from_a_flag_then_the_environment_then_the_tree() {
    let (site, other) = (Site::new(hello).await, ScriptedServer::start(hello).await);
    let requests = || (site.server.talks().len(), other.talks().len());
    let start = async |flags: &[&str]| {
        let tree = site.json(&[&["run", "ROOT"], flags].concat()).await;
        tree["id"].as_str().unwrap().to_owned()
    };

    let pinned = start(&["--set", &format!("endpoints.anthropic.base_url={}", other.url())]).await;
    site.ok(&["send", &pinned, "again"]).await;
    assert_eq!(requests(), (0, 2));

    let plain = start(&[]).await;
    let kept = site.json(&["config", &plain]).await;
    assert_eq!(kept["endpoints"]["anthropic"]["base_url"], site.server.url());
    assert_eq!(kept["endpoints"]["openai"]["base_url"], "$OPENAI_BASE_URL");
    for (variable, expected) in [("", (2, 2)), (other.url(), (2, 3))] {
        let mut send = site.command(&["send", &plain, "again"]);
        Running::from(send.env("ANTHROPIC_BASE_URL", variable)).wait().await.exits(0);
        assert_eq!(requests(), expected);
    }
}

#[tokio::test]
async fn a_config_file_stays_out_of_reach_after_a_resume_that_does_not_name_it() {
    let site = making([("glob", json!({ "pattern": "*" })), write("own.toml", "")]).await;
    site.write("own.toml", "limits.max_tokens = 1");
    site.run(&["run", "ROOT", "--config", "own.toml"]).await.exits(3);
    site.ok(&["resume", "--set", "limits.max_tokens="]).await;
    assert_has(&last_results(&site, "ROOT")[1], "own.toml is refused");
}

#[tokio::test]
async fn neither_a_workspace_nor_a_model_can_choose_an_endpoint_that_only_has_a_key() {
    let site = making([
        ("subagent", json!({ "prompt": "CHILD", "agent": "far" })),
        ("workflow", json!({ "script": "return agent('CHILD', { model: 'ollama/far' })" })),
    ])
    .await;
    site.write(".rookery/agents/far.md", "---\ndescription: d\nmodel: ollama/far\n---\n");
    // Were the guard to fail, the children would be too deep to start.
    let refusals = results(&site, &["--set", "limits.max_depth=0"]).await;
    assert_eq!(refusals.len(), 2);
    refusals.iter().for_each(|it| assert_has(it, "the endpoint of `ollama/far` is not in use"));
}

#[tokio::test]
async fn with_no_model_a_login_is_offered_and_satisfies_the_doctor() {
    let site = Site::new(hello).await;
    fs::create_dir(site.home.join(".codex")).unwrap();
    fs::write(site.home.join(".codex/auth.json"), "{}").unwrap();
    let run = async |command: &[&str]| {
        let mut command =
            site.command(&[command, &["--set", "providers.codex.command=true"]].concat());
        Running::from(command.env_remove("ROOKERY_MODEL")).wait().await
    };
    let advice = run(&["run", "ROOT"]).await.exits(2).stderr;
    assert_has(&advice, "rookery ralph --provider codex");
    assert!(!advice.contains("claude-code") && !site.db().exists(), "{advice}");
    assert_has(&run(&["doctor"]).await.exits(0).stdout, "ok   codex");
}

#[tokio::test]
async fn a_provider_takes_the_model_flag_and_is_checked_before_a_tree_exists() {
    let site = Site::new(hello).await;
    site.write("rows.txt", "a\n");
    let map = ["map", "rows.txt", "--prompt", "{item}", "--provider", "codex"];
    let run = async |more: &[&str]| {
        site.run(&[&map[..], &["--set", "providers.codex.command=false"], more].concat()).await
    };
    assert_has(&run(&["--tools", "read"]).await.exits(2).stderr, "UNSUPPORTED_CAPABILITY");
    assert_eq!(site.json(&["ls"]).await, json!([]));

    run(&["--model", "small"]).await.exits(1);
    let tree = site.json(&["ls"]).await[0]["id"].as_str().unwrap().to_owned();
    let model = async || site.json(&["config", &tree]).await["providers"]["codex"]["model"].take();
    assert_eq!(model().await, "small");
    site.run(&["resume", "--model", "large"]).await.exits(1);
    assert_eq!(model().await, "large");
}

#[tokio::test]
async fn arguments_that_cannot_be_read_are_reported_as_json_too() {
    let site = Site::new(hello).await;
    let error: Value =
        serde_json::from_str(&site.run(&["run", "--json", "--nope"]).await.exits(2).stderr)
            .unwrap();
    assert_eq!(
        json!([error["error"], error["next"]]),
        json!(["unexpected argument '--nope' found", "rookery --help"])
    );
}

#[tokio::test]
async fn an_address_that_was_not_stored_is_asked_for_and_not_replaced() {
    let site = Site::new(hello).await;
    site.write("own.toml", format!("endpoints.anthropic.base_url = '{}'", site.server.url()));
    let run = async |args: &[&str], url: &str| {
        Running::from(site.command(args).env("ANTHROPIC_BASE_URL", url)).wait().await
    };
    let signed = format!("{}?key=hunter2", site.server.url());
    let stderr = run(&["run", "ROOT", "--config", "own.toml"], &signed).await.exits(0).stderr;
    let tree = crate::support::ids(&stderr)[0];
    assert!(!site.ok(&["config", tree]).await.contains("hunter2"));
    assert_has(
        &run(&["send", tree, "again"], "").await.exits(3).stderr,
        "ANTHROPIC_BASE_URL; set it again",
    );
    assert_eq!(site.server.talks().len(), 1);
}
