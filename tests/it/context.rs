//! Windows, compaction and size caps.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::TryStreamExt;
use rookery::log::{Entry, LogQuery};
use rookery::model::Block;
use rookery::testing::{Say, ScriptedModel, Talk};
use rookery::{StopReason, TreeStatus};
use serde_json::json;

use crate::support::{Site, assert_has, child, gated, ids, last_heard, library, of, scratch, soon};

fn size(talk: &Talk) -> usize {
    serde_json::to_string(&(talk.preamble(), talk.messages())).unwrap().len()
}

fn too_long(talk: &Talk, window: usize) -> Option<Say> {
    let tokens = size(talk) / 4;
    (tokens > window).then(|| {
        Say::status(400, format!("prompt is too long: {tokens} tokens > {window} maximum"))
    })
}

#[tokio::test]
async fn a_long_job_fits_an_8k_window_with_every_tool_and_keeps_its_task() {
    let (folder, reads) = (scratch(), Arc::new(AtomicUsize::new(0)));
    std::fs::write(folder.path().join("big.txt"), "a line of the file\n".repeat(9000)).unwrap();
    let model = ScriptedModel::new(move |talk| {
        let say = match talk.tools().is_empty() {
            true => Say::text("I have been reading."),
            false if reads.fetch_add(1, Ordering::Relaxed) < 30 => {
                Say::text("noted ".repeat(150)).and_call("read", json!({ "file_path": "big.txt" }))
            }
            false => Say::text("finished"),
        };
        std::future::ready(say.usage(size(&talk) as u64 / 4, 250))
    });
    let builder =
        library(&model, &["model.context_window=8192"]).workflow_tools().workspace_tools();
    let runtime = builder.workspace(folder.path()).build().await.unwrap();
    let finish = soon(runtime.run("keep this goal")).await.unwrap();
    assert_eq!(finish.outcome.unwrap().text, "finished");
    let talks = model.talks();
    assert_eq!(talks.iter().map(size).find(|size| *size > 4 * 8192), None);
    assert!(talks.last().unwrap().task().starts_with("keep this goal\n\n<rookery:summary"));

    let log: Vec<_> = runtime.entries(LogQuery::tree(finish.tree.id)).try_collect().await.unwrap();
    assert_eq!(log.iter().filter(|logged| matches!(logged.entry, Entry::CallEnded(_))).count(), 30);
}

#[tokio::test]
async fn an_overflow_corrects_the_window_and_the_runtime_lists_the_live_children() {
    let (model, _) = gated(async |talk, [compacted, _]| match talk.task() {
        _ if too_long(&talk, 9000).is_some() => too_long(&talk, 9000).unwrap(),
        _ if talk.tools().is_empty() => Say::text("A summary that forgets the children."),
        "SLOW" => {
            compacted.opened().await;
            Say::text("done")
        }
        "ROOT" if talk.step() == 0 => Say::calls(["SLOW", "SLOW"].map(child)),
        "ROOT" => Say::text("noted ".repeat(900)).and_call("list_agents", json!({})),
        _ => {
            compacted.open();
            Say::text("Waiting.")
        }
    });
    let runtime = library(&model, &[]).build().await.unwrap();
    assert_eq!(soon(runtime.run("ROOT")).await.unwrap().tree.status, TreeStatus::Completed);
    let first = of(model.talks(), "ROOT\n\n<rookery:summary").remove(0);
    assert_has(first.task(), "still working");
    assert_eq!(ids(first.task()).len(), 2);
    assert_eq!(model.talks().iter().filter_map(|talk| too_long(talk, 9000)).count(), 1);
}

#[tokio::test]
async fn a_task_that_cannot_fit_fails_once_and_is_not_sent_again() {
    let model = ScriptedModel::new(async |talk| too_long(&talk, 2000).unwrap());
    let runtime = library(&model, &[]).build().await.unwrap();
    let outcome = soon(runtime.run("word ".repeat(9000))).await.unwrap().outcome.unwrap();
    assert_eq!((outcome.stop_reason, model.requests()), (StopReason::MaxTokens, 1));
}

#[tokio::test]
async fn large_answers_at_once_are_each_cut_none_dropped_and_all_retrievable() {
    let model = ScriptedModel::new(async |talk| match (talk.task(), talk.step()) {
        ("ROOT", 0) => Say::calls((0..10).map(|i| child(format!("CHILD {i}")))),
        ("ROOT", _) if talk.fresh().contains("job_output") => {
            let id = ids(talk.results()[0])[0];
            Say::call("job_output", json!({ "job_id": id, "offset": 19_990 }))
        }
        ("ROOT", _) => Say::text("Waiting."),
        (task, _) => Say::text(format!("[{task}]{0}middle{0}[/{task}]", "x".repeat(20_000))),
    });
    let runtime = library(&model, &["model.context_window=25000", "reports.delivery=quiet"])
        .build()
        .await
        .unwrap();
    soon(runtime.run("ROOT")).await.unwrap();
    let heard = last_heard(&model, "ROOT");
    assert!((0..10).all(
        |i| heard.contains(&format!("[CHILD {i}]")) && heard.contains(&format!("[/CHILD {i}]"))
    ));
    assert_eq!(heard.matches("middle").count(), 1);
    assert!(of(model.talks(), "ROOT").iter().all(|talk| size(talk) < 100_000));
}

#[tokio::test]
async fn requests_share_their_prefix_and_a_default_child_starts_under_12_kb() {
    for model in ["anthropic/scripted", "openai/scripted", "openai-responses/scripted"] {
        let site = Site::new(async |talk| match (talk.task(), talk.step()) {
            ("ROOT", 0) => Say::calls(["CHILD a", "CHILD b"].map(child)),
            ("ROOT", _) | (_, 2) => Say::text("done"),
            _ => Say::call("job_list", json!({})),
        })
        .await;
        site.write("AGENTS.md", "\u{feff}Mind the owls.\r\n");
        site.ok(&["run", "ROOT", "--model", model]).await;
        let (a, b) = (site.talks("CHILD a"), site.talks("CHILD b"));
        let shared = |x: &Talk, y: &Talk| {
            std::iter::zip(x.bytes(), y.bytes()).take_while(|(x, y)| x == y).count()
        };
        assert!(a[0].bytes().len() < 12_000, "{model}: {}", a[0].bytes().len());
        assert!(a[0].bytes().len() - shared(&a[0], &b[0]) < 150, "{model}");
        assert!(a[1].bytes().len() - shared(&a[1], &a[2]) < 150, "{model}");
        assert!(a[0].system().ends_with("\n\nMind the owls."));
    }
}

#[tokio::test]
async fn commentary_stays_in_the_history_and_out_of_the_answer() {
    let site = Site::new(async |_| {
        let phases = [("commentary", "I will count."), ("final_answer", "12 rooks")];
        Say::blocks(phases.map(|(phase, text)| Block::Text {
            text: text.into(),
            raw: [("phase".into(), phase.into())].into_iter().collect(),
        }))
    })
    .await;
    let answer = site.ok(&["run", "ROOT", "--model", "openai-responses/scripted"]).await;
    assert_eq!(answer, "12 rooks");
    assert_has(&site.ok(&["log"]).await, "I will count.");
}

#[tokio::test]
async fn forks_store_their_own_work_and_not_their_history() {
    let model = ScriptedModel::new(async |talk| match talk.fresh().as_str() {
        "fork now" => Say::calls(vec![("subagent_fork", json!({ "prompt": "FORK" })); 100]),
        _ => Say::text(format!("I know {} bytes", talk.task().len())),
    })
    .unrecorded();
    let folder = scratch();
    let (db, history) = (folder.path().join("db"), "0123456789".repeat(50_000));
    let mut sizes = Vec::new();
    for message in [history.as_str(), "fork now"] {
        let runtime =
            library(&model, &["model.context_window=100000000"]).store(&db).build().await.unwrap();
        let tree = runtime.root("only").await.unwrap();
        soon(runtime.answer(runtime.send(tree.root(), message).await.unwrap())).await.unwrap();
        runtime.shutdown(std::time::Duration::from_secs(60)).await;
        sizes.push(std::fs::metadata(&db).unwrap().len());
    }
    assert_eq!(model.requests(), 103);
    assert!(sizes[1] - sizes[0] < 400_000, "{sizes:?}");
}

#[tokio::test]
async fn results_are_kept_when_the_reply_that_asked_for_them_is_too_long_to_keep() {
    let model = ScriptedModel::new(async |talk| {
        match talk.task() {
        _ if talk.tools().is_empty() => Say::text("I asked twelve children."),
        "ROOT" => Say::calls((0..12).map(|i| {
            ("subagent", json!({ "prompt": format!("{i:02} {}", "detail ".repeat(300)), "run_in_background": false }))
        })),
        task if task.starts_with("ROOT") => Say::text(task.matches("answer-").count().to_string()),
        task => Say::text(format!("answer-{}", &task[..2])),
    }
    });
    let runtime = library(&model, &["model.context_window=8192"]).build().await.unwrap();
    assert_eq!(soon(runtime.run("ROOT")).await.unwrap().outcome.unwrap().text, "12");
}

#[tokio::test]
async fn a_history_is_encoded_again_for_a_server_that_turns_out_to_be_strict() {
    let site = Site::new(async |talk: Talk| {
        let reply = &talk.body()["messages"][2];
        match reply["tool_calls"][0]["id"].as_str() {
            None => Say::call("glob", json!({ "pattern": "*" })).reasoning("hm"),
            Some(id) if id.len() != 9 => Say::status(400, "Tool call id must have a length of 9."),
            _ if !reply["reasoning_content"].is_null() => {
                Say::status(400, "property 'reasoning_content' is unsupported")
            }
            _ => Say::text(talk.fresh()),
        }
    })
    .await;
    assert_eq!(site.ok(&["run", "ROOT", "--model", "openai/strict"]).await, "[no files]");
    assert_eq!(site.server.talks().len(), 4);
    assert_eq!(site.json(&["results"]).await["result"], "[no files]");
}

#[tokio::test]
async fn many_definitions_leave_room_in_a_small_window() {
    let site =
        Site::new(async |talk: Talk| too_long(&talk, 6000).unwrap_or(Say::text("fits"))).await;
    for n in 0..120 {
        site.write(
            &format!(".claude/agents/agent-{n}.md"),
            format!("---\ndescription: {}\n---\n", "word ".repeat(60)),
        );
    }
    assert_eq!(site.ok(&["run", "ROOT", "--set", "model.context_window=8000"]).await, "fits");
}

#[tokio::test]
async fn reasoning_in_a_later_reply_gives_the_earlier_ones_an_empty_field() {
    let site = Site::new(async |talk: Talk| match talk.step() {
        step @ ..2 => Say::call("glob", json!({ "pattern": "*" })).reasoning(["", "hm"][step]),
        _ => Say::text("done"),
    })
    .await;
    site.ok(&["run", "ROOT", "--model", "openai/thinker"]).await;
    let last = site.server.talks().pop().unwrap();
    assert_eq!([2, 4].map(|at| &last.body()["messages"][at]["reasoning_content"]), ["", "hm"]);
}
