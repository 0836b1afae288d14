//! `rookery mcp`, under a plain client and under the real Claude Code and Codex.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{env, fs};

use rookery::CancellationToken;
use rookery::model::{Block, ToolCall};
use rookery::settings::Wire;
use rookery::testing::{Say, Talk};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::products;
use crate::rpc::Rpc;
use crate::support::{Running, Site, assert_has, ids, never, until};

struct Mcp(Rpc);

impl Mcp {
    async fn start(command: &mut Command) -> Self {
        let mut rpc = Rpc::start(command);
        let client = json!({ "name": "test", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
        rpc.call("initialize", hello).await.unwrap();
        rpc.send(json!({ "method": "notifications/initialized" })).await;
        Self(rpc)
    }

    async fn on(site: &Site) -> Self {
        Self::start(&mut site.command(&["mcp"])).await
    }

    async fn tool(&mut self, name: &str, arguments: Value) -> Result<Value, String> {
        let params = json!({ "name": name, "arguments": arguments });
        let result = self.0.call("tools/call", params).await.unwrap();
        let text = result["content"][0]["text"].as_str().unwrap();
        assert!(text.len() < 10_000, "{name} gave {} bytes", text.len());
        if result["isError"] == true { Err(text.into()) } else { Ok(text.parse().unwrap()) }
    }

    async fn tasks(&mut self, tasks: &[&str]) -> Value {
        self.tool("start_tasks", json!({ "tasks": tasks, "file": "", "prompt": null }))
            .await
            .unwrap()["id"]
            .take()
    }

    /// Calls `tool` on `id` until its report is `wanted`.
    async fn poll(&mut self, tool: &str, id: &Value, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut report = Value::Null;
        until("the wanted report", async || {
            report = self.tool(tool, json!({ "id": id })).await.unwrap();
            wanted(&report)
        })
        .await;
        report
    }

    async fn wait(&mut self, id: &Value) -> Value {
        self.poll("wait", id, |report| report["status"] != "running").await
    }

    /// The `field` of every page of `id`'s results.
    async fn pages(&mut self, id: &Value, field: &str) -> Vec<Value> {
        let (mut pages, mut cursor) = (Vec::new(), json!(0));
        while !cursor.is_null() {
            let page = self.tool("results", json!({ "id": id, "cursor": cursor })).await.unwrap();
            cursor = page["next_cursor"].clone();
            pages.push(page[field].clone());
        }
        pages
    }
}

async fn echo(talk: Talk) -> Say {
    Say::text(format!("did {}", talk.fresh()))
}

fn column(report: &Value, name: &str) -> Value {
    report["results"]["rows"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[tokio::test]
async fn tasks_run_and_an_agent_takes_a_follow_up() {
    let site = Site::new(echo).await;
    let mut mcp = Mcp::on(&site).await;
    let run = mcp.tasks(&["fn main() {x}", "two\nlines"]).await;
    let report = mcp.wait(&run).await;
    assert_eq!(report["status"], "completed");
    assert_eq!(column(&report, "result"), json!(["did fn main() {x}", "did two\nlines"]));

    let agent = column(&report, "agent")[1].take();
    mcp.tool("send", json!({ "id": agent, "message": "and more" })).await.unwrap();
    assert_has(mcp.wait(&agent).await["results"]["result"].as_str().unwrap(), "and more");
    assert_eq!(site.talks("two").last().unwrap().step(), 1);
    assert_eq!(mcp.wait(&run).await["status"], "completed");
}

#[tokio::test]
async fn a_workflow_gives_its_value_and_counts_the_agents_that_failed() {
    let site = Site::new(async |talk: Talk| match talk.task() {
        "bad" => Say::status(400, "no"),
        _ => echo(talk).await,
    })
    .await;
    let mut mcp = Mcp::on(&site).await;
    let script = "return [await agent(await agent(args.first)), await agent('bad')]";
    let start = json!({ "script": script, "args": { "first": "a" } });
    let run = mcp.tool("start_workflow", start).await.unwrap()["id"].take();
    let results = mcp.wait(&run).await["results"].take();
    assert_eq!(results, json!({ "result": ["did did a", null], "failed_agents": 1 }));
}

#[tokio::test]
async fn results_come_in_small_pages_that_leave_nothing_out() {
    let long = |task: &str| format!("{task}{}", "雪\"\u{1}".repeat(2000));
    let site = Site::new(move |talk: Talk| async move { Say::text(long(talk.task())) }).await;
    site.write("rows.csv", (0..30).fold("n\n".to_owned(), |rows, n| format!("{rows}{n}\n")));
    let mut mcp = Mcp::on(&site).await;
    let start = json!({ "file": "rows.csv", "prompt": "row {n}" });
    let run = mcp.tool("start_tasks", start).await.unwrap()["id"].take();
    mcp.wait(&run).await;

    let pages = mcp.pages(&run, "rows").await;
    let rows: Vec<_> = pages.iter().flat_map(|page| page.as_array().unwrap()).collect();
    assert!(rows.iter().map(|row| row["index"].as_u64().unwrap()).eq(0..30));
    assert_eq!(rows[7]["cut"], true);
    let parts = mcp.pages(&rows[7]["agent"], "result_part").await;
    assert_eq!(parts.iter().filter_map(Value::as_str).collect::<String>(), long("row 7"));
}

#[tokio::test]
async fn a_run_goes_on_when_its_client_leaves_or_kills_the_server() {
    for kills in [false, true] {
        let gate = CancellationToken::new();
        let held = gate.clone();
        let site = Site::new(move |talk| {
            let held = held.clone();
            async move {
                held.cancelled().await;
                echo(talk).await
            }
        })
        .await;
        let mut first = Mcp::start(site.command(&["mcp"]).process_group(0)).await;
        let run = first.tasks(&["a", "b"]).await;
        until("both requests", async || site.server.talks().len() == 2).await;
        if kills {
            let group = Pid::from_raw(first.0.process.0.id().unwrap() as i32).unwrap();
            kill_process_group(group, Signal::KILL).unwrap();
        }
        assert_eq!(first.0.close().await.code, (!kills).then_some(0));

        let mut second = Mcp::on(&site).await;
        let runs = second.tool("list", json!({})).await.unwrap()["runs"].take();
        assert_eq!((&runs[0]["id"], &runs[0]["status"]), (&run, &json!("running")));
        gate.cancel();
        assert_eq!(column(&second.wait(&run).await, "result"), json!(["did a", "did b"]));
        assert_eq!(site.server.talks().len(), 2, "no request was made again");
    }
}

#[tokio::test]
async fn a_stopped_run_keeps_its_results_and_resumes_with_the_rest() {
    static HAS_HUNG: AtomicBool = AtomicBool::new(false);
    let site = Site::new(async |talk: Talk| match talk.task() {
        "slow" if !HAS_HUNG.swap(true, SeqCst) => never().await,
        _ => echo(talk).await,
    })
    .await;
    let mut mcp = Mcp::on(&site).await;
    let run = mcp.tasks(&["quick", "slow"]).await;
    mcp.poll("status", &run, |report| HAS_HUNG.load(SeqCst) && report["working"] == 1).await;
    let report = mcp.tool("wait", json!({ "id": run, "timeout_s": 0 })).await.unwrap();
    assert_eq!(report["oldest_working"].as_array().unwrap().len(), 1);
    assert_eq!(mcp.tool("stop", json!({ "id": run })).await.unwrap()["status"], "stopped");
    let failed = mcp.tool("results", json!({ "id": run, "failed_only": true })).await.unwrap();
    assert_eq!(column(&json!({ "results": failed }), "task"), json!(["slow"]));

    mcp.tool("resume", json!({ "id": run })).await.unwrap();
    assert_eq!(column(&mcp.wait(&run).await, "result"), json!(["did quick", "did slow"]));
    assert_eq!(site.talks("quick").len(), 1);
}

#[tokio::test]
async fn a_run_whose_owner_died_is_cut_off_until_it_is_resumed() {
    static HAS_HUNG: AtomicBool = AtomicBool::new(false);
    let site = Site::new(async |talk| match HAS_HUNG.swap(true, SeqCst) {
        false => never().await,
        true => echo(talk).await,
    })
    .await;
    let owner = site.start(&["run", "task"]);
    until("the request", async || HAS_HUNG.load(SeqCst)).await;
    owner.crash().await;
    let mut mcp = Mcp::on(&site).await;
    let run = mcp.tool("list", json!({})).await.unwrap()["runs"][0]["id"].take();
    assert_eq!(mcp.wait(&run).await["status"], "cut off");
    mcp.tool("resume", json!({ "id": run })).await.unwrap();
    assert_eq!(mcp.wait(&run).await["results"], json!({ "result": "did task" }));
}

#[tokio::test]
async fn a_request_gets_no_more_than_the_server_has() {
    let site = Site::new(echo).await;
    let wide = site.json(&["run", "wide", "--set", "sandbox.mode=full-access"]).await["id"].take();
    let away = Running::from(site.command(&["run", "away", "--json"]).current_dir(&site.home));
    let away = away.wait().await.exits(0).stdout;
    fs::write(site.home.join("private.txt"), "secret").unwrap();
    std::os::unix::fs::symlink(site.home.join("private.txt"), site.work.join("link.txt")).unwrap();

    site.write("own.toml", "tools.approve = ['bash']");
    let mut mcp = Mcp::start(&mut site.command(&["mcp", "--config", "own.toml"])).await;
    let refusals = [
        ("start_tasks", json!({ "file": "own.toml" }), "Rookery's own"),
        ("start_tasks", json!({ "tasks": ["a"], "sandbox": "full-access" }), "unknown field"),
        ("start_tasks", json!({ "tasks": ["a"], "check": "touch x" }), "`check` cannot be used"),
        ("start_tasks", json!({ "tasks": ["a"], "provider": "/bin/sh" }), "provider"),
        ("start_tasks", json!({ "tasks": ["a"], "provider": "codex" }), "`[providers.codex]`"),
        ("start_tasks", json!({ "tasks": ["a", " "] }), "task 1 is blank"),
        ("start_tasks", json!({ "file": "../home/private.txt" }), "is no file in"),
        ("start_tasks", json!({ "file": "link.txt" }), "is no file in"),
        ("start_tasks", json!({}), "give either `tasks` or `file`"),
        ("start_workflow", json!({ "script": "return (" }), "SyntaxError"),
        ("results", json!({ "id": ids(&away)[0] }), "belongs to another folder"),
    ];
    for (tool, arguments, cause) in refusals {
        assert_has(&mcp.tool(tool, arguments).await.unwrap_err(), cause);
    }
    let mut mcp = Mcp::on(&site).await;
    let refusal = mcp.tool("send", json!({ "id": wide, "message": "go" })).await.unwrap_err();
    assert_has(&refusal, "has a wider sandbox");
    let runs = mcp.tool("list", json!({})).await.unwrap()["runs"].take();
    assert_eq!((runs.as_array().unwrap().len(), site.server.talks().len()), (1, 2));
}

#[tokio::test]
async fn an_approval_is_left_to_the_user() {
    let site = Site::new(async |talk: Talk| match talk.step() {
        0 => Say::call("bash", json!({ "command": "echo hi", "description": "greet" })),
        _ => Say::text("done"),
    })
    .await;
    let mut mcp = Mcp::start(&mut site.command(&["mcp", "--set", "tools.approve=bash"])).await;
    let run = mcp.tasks(&["greet"]).await;
    let report = mcp.poll("status", &run, |report| report["next"] != "call wait").await;
    assert_has(report["next"].as_str().unwrap(), "only the user can approve");
    let activity = report["oldest_working"][0]["activity"].as_str().unwrap();
    site.ok(&activity.split_once("rookery ").unwrap().1.split(' ').collect::<Vec<_>>()).await;
    assert_eq!(column(&mcp.wait(&run).await, "result"), json!(["done"]));
}

#[tokio::test]
async fn a_store_that_cannot_be_opened_is_reported_with_its_exit_code() {
    let site = Site::new(echo).await;
    site.write("notes.txt", "this is not a database, and it is long enough to show it");
    assert_has(&site.run(&["mcp", "--db", "notes.txt"]).await.exits(2).stderr, "notes.txt");
}

#[tokio::test]
async fn with_no_model_the_caller_is_told_to_name_a_provider() {
    let site = Site::new(echo).await;
    let mut mcp = Mcp::start(site.command(&["mcp"]).env_remove("ROOKERY_MODEL")).await;
    let refusal = mcp.tool("start_tasks", json!({ "tasks": ["a"] })).await.unwrap_err();
    assert_has(&refusal, "start this server with `--provider claude-code`");
}

/// The model of a product's every process. An agent of the run answers once `gate` opens. The
/// user's session starts a run, or finds one and waits for it, and repeats the last result.
async fn conductor(talk: Talk, gate: CancellationToken) -> Say {
    if talk.heard().contains("PLEASE WORK") {
        gate.cancelled().await;
        return Say::text(".".repeat(2000));
    }
    let call = |tool: &str, arguments: Value| match talk.wire() {
        Some(Wire::Responses) => Say::blocks([Block::Call(ToolCall {
            name: tool.into(),
            arguments: arguments.to_string(),
            raw: [("namespace".into(), "mcp__rookery".into())].into_iter().collect(),
            ..ToolCall::default()
        })]),
        _ => Say::call(format!("mcp__rookery__{tool}"), arguments),
    };
    let tasks = Vec::from_iter('a'..='h');
    let start = json!({ "tasks": tasks, "prompt": "PLEASE WORK on {item}", "label": "letters" });
    let (last, starts) = (talk.results().pop(), talk.heard().contains("PLEASE START"));
    match last {
        None if starts => call("start_tasks", start),
        None => call("list", json!({})),
        Some(last) if starts || last.contains("\"rows\"") => Say::text(last),
        Some(last) => call("wait", json!({ "id": ids(last)[0] })),
    }
}

/// Adds Rookery to a product by the manual's line. One session of the product starts a run on
/// more of its kind, and exits. A second one finds the run and reads its results.
async fn two_sessions(provider: &str, product: fn(&Site) -> Command, session: &[&str]) {
    let gate = CancellationToken::new();
    let held = gate.clone();
    let site = Site::new(move |talk| conductor(talk, held.clone())).await;
    // The key stands in for a login.
    let config = site.home.join(".config/rookery");
    fs::create_dir_all(&config).unwrap();
    fs::write(config.join("config.toml"), "providers.claude-code.pass_env = ['ANTHROPIC_API_KEY']")
        .unwrap();
    let run = async |args: &[&str]| {
        let mut command = product(&site);
        let programs = [command.as_std().get_program(), env!("CARGO_BIN_EXE_rookery").as_ref()];
        let [own, ours] = programs.map(|program| Path::new(program).parent().unwrap().display());
        let path = format!("{own}:{ours}:{}", env::var("PATH").unwrap());
        Running::from(command.env("PATH", path).args(args)).wait().await.exits(0).stdout
    };
    run(&["mcp", "add", "rookery", "--", "rookery", "mcp", "--provider", provider]).await;

    let started = run(&[session, &["PLEASE START"]].concat()).await;
    assert_has(&started, r#""status":"running""#);
    gate.cancel();
    let read = run(&[session, &["PLEASE READ"]].concat()).await;
    // A full page must reach the product's model whole.
    let report: Value = read[read.find('{').unwrap()..].trim().parse().unwrap();
    assert_eq!((&report["id"], &report["status"]), (&json!(ids(&started)[0]), &json!("completed")));
    assert_eq!(column(&report, "task"), json!(["a", "b", "c", "d", "e", "f", "g"]));
    let talks = site.server.talks();
    assert_eq!(talks.iter().filter(|talk| talk.heard().contains("PLEASE WORK")).count(), 8);
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn claude_code_starts_a_run_that_a_later_session_reads() {
    let session = ["--allowedTools", "mcp__rookery", "-p"];
    two_sessions("claude-code", products::claude_code, &session).await;
}

#[tokio::test]
#[ignore = "needs Codex"]
async fn codex_starts_a_run_that_a_later_session_reads() {
    let approves = "mcp_servers.rookery.default_tools_approval_mode='approve'";
    let session = ["exec", "--skip-git-repo-check", "-c", approves];
    two_sessions("codex", products::codex, &session).await;
}
