//! Crashes at every commit, and real SIGKILLs: nothing lost, nothing doubled, nothing asked twice.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use rookery::log::Entry;
use rookery::testing::{Say, ScriptedModel, Talk};
use rookery::{ErrorKind, TreeStatus};
use rusqlite::Connection;
use serde_json::json;

use crate::support::{Site, assert_has, child, ids, library, of, scratch, soon, until};

/// Background and foreground children, a workflow, a follow-up, reports and commands.
async fn mixed(talk: Talk) -> Say {
    let script =
        "return (await parallel(['ROW a', 'ROW b'].map((row) => () => agent(row)))).join('')";
    match (talk.task(), talk.step()) {
        ("ROOT", 0) => Say::calls(["CHILD a", "CHILD b"].map(child))
            .and_call("subagent", json!({ "prompt": "FRONT", "run_in_background": false }))
            .and_call(
                "workflow",
                json!({ "script": script, "meta": { "name": "rows", "description": "Rows." } }),
            ),
        ("ROOT", 1) => Say::call(
            "send_message",
            json!({ "agent_id": ids(talk.results()[0])[0], "message": "more" }),
        ),
        ("ROOT", _) => Say::text("Waiting."),
        (task, 0) => Say::call("bash", json!({ "command": format!("echo '{task}' >> ran") })),
        (task, 1) if task.starts_with("CHILD") => {
            Say::call("report", json!({ "output": format!("<news {task}>") }))
        }
        _ if talk.fresh() == "more" => Say::text("<more>"),
        (task, _) => Say::text(format!("<{task}>")),
    }
}

/// Which replies the store held at each crash, and how many requests had come by then.
#[derive(Default)]
struct Audit(Vec<(usize, HashSet<(String, usize)>)>);

impl Audit {
    fn crashed(&mut self, db: &Path, requests: u64) {
        let db = Connection::open(db).unwrap();
        assert_eq!(
            db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(),
            "ok"
        );
        let (mut tasks, mut replies) = (HashMap::new(), HashSet::new());
        let mut log = db.prepare("SELECT agent, body FROM log ORDER BY seq").unwrap();
        for row in
            log.query_map([], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, String>(1)?))).unwrap()
        {
            let (agent, body) = row.unwrap();
            match serde_json::from_str(&body).unwrap() {
                Entry::TurnStarted { mail } => {
                    tasks.entry(agent).or_insert(mail[0].text.clone());
                }
                Entry::Reply { step, .. } => {
                    assert!(replies.insert((tasks[&agent].clone(), step as usize - 1)))
                }
                _ => {}
            }
        }
        self.0.push((requests as usize, replies));
    }

    fn verify(&self, talks: Vec<Talk>, work: &Path) {
        for (before, committed) in &self.0 {
            let is_repeat =
                |talk: &&Talk| committed.contains(&(talk.task().to_owned(), talk.step()));
            assert_eq!(
                talks[*before..].iter().find(is_repeat).map(Talk::heard),
                None,
                "a committed reply was asked for again"
            );
        }
        let heard = of(talks.clone(), "ROOT").last().unwrap().heard();
        for news in [
            "<news CHILD a>",
            "<news CHILD b>",
            "<CHILD a>",
            "<CHILD b>",
            "<more>",
            "<FRONT>",
            "<ROW a><ROW b>",
        ] {
            assert_eq!(heard.matches(news).count(), 1, "{news} in {heard}");
        }
        let ran = std::fs::read_to_string(work.join("ran")).unwrap_or_default();
        for task in ["CHILD a", "CHILD b", "FRONT", "ROW a", "ROW b"] {
            let is_unknown =
                of(talks.clone(), task).last().unwrap().results()[0].contains("unknown");
            let runs = ran.lines().filter(|line| *line == task).count();
            assert!(runs == 1 || (runs == 0 && is_unknown), "{task} ran {runs} times");
        }
    }
}

/// Makes SQLite refuse every commit after the first `commits`, which takes the supervisor and all
/// of its memory down at just that point.
fn set_fuse(db: &Path, commits: u32) {
    let fuse = format!(
        "CREATE TABLE fuse AS SELECT {commits} AS remaining;
         CREATE TRIGGER blow BEFORE UPDATE OF tally ON trees BEGIN
             SELECT RAISE(ABORT, 'the fuse blew') FROM fuse WHERE remaining = 0;
             UPDATE fuse SET remaining = remaining - 1;
         END"
    );
    Connection::open(db).unwrap().execute_batch(&fuse).unwrap();
}

#[tokio::test]
async fn a_crash_at_any_commit_loses_and_repeats_nothing() {
    for commits in 0.. {
        let (folder, model, mut audit) = (scratch(), ScriptedModel::new(mixed), Audit::default());
        let (db, work) = (folder.path().join("db"), folder.path().join("work"));
        std::fs::create_dir(&work).unwrap();
        let start = || {
            let builder =
                library(&model, &["limits.max_running=1"]).workflow_tools().workspace_tools();
            builder.store(&db).workspace(&work).build()
        };
        let first = start().await.unwrap();
        set_fuse(&db, commits);
        let tree = first.start("ROOT").await.unwrap();
        let finish = soon(first.wait(tree)).await;
        first.shutdown(Duration::ZERO).await;
        match finish {
            Ok(finish) if finish.tree.status == TreeStatus::Completed => {
                assert!(commits > 15, "the scenario has only {commits} commits");
                return audit.verify(model.talks(), &work);
            }
            Ok(finish) => assert_eq!(finish.tree.status, TreeStatus::Running),
            Err(error) => assert_eq!(error.kind, ErrorKind::Store),
        }
        audit.crashed(&db, model.requests());
        Connection::open(&db).unwrap().execute_batch("DROP TRIGGER blow").unwrap();

        let second = start().await.unwrap();
        second.resume(tree).await.unwrap();
        assert_eq!(soon(second.wait(tree)).await.unwrap().tree.status, TreeStatus::Completed);
        audit.verify(model.talks(), &work);
    }
}

/// `ROOKERY_KILLS=1000` makes this a soak.
#[tokio::test(flavor = "multi_thread")]
async fn killed_again_and_again_the_binary_loses_and_repeats_nothing() {
    let wanted = std::env::var("ROOKERY_KILLS").map_or(20, |kills| kills.parse().unwrap());
    let (mut rng, mut kills) = (fastrand::Rng::with_seed(7), 0);
    while kills < wanted {
        let (site, mut audit) = (Site::new(mixed).await, Audit::default());
        let (mut running, mut seen) = (site.start(&["run", "ROOT"]), 0);
        loop {
            // Each life gets as far as a request, and then a random few milliseconds more.
            let is_alive =
                |running: &mut crate::support::Running| running.0.try_wait().unwrap().is_none();
            until("a request", async || {
                site.server.talks().len() > seen || !is_alive(&mut running)
            })
            .await;
            tokio::time::sleep(Duration::from_micros(rng.u64(..8000))).await;
            if !is_alive(&mut running) {
                break;
            }
            running.crash().await;
            (kills, seen) = (kills + 1, site.server.talks().len());
            audit.crashed(&site.db(), seen as u64);
            running = site.start(&["resume"]);
        }
        running.wait().await.exits(0);
        audit.verify(site.server.talks(), &site.work);
    }
}

#[tokio::test]
async fn a_full_disk_pauses_the_run_and_the_store_stays_whole() {
    let site = Site::new(async |talk| match talk.step() {
        ..40 => Say::text("word ".repeat(2000)).and_call("job_list", json!({})),
        _ => Say::text("finished"),
    })
    .await;
    let mut command = site.command(&["run", "ROOT", "--set", "model.context_window=9999999"]);
    // SAFETY: both calls are safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            let limit = rustix::process::Rlimit { current: Some(600_000), maximum: None };
            Ok(rustix::process::setrlimit(rustix::process::Resource::Fsize, limit)?)
        });
    }
    let ran = crate::support::Running::from(&mut command).wait().await.exits(3);
    assert!(
        ran.stderr.contains("free some space") && ran.stderr.contains("next: rookery resume ag_"),
        "{ran:#?}"
    );
    Audit::default().crashed(&site.db(), 0);
    assert_eq!(site.ok(&["resume"]).await, "finished");
    assert!(site.server.talks().len() <= 42);
}

#[tokio::test]
async fn a_cut_off_command_is_not_run_again_and_the_calls_around_it_keep_their_results() {
    let site = Site::new(async |talk| match talk.step() {
        0 => Say::calls(
            ["echo one | tee -a log", "echo two >> log; sleep 600", "echo three >> log"]
                .map(|command| ("bash", json!({ "command": command }))),
        ),
        _ => Say::text("done"),
    })
    .await;
    let running = site.start(&["run", "ROOT"]);
    until("the second command", async || site.read("log").contains("two")).await;
    running.crash().await;
    site.ok(&["resume"]).await;
    assert_eq!(site.read("log"), "one\ntwo\nthree\n");
    let last = site.server.talks().pop().unwrap();
    assert_has(last.results()[0], "one");
    assert_has(last.results()[1], "unknown");
}

#[tokio::test]
async fn a_childs_model_and_narrow_authority_survive_a_restart_with_wider_settings() {
    let site = Site::new(async |talk| match (talk.task(), talk.fresh().as_str()) {
        ("ROOT", "ROOT") => {
            Say::call("subagent", json!({ "prompt": "CHILD", "model": "openai/small" }))
        }
        ("CHILD", "CHILD") if talk.step() == 0 => {
            Say::call("write", json!({ "file_path": "a", "content": "x" }))
        }
        ("CHILD", fresh) if fresh.contains("try again") => {
            Say::call("write", json!({ "file_path": "a", "content": "x" }))
        }
        _ => Say::text("done"),
    })
    .await;
    site.ok(&[
        "run",
        "ROOT",
        "--set",
        "sandbox.mode=read-only",
        "--set",
        r#"models."openai/small".alias=small"#,
    ])
    .await;
    let id = site.json(&["tree"]).await["agents"][1]["id"].as_str().unwrap().to_owned();
    site.ok(&["send", &id, "try again", "--set", "sandbox.mode=full-access"]).await;
    let talks = site.talks("CHILD");
    assert_eq!(talks.iter().map(Talk::model).collect::<Vec<_>>(), ["small"; 4]);
    assert_eq!(site.read("a"), "");
    assert_has(&talks[3].fresh(), "sandbox.mode");
}

#[tokio::test]
async fn a_store_in_each_released_format_opens_and_resumes() {
    let site = Site::new(async |talk| match talk.task() {
        "ROOT" => Say::text(talk.heard()),
        task => Say::text(format!("<{task}>")),
    })
    .await;
    let db = Connection::open(site.db()).unwrap();
    db.execute_batch(include_str!("../stores/format-1.sql")).unwrap();
    db.execute("UPDATE trees SET workspace = ?1", [site.work.to_str()]).unwrap();
    drop(db);
    let answer = site.ok(&["resume"]).await;
    for part in ["<PART a>", "<PART slow b>", "<PART c><PART slow d>"] {
        assert_eq!(answer.matches(part).count(), 1, "{answer}");
    }
    assert_eq!(site.talks("PART").iter().map(Talk::step).collect::<Vec<_>>(), [1, 1]);
}
