//! Several `rookery serve` processes on one real PostgreSQL, and what may befall them.

mod cable;
mod connect;
mod server;

use std::fs::{self, File};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use rookery::log::{Entry, LogQuery, Sender};
use rookery::testing::{Say, ScriptedModel, Talk};
use rookery::{CancellationToken, Runtime, Settings, TreeId};
use rustix::process::Signal;
use serde_json::{Value, json};

use self::cable::{Cable, Fault};
use self::server::Server;
use crate::support::{Running, Site, assert_has, library, soon, until};

/// How many trees each live node owns.
const LOADS: &str = "SELECT string_agg(load::text, ' ' ORDER BY load) FROM (
    SELECT count(*) AS load FROM trees JOIN nodes ON nodes.id = owner
    WHERE expires_at > now() GROUP BY owner) AS loads";
const UNFINISHED: &str = "SELECT count(*) FROM trees WHERE tally::json->>'status' <> 'completed'";

impl Server {
    fn sql(&self, query: &str) -> String {
        self.run("psql", [&self.url(), "-qAt", "-c", "SET search_path = rookery", "-c", query])
    }

    async fn until(&self, query: &str, answer: &str) {
        until(&format!("{answer} from {query}"), async || {
            tokio::time::sleep(Duration::from_millis(100)).await;
            self.sql(query) == answer
        })
        .await;
    }

    /// Each tree's log.
    async fn logs(&self, trees: &[TreeId]) -> Vec<Vec<Entry>> {
        let reader = Runtime::builder(Settings::default()).store(self.url()).build().await.unwrap();
        let log = |&tree| reader.entries(LogQuery::tree(tree)).map_ok(|it| it.entry).try_collect();
        stream::iter(trees).then(log).try_collect().await.unwrap()
    }
}

/// What the operator said, as the agents read it.
fn messages(log: &[Entry]) -> Vec<&str> {
    let mail = log.iter().flat_map(|entry| match entry {
        Entry::TurnStarted { mail } | Entry::Input { mail } => &mail[..],
        _ => &[],
    });
    mail.filter(|mail| mail.from == Sender::Operator).map(|mail| &*mail.text).collect()
}

struct Node {
    process: Running,
    address: String,
    client: reqwest::Client,
}

impl Node {
    /// Its name is its API key, so the model knows who asks.
    async fn start(site: &Site, url: &str, name: &str, flags: &[&str]) -> Self {
        let log = site.home.join(name);
        let serve = ["serve", "--listen", "127.0.0.1:0", "--set", "limits.max_running=400"];
        let mut command = site.command(&[&serve[..], flags].concat());
        command.envs([
            ("ROOKERY_DB", url),
            ("ROOKERY_TOKEN", "token"),
            ("ANTHROPIC_API_KEY", name),
        ]);
        let process = Running::from(command.stderr(File::create(&log).unwrap()));
        let address = || {
            let said = fs::read_to_string(&log).unwrap();
            Some(said.split_once("listening on ")?.1.split_once('\n')?.0.to_owned())
        };
        until("the node listen", async || address().is_some()).await;
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        Self { process, address: address().unwrap(), client }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let request = self.client.post(format!("{}/v1/{path}", self.address)).bearer_auth("token");
        let request = request.header("content-type", "application/json").body(body.to_string());
        let response = soon(request.send()).await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{path}: {status} {text}");
        serde_json::from_str(&text).unwrap()
    }

    async fn plant(&self, task: &str) -> TreeId {
        serde_json::from_value(self.post("trees", json!({ "task": task })).await["id"].take())
            .unwrap()
    }

    async fn send(&self, tree: TreeId, message: &str) {
        self.post(&format!("agents/{tree}/send"), json!({ "message": message })).await;
    }
}

/// A model that holds every request until `gate` is cancelled.
async fn held(gate: &CancellationToken) -> Site {
    let gate = gate.clone();
    Site::new(move |_| {
        let open = gate.clone().cancelled_owned();
        async {
            open.await;
            Say::text("done")
        }
    })
    .await
}

fn bash(command: &str) -> Say {
    Say::call("bash", json!({ "command": command, "description": "work" }))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn three_hundred_trees_outlive_a_killed_node_a_frozen_one_and_a_database_crash() {
    let (gate, frozen) = (CancellationToken::new(), CancellationToken::new());
    let signs = (gate.clone(), frozen.clone());
    let site = Site::new(move |talk: Talk| {
        let (gate, frozen) = signs.clone();
        async move {
            match (talk.task().contains("part"), talk.step()) {
                (false, 0) => {
                    let part =
                        json!({ "description": "a", "prompt": "part", "run_in_background": false });
                    return Say::call("subagent", part);
                }
                (false, _) => {}
                // These answers wait in the frozen node's sockets for it to wake.
                _ if talk.header("x-api-key") == Some("b") && !frozen.is_cancelled() => {
                    frozen.cancelled().await;
                    return bash("touch zombie");
                }
                _ => gate.cancelled().await,
            }
            Say::text("done")
        }
    })
    .await;
    let server = Server::new();
    let url = server.url();
    let start = |name| Node::start(&site, &url, name, &[]);
    let (a, b, c) = tokio::join!(start("a"), start("b"), start("c"));
    let trees = join_all((0..300).map(|index| [&a, &b, &c][index % 3].plant("task"))).await;
    let tell_all = async |nodes: &[&Node], message| {
        let via = nodes.iter().cycle().skip(1);
        join_all(trees.iter().zip(via).map(|(tree, node)| node.send(*tree, message))).await;
    };
    let parts = async |count| until("parts", async || site.talks("part").len() >= count).await;
    parts(300).await;
    assert_eq!(server.sql(LOADS), "100 100 100");
    tell_all(&[&a, &b, &c], "one").await;

    let killed = Instant::now();
    a.process.crash().await;
    parts(400).await;
    println!("a killed node's trees had all resumed after {:.1?}", killed.elapsed());
    let loads = server.sql(LOADS);
    println!("the other two then had {loads}");
    assert!(loads.split(' ').all(|load| load.parse::<u32>().unwrap() > 100), "{loads}");

    let by_b =
        || site.server.talks().iter().filter(|it| it.header("x-api-key") == Some("b")).count();
    let d = start("d").await;
    let (stopped, asked) = (Instant::now(), by_b());
    b.process.signal(Signal::STOP);
    frozen.cancel();
    tell_all(&[&c, &d], "two").await;
    println!("a frozen node's trees had all taken a message after {:.1?}", stopped.elapsed());
    server.until("SELECT count(*) FROM nodes WHERE expires_at > now()", "2").await;
    let owners = || server.sql("SELECT id, owner, epoch FROM trees ORDER BY id");
    let before = owners();
    b.process.signal(Signal::CONT);
    tell_all(&[&b], "three").await;
    assert_eq!((owners(), by_b()), (before, asked));

    gate.cancel();
    let restart = async {
        until("work go on", async || site.talks("task").len() > 330).await;
        tokio::task::block_in_place(|| (server.crash(), server.start("")));
    };
    let live = [&b, &c, &d];
    tokio::join!(tell_all(&live, "four"), restart);
    tell_all(&live, "five").await;
    server.until(UNFINISHED, "0").await;
    for log in server.logs(&trees).await {
        assert_eq!(messages(&log), ["task", "one", "two", "three", "four", "five"]);
        assert!(!format!("{log:?}").contains("zombie"), "{log:#?}");
        let endings = log.iter().filter_map(|entry| match entry {
            Entry::TurnEnded(outcome) => Some(&*outcome.text),
            _ => None,
        });
        assert_eq!(Vec::from_iter(endings), ["done"; 7]);
    }
    assert_eq!(server.sql("SELECT count(*) FROM agents"), "600");
    assert!(!site.work.join("zombie").exists());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_full_node_leaves_trees_to_others_and_sigterm_hands_its_own_over() {
    let (gate, server) = (CancellationToken::new(), Server::new());
    let (site, url) = (held(&gate).await, server.url());
    let start = |name| Node::start(&site, &url, name, &["--max-trees", "4", "--grace", "0"]);
    let (a, _b, _c) = tokio::join!(start("a"), start("b"), start("c"));
    server.until("SELECT count(*) FROM nodes", "3").await;
    join_all([(); 14].map(|()| a.plant("task"))).await;
    server.until(LOADS, "4 4 4").await;
    let _d = start("d").await;
    server.until(LOADS, "2 4 4 4").await;

    a.process.signal(Signal::TERM);
    a.process.wait().await.exits(0);
    // No lease is left to wait out.
    let held_by_the_dead = "SELECT count(*) FROM trees WHERE owner NOT IN (SELECT id FROM nodes)";
    assert_eq!(
        [server.sql("SELECT count(*) FROM nodes"), server.sql(held_by_the_dead)],
        ["3", "0"]
    );
    server.until(LOADS, "4 4 4").await;
    gate.cancel();
    server.until(UNFINISHED, "0").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_outage_longer_than_the_lease_moves_no_tree_and_repeats_no_answered_request() {
    let (gate, server) = (CancellationToken::new(), Server::new());
    let (site, url) = (held(&gate).await, server.url());
    let start = |name| Node::start(&site, &url, name, &[]);
    let (a, b) = tokio::join!(start("a"), start("b"));
    join_all([&a, &b].repeat(5).into_iter().map(|node| node.plant("task"))).await;
    site.write("flow.js", "return await parallel([1, 2].map((n) => () => agent('part ' + n)))");
    let run = site.start(&["workflow", "flow.js", "--db", &url]);
    until("every request", async || site.server.talks().len() == 12).await;

    server.crash();
    gate.cancel();
    // The length of the outage is the test's input.
    tokio::time::sleep(Duration::from_secs(17)).await;
    server.start("");
    let ran = run.wait().await.exits(0);
    assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap(), json!(["done", "done"]));
    assert_has(&ran.stderr, "waiting for the database");
    server.until(UNFINISHED, "0").await;
    assert_eq!(
        (&*server.sql("SELECT max(epoch) FROM trees"), site.server.talks().len()),
        ("1", 12)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_is_cut_off_in_a_commit_ends_its_commands_before_its_tree_moves() {
    let (asked, mut asks) = tokio::sync::mpsc::unbounded_channel();
    let site =
        Site::new(move |talk: Talk| {
            asked.send(talk.clone()).ok();
            async move {
                if talk.step() == 0 { bash("flock busy sleep 600") } else { Say::text("done") }
            }
        })
        .await;
    let server = Server::new();
    let (cable, url) = (Cable::to(&server).await, server.url());
    let (a, _b) =
        tokio::join!(Node::start(&site, &cable.url, "a", &[]), Node::start(&site, &url, "b", &[]));
    let tree = a.plant("task").await;
    let is_busy = || File::open(site.work.join("busy")).is_ok_and(|file| file.try_lock().is_err());
    until("the command", async || is_busy()).await;
    asks.recv().await;

    *cable.fault.lock() = Fault::MidCommit;
    tokio::join!(a.send(tree, "more"), async {
        let next = soon(asks.recv()).await.unwrap();
        assert_eq!((next.header("x-api-key"), is_busy()), (Some("b"), false));
        assert_has(next.results()[0], "unknown");
        *cable.fault.lock() = Fault::None;
    });
    server.until(UNFINISHED, "0").await;
    assert_eq!(messages(&server.logs(&[tree]).await[0]), ["task", "more"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_answer_is_lost_is_applied_once() {
    let (model, server) = (ScriptedModel::new(|_| async { Say::text("done") }), Server::new());
    let cable = Cable::to(&server).await;
    let runtime = library(&model, &[]).store(&cable.url).build().await.unwrap();
    *cable.fault.lock() = Fault::Flaky;
    let (mut trees, words) = (Vec::new(), ["task", "one", "two", "three"]);
    for _ in 0..3 {
        let tree = soon(runtime.start(words[0])).await.unwrap();
        for word in &words[1..] {
            soon(runtime.send(tree.root(), *word)).await.unwrap();
        }
        soon(runtime.wait(tree)).await.unwrap();
        trees.push(tree);
    }
    server.logs(&trees).await.iter().for_each(|log| assert_eq!(messages(log), words));
    assert_eq!(model.requests(), 12);
    assert!(cable.lost_answers.load(SeqCst) > 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn sigterm_ends_a_run_whose_database_is_down_and_it_can_be_resumed() {
    let (gate, server) = (CancellationToken::new(), Server::new());
    let (site, url) = (held(&gate).await, server.url());
    let run = site.start(&["run", "task", "--db", &url]);
    until("the request", async || site.server.talks().len() == 1).await;
    server.crash();
    run.signal(Signal::TERM);
    assert_has(&run.wait().await.stderr, "the store does not answer");

    server.start("");
    server.until("SELECT count(*) FROM nodes WHERE expires_at > now()", "0").await;
    gate.cancel();
    assert_eq!(site.ok(&["resume", "--db", &url]).await, "done");
}
