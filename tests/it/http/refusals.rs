//! Bad requests and bad clients.

use reqwest::Method;
use rookery::testing::{Say, Talk};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::client::{Served, TOKEN, answer};
use super::echo;
use crate::support::{Site, assert_has, until};

#[tokio::test]
async fn every_route_needs_the_token_that_the_link_shows() {
    let site = Site::new(echo).await;
    let api = Served::spawn(&mut site.command(&["serve", "--listen", "127.0.0.1:0"])).await;
    let document = api.get("/openapi.json").await;
    let described = document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.as_str()))
    });
    let others = ["/openapi.json", "/metrics", "/elsewhere"].map(|path| ("GET".into(), path));
    let routes: Vec<_> = described.chain(others).collect();
    assert_eq!(routes.len(), 21);
    for (method, path) in routes.into_iter().chain([("PUT".into(), "/v1/trees")]) {
        let bare = || api.client.request(method.parse().unwrap(), format!("{}{path}", api.url));
        for request in [bare(), bare().bearer_auth(TOKEN), bare().bearer_auth("")] {
            assert_eq!(answer(request).await.0, 401, "{method} {path}");
        }
    }
    let health = answer(api.client.get(format!("{}/healthz", api.url))).await;
    assert_eq!(health, (200, json!({ "status": "ok" })));
}

#[tokio::test]
async fn only_known_hosts_and_their_own_pages_are_served() {
    let site = Site::new(echo).await;
    let api = Served::start(&site, &["--allow-host", "agents.test"]).await;
    let cases = [
        ("localhost:1", "http://localhost:1", 200),
        ("[::1]:1", "http://[::1]:1", 200),
        ("Agents.test", "https://agents.test", 200),
        ("other.test", "http://other.test", 403),
        ("localhost.other.test", "http://localhost.other.test", 403),
        ("localhost:1", "http://localhost:2", 403),
        ("localhost:1", "null", 403),
    ];
    for (host, origin, status) in cases {
        let request = api.request(Method::GET, "/v1/trees").header("host", host);
        assert_eq!(answer(request.header("origin", origin)).await.0, status, "{host} {origin}");
    }
}

#[tokio::test]
async fn a_bad_request_gets_its_status_and_its_cause_in_json_and_starts_nothing() {
    let site = Site::new(echo).await;
    std::os::unix::fs::symlink(&site.home, site.work.join("out")).unwrap();
    let api = Served::start(&site, &[]).await;
    let large = format!(r#"{{"task":"{}"}}"#, "x".repeat(16 << 20));
    let bodies = [
        ("{", 400, "EOF"),
        (r#"["task"]"#, 400, "not a JSON object"),
        ("", 400, "exactly one of"),
        (r#"{"task":" "}"#, 400, "blank"),
        (r#"{"task":7}"#, 400, "task: invalid type"),
        (r#"{"task":"t","ralph":{"objective":"o"}}"#, 400, "exactly one of"),
        (r#"{"task":"t","schema":{"type":7}}"#, 400, "schema"),
        (r#"{"workflow":{"script":"return ("}}"#, 400, "SyntaxError"),
        (r#"{"map":{"rows":[{"a":1}],"prompt":"{b}"}}"#, 400, "no such column"),
        (r#"{"task":"t","endpoints":{}}"#, 400, "unknown field `endpoints`"),
        (r#"{"task":"t","model":"openai/other"}"#, 403, "models"),
        (r#"{"task":"t","sandbox":"full-access"}"#, 403, "sandbox"),
        (r#"{"task":"t","workspace":".."}"#, 403, "workspace"),
        (r#"{"task":"t","workspace":"/"}"#, 403, "workspace"),
        (r#"{"task":"t","workspace":"out"}"#, 403, "workspace"),
        (r#"{"ralph":{"objective":"o"},"provider":"codex"}"#, 403, "`[providers.codex]`"),
        (&large, 413, "16 MiB"),
    ];
    let posts = bodies.map(|(body, status, cause)| ("POST", "/v1/trees", body, status, cause));
    let others = [
        ("GET", "/v1/trees/nonsense", "", 404, "no id"),
        ("GET", "/v1/trees/%ff", "", 404, "UTF-8"),
        ("GET", "/v1/trees/ag_000000000000/events", "", 404, "there is no"),
        ("GET", "/v1/agents/ag_000000000000/transcript", "", 404, "there is no"),
        ("POST", "/v1/agents/ag_000000000000/stop", "", 404, "there is no"),
        ("GET", "/v1/trees?limit=0", "", 400, "1 to 1000"),
        ("GET", "/v1/trees?limt=1", "", 400, "unknown field"),
        ("GET", "/v2", "", 404, "no route"),
        ("PUT", "/v1/trees", "", 405, "takes no PUT"),
        ("POST", "/healthz", "", 405, "takes no POST"),
    ];
    for (method, path, body, status, cause) in posts.into_iter().chain(others) {
        let refusal =
            answer(api.request(method.parse().unwrap(), path).body(body.to_owned())).await;
        assert_eq!(refusal.0, status, "{path}: {refusal:?}");
        assert_has(refusal.1["error"].as_str().unwrap(), cause);
    }
    assert_eq!(api.get("/v1/trees").await["items"], json!([]));
}

#[tokio::test]
async fn a_request_can_narrow_the_sandbox_and_the_workspace() {
    let site = Site::new(async |talk: Talk| match talk.step() {
        0 => Say::call("write", json!({ "file_path": talk.task(), "content": "written" })),
        _ => Say::text("over"),
    })
    .await;
    site.write("part/keep", "");
    let api = Served::start(&site, &[]).await;
    for sandbox in ["read-only", "workspace-write"] {
        let id =
            api.create(json!({ "task": sandbox, "workspace": "part", "sandbox": sandbox })).await;
        api.settled(&id, "completed").await;
    }
    assert_eq!([site.read("part/read-only"), site.read("part/workspace-write")], ["", "written"]);
}

#[tokio::test]
async fn a_stored_tree_that_reaches_further_than_the_server_cannot_be_set_going() {
    let site = Site::new(echo).await;
    site.ok(&["run", "wide", "--set", "sandbox.mode=full-access", "--set", "tools.approve=bash"])
        .await;
    site.command(&["run", "away", "--set", "tools.approve=bash"])
        .current_dir(&site.home)
        .output()
        .await
        .unwrap();
    site.ok(&["run", "loose"]).await;
    let api = Served::start(&site, &["--set", "tools.approve=bash"]).await;
    let trees = api.all("/v1/trees", 10).await;
    assert_eq!(trees.len(), 3);
    for id in trees.iter().map(|tree| tree["id"].as_str().unwrap()) {
        let sent = api.post(&format!("/v1/agents/{id}/send"), json!({ "message": "go" })).await;
        let resumed = api.post(&format!("/v1/trees/{id}/resume"), json!({})).await;
        assert_eq!((sent.0, resumed.0), (403, 403));
    }
    assert_eq!(site.server.talks().len(), 3);
}

#[tokio::test]
async fn a_check_is_no_way_round_the_settings_for_bash() {
    let site = Site::new(echo).await;
    for setting in ["tools.deny=bash", "tools.approve=ba*", "tools.allow=read"] {
        let api = Served::start(&site, &["--set", setting]).await;
        let ralph = json!({ "ralph": { "objective": "o", "check": "true" } });
        let map = json!({ "map": { "rows": [1], "prompt": "{item}", "check": "true" } });
        for body in [ralph, map] {
            assert_eq!(api.post("/v1/trees", body).await.0, 403, "{setting}");
        }
    }
}

#[tokio::test]
async fn a_section_enables_a_provider() {
    let site = Site::new(echo).await;
    site.write("own.toml", "[providers.codex]\ncommand = '/bin/false'");
    let api = Served::start(&site, &["--config", "own.toml"]).await;
    let id = api.create(json!({ "workflow": { "script": "return 1" }, "provider": "codex" })).await;
    assert_eq!(api.settled(&id, "completed").await["result"], 1);
}

/// Sends `text` on a connection of its own, and reads nothing.
async fn send_raw(api: &Served, line: &str, length: usize, body: &str) -> TcpStream {
    let mut socket = TcpStream::connect(api.url.trim_start_matches("http://")).await.unwrap();
    let head =
        format!("host: localhost\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: {length}");
    socket.write_all(format!("{line} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    socket
}

#[tokio::test]
async fn a_client_that_goes_leaves_all_of_its_action_or_none() {
    let site = Site::new(echo).await;
    let api = Served::start(&site, &[]).await;
    let body = r#"{"task":"cut off"}"#;
    drop(send_raw(&api, "POST /v1/trees", body.len() + 1, body).await);

    // A forced delete is a stop, a wait and a removal. The client goes once the first has begun.
    let id = api.task("hang").await;
    until("the request", async || site.server.talks().len() == 1).await;
    let socket = send_raw(&api, &format!("DELETE /v1/trees/{id}?force=true"), 0, "").await;
    site.server.talks()[0].gone().await;
    drop(socket);
    until("no tree", async || api.get("/v1/trees").await["items"] == json!([])).await;
    assert_eq!(site.server.talks().len(), 1);
}

#[tokio::test]
async fn a_reader_that_stalls_holds_up_neither_its_tree_nor_the_servers_exit() {
    let site = Site::new(async |_| Say::text("word ".repeat(100_000))).await;
    let api = Served::start(&site, &[]).await;
    let script = "await parallel([...Array(16).keys()].map(n => () => agent(`part ${n}`)))";
    let id = api.create(json!({ "workflow": { "script": script } })).await;
    let _stalled = send_raw(&api, &format!("GET /v1/trees/{id}/events"), 0, "").await;
    assert_eq!(api.settled(&id, "completed").await["agents"], 17);
    api.process.signal(rustix::process::Signal::TERM);
    api.process.wait().await.exits(0);
}
