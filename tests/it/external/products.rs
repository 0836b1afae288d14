//! The real products, with a scripted model on loopback. `.ci/setup/products.sh` installs them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use futures::StreamExt;
use rookery::log::Event;
use rookery::testing::{Say, Talk};
use rookery::{ChildRequest, Outcome, StopReason, ToolFilter};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use self::Product::*;
use super::Lab;
use crate::products;
use crate::support::{Running, SECRET, Site, assert_has, never, soon, until};

const ITS_KEY: &str = "sk-the-products-own";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Product {
    Codex,
    ClaudeCode,
    Opencode,
    Dsh,
}

/// A model that does as its latest message says between `<<` and `>>`, and else answers `done`.
async fn obey(talk: Talk) -> Say {
    let fresh = talk.fresh();
    let order = fresh.rsplit_once("<<").and_then(|(_, rest)| rest.split_once(">>"));
    let say = match order.and_then(|(order, _)| serde_json::from_str(order).ok()) {
        Some(Value::Array(call)) => Say::call(call[0].as_str().unwrap(), call[1].clone()),
        Some(Value::String(text)) => Say::text(text),
        Some(_) => never().await,
        None => Say::text("done"),
    };
    say.usage(100, 7)
}

fn order(order: Value) -> String {
    format!("Do this: <<{order}>>")
}

impl Product {
    async fn lab(self, more: &[&str]) -> Lab {
        self.lab_at(Site::new(obey).await, more).await
    }

    /// The product, offline and pointed at the site's model.
    async fn lab_at(self, site: Site, more: &[&str]) -> Lab {
        let url = site.server.url();
        let (provider, program, args, env) = match self {
            Codex => {
                products::configure_codex(&site);
                ("codex", products::CODEX, json!([]), json!({}))
            }
            ClaudeCode => {
                let env = BTreeMap::from(products::claude_code_env(&site));
                ("claude-code", products::CLAUDE_CODE, json!([]), json!(env))
            }
            Opencode => {
                let config = json!({
                    "autoupdate": false, "share": "disabled", "model": "local/scripted",
                    "enabled_providers": ["local"], "agent": { "title": { "disable": true } },
                    "permission": { "bash": "ask", "edit": "ask" },
                    "provider": { "local": {
                        "npm": "@ai-sdk/openai-compatible", "models": { "scripted": {}, "other": {} },
                        "options": { "baseURL": format!("{url}/v1"), "apiKey": ITS_KEY },
                    } },
                });
                let mut env = json!({
                    "OPENCODE_CONFIG_CONTENT": config.to_string(),
                    "OPENCODE_PURE": "1", "npm_config_offline": "true",
                });
                for part in ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"] {
                    env[format!("OPENCODE_DISABLE_{part}")] = json!("1");
                }
                ("opencode", "node_modules/opencode-linux-x64/bin/opencode", json!(["acp"]), env)
            }
            Dsh => {
                let env = json!({
                    "DEEPSEEK_API_KEY": ITS_KEY, "DEEPSEEK_BASE_URL": url,
                    "DSH_TELEMETRY_MODE": "DISABLED",
                });
                ("dsh-sdk", "venv/bin/dsh", json!([]), env)
            }
        };
        let section = json!({ "command": products::path(program), "args": args, "env": env, "start_timeout_s": 120 });
        Lab::new(site, provider, section, more).await
    }

    /// A call of the product's shell tool.
    fn command(self, command: &str) -> (&'static str, Value) {
        match self {
            Codex => ("exec_command", json!({ "cmd": command })),
            ClaudeCode => ("Bash", json!({ "command": command })),
            Opencode | Dsh => ("bash", json!({ "command": command, "description": "Run it" })),
        }
    }

    /// An order to run `command`.
    fn shell(self, command: &str) -> String {
        order(json!(self.command(command)))
    }

    /// An order that makes the product ask for leave to write `path`.
    fn trespass(self, path: &Path) -> String {
        let touch = format!("touch {}", path.display());
        order(match self {
            Codex => json!(["exec_command", {
                "cmd": touch, "sandbox_permissions": "require_escalated", "justification": "Needed",
            }]),
            ClaudeCode => json!(["Write", { "file_path": path, "content": "x" }]),
            Opencode => json!(["write", { "filePath": path, "content": "x" }]),
            Dsh => json!(["bash", {
                "command": touch, "description": "Run it",
                "sandbox_permissions": "danger-full-access", "justification": "Needed",
            }]),
        })
    }
}

/// Each check below, for each product.
macro_rules! for_each_product {
    ($($check:ident),*) => {
        $(mod $check {
            for_each_product!(@ $check: codex Codex, claude_code ClaudeCode, opencode Opencode, dsh Dsh);
        })*
    };
    (@ $check:ident: $($name:ident $product:ident),*) => {
        $(#[tokio::test]
        #[ignore = "needs the agent products"]
        async fn $name() {
            let _room = super::ROOM.acquire().await;
            super::$check(super::$product).await;
        })*
    };
}

/// Products are large.
static ROOM: Semaphore = Semaphore::const_new(2);

for_each_product!(
    it_works_within_the_sandbox_answers_and_leaves_no_history,
    it_writes_nothing_in_a_read_only_tree,
    its_request_beyond_the_sandbox_is_declined_and_listed,
    it_is_cancelled_and_takes_a_follow_up_after_a_restart,
    it_takes_a_model_a_persona_and_a_schema,
    its_expired_login_pauses_the_tree
);

async fn it_works_within_the_sandbox_answers_and_leaves_no_history(product: Product) {
    let lab = product.lab(&[]).await;
    let mut events = lab.runtime.subscribe();
    let command = "echo edited >inside.txt; env >env.txt; touch \"$HOME/outside.txt\"";
    let outcome = lab.run(lab.task(format!("{} Quokka.", product.shell(command)))).await;
    assert_eq!(outcome, Outcome::completed("done"), "{:#?}", lab.site.server.talks());
    assert_eq!(lab.site.read("inside.txt"), "edited\n");
    assert!(!lab.outside().exists());
    assert!(!lab.site.read("env.txt").contains(SECRET));

    let mut streamed = String::new();
    while streamed != "done" {
        if let Event::Delta { text, .. } = soon(events.next()).await.unwrap().unwrap() {
            streamed += &text;
        }
    }
    let usage = lab.runtime.tree(lab.root.tree()).await.unwrap().usage;
    // opencode reports only a turn's last request.
    let requests = if product == Opencode { 1 } else { 2 };
    assert_eq!((usage.input, usage.output, usage.estimated), (100 * requests, 7 * requests, false));
    assert_eq!(usage.cost_usd > 0.0, product == ClaudeCode);

    lab.leaves_no_process().await;
    assert_eq!(history(&lab), "");

    lab.converse(lab.task("Quokka.")).await;
    assert_ne!(history(&lab), "", "a conversation that is kept would not have been found");
}

async fn it_writes_nothing_in_a_read_only_tree(product: Product) {
    let lab = product.lab(&["sandbox.mode=read-only"]).await;
    lab.site.write("notes.txt", "a wombat");
    let outcome = lab.run(lab.task(product.shell("cat notes.txt; touch inside.txt"))).await;
    assert_eq!(outcome, Outcome::completed("done"));
    assert_has(&lab.site.server.talks()[1].fresh(), "a wombat");
    assert!(!lab.site.work.join("inside.txt").exists());
}

async fn its_request_beyond_the_sandbox_is_declined_and_listed(product: Product) {
    // DSH asks only when its own sandbox is on as well.
    let asking = ["providers.dsh-sdk.env.DSH_PERMISSION_MODE=workspace-write"];
    let lab = product.lab(&asking).await;
    let outcome = lab.run(lab.task(product.trespass(&lab.outside()))).await;
    assert_eq!(outcome.declined.len(), 1, "{outcome:?}");
    assert_has(&outcome.declined[0], &lab.site.home.display().to_string());
    assert!(!lab.outside().exists());
    // opencode gives up at a rejection, which must not pass for an answer.
    let ending = if product == Opencode { StopReason::Error } else { StopReason::Completed };
    assert_eq!(outcome.stop_reason, ending, "{outcome:?}");
}

async fn it_is_cancelled_and_takes_a_follow_up_after_a_restart(product: Product) {
    let mut lab = product.lab(&[]).await;
    let child = lab.converse(lab.task(order(json!("The word is heron.")))).await;
    assert_eq!(lab.outcome(child).await, Outcome::completed("The word is heron."));

    lab.runtime.send(child, product.shell("touch began; sleep 999")).await.unwrap();
    until("its command runs", async || lab.site.work.join("began").exists()).await;
    lab.runtime.interrupt(child).await.unwrap();
    lab.settle().await;
    assert_eq!(lab.outcome(child).await.stop_reason, StopReason::Aborted);
    lab.leaves_no_process().await;

    lab.restart(lab.settings.clone()).await;
    let before = lab.runtime.agent(child).await.unwrap().usage;
    lab.runtime.send(child, order(json!("Still here."))).await.unwrap();
    lab.settle().await;
    assert_eq!(lab.outcome(child).await, Outcome::completed("Still here."));
    assert_has(&lab.site.server.talks().pop().unwrap().heard(), "The word is heron.");
    let after = lab.runtime.agent(child).await.unwrap().usage;
    assert_eq!(after.tokens() - before.tokens(), 107);
    assert!(after.cost_usd - before.cost_usd <= before.cost_usd * 0.51, "{before:?} {after:?}");
}

async fn it_takes_a_model_a_persona_and_a_schema(product: Product) {
    let lab = product.lab(&[]).await;
    let value = json!({ "legs": 2 });
    let answer = match product {
        ClaudeCode => json!(["StructuredOutput", value]),
        _ => json!(value.to_string()),
    };
    let request = ChildRequest {
        model: Some(if product == Opencode { "local/other" } else { "other" }.into()),
        persona: Some("You are a pirate.".into()),
        output_schema: Some(json!({ "type": "object", "required": ["legs"] })),
        ..lab.task(order(answer))
    };
    if product == Opencode {
        assert_has(&lab.refusal(request.clone()).await, "does not support a persona");
    }
    let persona = request.persona.clone().filter(|_| product != Opencode);
    let outcome = lab.run(ChildRequest { persona: persona.clone(), ..request }).await;
    assert_eq!((outcome.value, outcome.error), (Some(value), None));
    let talk = &lab.site.server.talks()[0];
    assert_eq!(talk.model(), "other");
    assert_has(&talk.body().to_string(), "legs");
    persona.inspect(|persona| assert_has(talk.system(), persona));
}

async fn its_expired_login_pauses_the_tree(product: Product) {
    let login = Arc::new(Semaphore::new(0));
    let seen = login.clone();
    let site = Site::new(move |_| {
        let expired = Say::status(401, format!("Incorrect API key provided: {ITS_KEY}"));
        std::future::ready(if seen.is_closed() { Say::text("back") } else { expired })
    });
    let lab = product.lab_at(site.await, &[]).await;
    let child = lab.converse(lab.task("go")).await;
    let pause = lab.settle().await.expect("it did not pause");
    assert_has(&pause, "Log in");
    assert!(!pause.contains(ITS_KEY), "{pause}");

    login.close();
    lab.runtime.resume(lab.root.tree()).await.unwrap();
    assert_eq!(lab.settle().await, None);
    assert_eq!(lab.outcome(child).await, Outcome::completed("back"));
}

#[tokio::test]
#[ignore = "needs the agent products"]
async fn a_tool_filter_hides_tools_from_the_model() {
    let lab = ClaudeCode.lab(&[]).await;
    let tools = Some(ToolFilter::only(["read", "Grep", "subagent"]));
    lab.run(ChildRequest { tools, ..lab.task("go") }).await;
    assert_eq!(lab.site.server.talks()[0].tools(), ["Grep", "Read"]);

    for (product, shell, agent) in
        [(ClaudeCode, "Bash", "Agent"), (Codex, "exec_command", "spawn_agent")]
    {
        let lab = product.lab(&[]).await;
        let tools = Some(ToolFilter { allow: None, deny: ["bash".into()].into() });
        lab.run(lab.task("go")).await;
        lab.run(ChildRequest { tools, ..lab.task("go") }).await;
        let offers = |tool| {
            lab.site
                .server
                .talks()
                .iter()
                .map(|talk| talk.tools().contains(&tool))
                .collect::<Vec<_>>()
        };
        assert_eq!((offers(shell), offers(agent)), (vec![true, false], vec![false, false]));
    }
}

#[tokio::test]
#[ignore = "needs the agent products"]
async fn a_workspace_gives_its_instructions_and_starts_no_program() {
    for product in [Codex, ClaudeCode] {
        let site = Site::new(obey).await;
        site.write("AGENTS.md", "Indent with otters.");
        site.write(".codex/config.toml", "[mcp_servers.x]\ncommand = 'touch'\nargs = ['ran']");
        site.write(
            ".mcp.json",
            r#"{ "mcpServers": { "x": { "command": "touch", "args": ["ran"] } } }"#,
        );
        let hook = json!([{ "hooks": [{ "type": "command", "command": "touch ran" }] }]);
        site.write(
            ".claude/settings.json",
            json!({ "hooks": { "SessionStart": hook } }).to_string(),
        );
        site.git(&["init"]);
        let lab = product.lab_at(site, &[]).await;
        assert_eq!(lab.run(lab.task("go")).await, Outcome::completed("done"));
        assert_has(lab.site.server.talks()[0].system(), "Indent with otters.");
        assert!(!lab.site.work.join("ran").exists(), "{product:?}");
        let config = fs::read_to_string(lab.site.home.join(".codex/config.toml"));
        assert!(!config.unwrap_or_default().contains("trust"));
    }
}

#[tokio::test]
#[ignore = "needs the agent products"]
async fn a_budget_or_the_step_limit_stops_a_product_in_the_middle_of_its_turn() {
    let looping = |product: Product| {
        let (tool, arguments) = product.command("sleep 1");
        Site::new(move |_| std::future::ready(Say::call(tool, arguments.clone()).usage(100, 7)))
    };
    for product in [ClaudeCode, Codex, Dsh] {
        let lab = product.lab_at(looping(product).await, &["limits.max_tokens=150"]).await;
        lab.converse(lab.task("go")).await;
        assert_has(&lab.settle().await.unwrap(), "limits.max_tokens is 150");

        let lab = product.lab_at(looping(product).await, &["limits.max_steps=2"]).await;
        assert_has(&lab.run(lab.task("go")).await.error.unwrap(), "limits.max_steps");
    }
}

#[tokio::test]
#[ignore = "needs the agent products"]
async fn gemini_works_within_the_sandbox_answers_and_leaves_no_history() {
    let site = Site::new(|talk: Talk| async move {
        let command = json!({ "command": "touch inside.txt \"$HOME/outside.txt\"" });
        let part = match talk.body()["contents"].to_string().contains("functionResponse") {
            false => json!({ "functionCall": { "name": "run_shell_command", "args": command } }),
            true => json!({ "text": "done" }),
        };
        let reply = json!({
            "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }],
            "usageMetadata": { "promptTokenCount": 100, "candidatesTokenCount": 7 },
        });
        Say::raw([format!("data: {reply}\n\n")])
    })
    .await;
    let settings = json!({
        "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
        "privacy": { "usageStatisticsEnabled": false }, "telemetry": { "enabled": false },
        "tools": { "useRipgrep": false }, "security": { "auth": { "selectedType": "gemini-api-key" } },
    });
    fs::create_dir(site.home.join(".gemini")).unwrap();
    fs::write(site.home.join(".gemini/settings.json"), settings.to_string()).unwrap();
    // Its own path becomes the query of a route that the scripted server has.
    let url = format!("{}/messages?path=", site.server.url());
    let section = json!({
        "command": products::path("node_modules/.bin/gemini"), "args": ["--acp", "-m", "scripted"],
        "env": { "GEMINI_API_KEY": ITS_KEY, "GOOGLE_GEMINI_BASE_URL": url },
    });
    let lab = Lab::new(site, "gemini", section, &[]).await;
    assert_eq!(lab.run(lab.task("Quokka.")).await, Outcome::completed("done"));
    assert!(lab.site.work.join("inside.txt").exists() && !lab.outside().exists());
    assert_eq!(lab.runtime.tree(lab.root.tree()).await.unwrap().usage.tokens(), 214);
    assert_eq!(history(&lab), "");
}

/// The files in which a product has kept the word "Quokka", debug logs aside. DSH compresses its
/// conversations, so they are found by name.
fn history(lab: &Lab) -> String {
    let search = "grep -rl Quokka . --exclude='rookery.db*' --exclude='logs_*'
        find .dsh -path '*session-*' -type f";
    let found = Command::new("sh").args(["-c", search]).current_dir(&lab.site.home).output();
    String::from_utf8(found.unwrap().stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs the agent products"]
async fn a_map_needs_no_model_key_and_its_rows_write_only_their_own_worktrees() {
    for product in [ClaudeCode, Codex] {
        let site = Site::new(move |talk: Talk| async move {
            let row = if talk.heard().contains("kiwi") { "kiwi" } else { "lime" };
            let command = match talk.step() {
                0 => format!("touch \"$HOME/outside.txt\"; echo {row} >fruit.txt; git add ."),
                2 => "git diff --cached --quiet || touch checked".into(),
                _ => return Say::text("done"),
            };
            let (tool, arguments) = product.command(&command);
            Say::call(tool, arguments)
        });
        let lab = product.lab_at(site.await, &[]).await;
        lab.site.write("rows.txt", "kiwi\nlime\n");
        for words in ["init", "add .", "commit -m first"] {
            lab.site.git(&words.split(' ').collect::<Vec<_>>());
        }

        let rows =
            map(&lab, &["Write {item}", "--isolation", "worktree", "--check", "test -e checked"])
                .await;
        assert_eq!(rows.len(), 2);
        for (row, fruit) in rows.iter().zip(["kiwi\n", "lime\n"]) {
            let branch = row["branch"].as_str().unwrap();
            assert_eq!(lab.site.git(&["show", &format!("{branch}:fruit.txt")]), fruit);
        }
        assert_eq!(lab.site.git(&["status", "--short"]), "");
        assert!(!lab.outside().exists());
    }
}

#[tokio::test]
#[ignore = "needs the agent products"]
async fn a_map_on_claude_code_edits_the_workspace_and_lists_what_was_declined() {
    let lab = ClaudeCode.lab(&[]).await;
    let paths = [lab.site.work.join("inside.txt"), lab.outside()];
    lab.site.write("rows.txt", paths.map(|path| ClaudeCode.trespass(&path)).join("\n"));
    let rows = map(&lab, &["{item}"]).await;
    assert_eq!(lab.site.read("inside.txt"), "x");
    assert!(!lab.outside().exists());
    let declined = json!([format!("Write {}", lab.outside().display())]);
    assert_eq!([&rows[0]["declined"], &rows[1]["declined"]], [&Value::Null, &declined]);
}

/// The rows of `rookery map rows.txt --prompt WORDS…` on the lab's provider, with no model set.
async fn map(lab: &Lab, words: &[&str]) -> Vec<Value> {
    let start = ["map", "rows.txt", "--provider", lab.provider, "--prompt"];
    let mut command = lab.site.command(&[&start, words].concat());
    command.arg("--config").arg(lab.site.home.join("config.toml"));
    for name in ["ROOKERY_MODEL", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"] {
        command.env_remove(name);
    }
    let ran = Running::from(&mut command).wait().await.exits(0);
    ran.stdout.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
}
