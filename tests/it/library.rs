//! The rules that only a host program meets: custom tools, hooks and services.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use rookery::log::{Entry, Event, LogQuery};
use rookery::testing::{Say, ScriptedModel};
use rookery::tool::{CallContext, Effect, Tool, ToolOutput, ToolSpec};
use rookery::workflow::Workflow;
use rookery::{
    AgentQuery, AgentScope, CancellationToken, ChildRequest, ErrorKind, Hook, Outcome, Outgoing,
    Pause, PauseCause, Step, StepDecision, TreeRequest, TreeStatus, async_trait,
};
use serde_json::{Value, json};

use crate::support::{
    asked, assert_has, child, gated, ids, last_heard, library, never, of, scratch, soon, until,
};

/// A tool that records its call keys, and then does as its argument says.
#[derive(Clone)]
struct Probe(&'static str, Effect, Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Tool for Probe {
    type Args = Value;

    fn spec(&self) -> ToolSpec {
        ToolSpec::with_schema(self.0, "A probe.", json!({ "type": "object" })).effect(self.1)
    }

    async fn call(&self, args: Value, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let is_first = !self.2.lock().contains(&cx.key());
        self.2.lock().push(cx.key());
        match args["then"].as_str() {
            Some("panic") => panic!("the probe broke"),
            Some("hang") if is_first => std::future::pending().await,
            Some("flood") => Ok("flood ".repeat(100_000).into()),
            _ => Ok("probed".into()),
        }
    }
}

#[tokio::test]
async fn a_panicking_tool_fails_its_call_and_a_long_result_is_saved_whole() {
    let model = ScriptedModel::new(async |talk| match talk.step() {
        0 => Say::calls(["panic", "flood", "work"].map(|then| ("probe", json!({ "then": then })))),
        _ => Say::text("done"),
    });
    let folder = scratch();
    let builder = library(&model, &[]).store(folder.path().join("db"));
    let runtime =
        builder.tool(Probe("probe", Effect::ReadOnly, Arc::default())).build().await.unwrap();
    let tree = soon(runtime.run("ROOT")).await.unwrap().tree.id;
    let talk = &model.talks()[1];
    let [panicked, flood, worked] = talk.results()[..] else { panic!() };
    assert_eq!((panicked, worked), ("The tool panicked: the probe broke", "probed"));
    let saved = flood.split("all of it is in ").nth(1).unwrap().split(' ').next().unwrap();
    assert_eq!((flood.len() < 51_000, std::fs::metadata(saved).unwrap().len()), (true, 600_000));
    soon(runtime.wait(tree)).await.unwrap();
    runtime.remove(tree).await.unwrap();
    assert!(!std::fs::exists(saved).unwrap());
}

#[tokio::test]
async fn after_a_restart_a_cut_off_call_runs_again_only_if_its_effect_allows() {
    for (effect, runs, told) in [
        (Effect::ReadOnly, 2, "probed"),
        (Effect::Idempotent, 2, "probed"),
        (Effect::Effectful, 1, "unknown"),
    ] {
        let model = ScriptedModel::new(async |talk| match talk.step() {
            0 => Say::call("probe", json!({ "then": "hang" })),
            _ => Say::text(talk.fresh()),
        });
        let (folder, probe) = (scratch(), Probe("probe", effect, Arc::default()));
        let start = || {
            library(&model, &[])
                .store(folder.path().join("db"))
                .service("test")
                .tool(probe.clone())
                .build()
        };
        let first = start().await.unwrap();
        let tree = first.start("ROOT").await.unwrap();
        until("the call", async || !probe.2.lock().is_empty()).await;
        first.shutdown(Duration::ZERO).await;

        let second = start().await.unwrap();
        assert_eq!(second.recover(usize::MAX).await.unwrap(), [tree]);
        assert_has(&soon(second.wait(tree)).await.unwrap().outcome.unwrap().text, told);
        assert_eq!(*probe.2.lock(), vec![format!("{tree}-1.0"); runs]);
        assert_eq!(model.requests(), 2);
    }
}

/// Panics, reminds or refuses, as the agent's label says.
struct Meddler(AtomicU32);

#[async_trait]
impl Hook for Meddler {
    async fn before_step(&self, step: Step<'_>) -> StepDecision {
        match step.label {
            "ALWAYS" => panic!("the hook broke"),
            "TWICE" if self.0.fetch_add(1, SeqCst) < 2 => panic!("the hook slipped"),
            "REMIND" => StepDecision::Remind("mind the time".into()),
            "REFUSE" => StepDecision::Refuse("not today".into()),
            _ => StepDecision::Proceed,
        }
    }
}

#[tokio::test]
async fn a_panicking_activation_restarts_three_times_and_its_siblings_never_notice() {
    let model = ScriptedModel::new(async |talk| match (talk.task(), talk.step()) {
        ("ROOT", 0) => Say::calls(
            ["ALWAYS", "TWICE", "REMIND", "REFUSE"]
                .map(|prompt| ("subagent", json!({ "prompt": prompt }))),
        ),
        (task, _) => Say::text(format!("{task} answered")),
    });
    let runtime =
        library(&model, &[]).hook(Meddler(AtomicU32::new(0))).threads(3).build().await.unwrap();
    soon(runtime.run("ROOT")).await.unwrap();
    let heard = last_heard(&model, "ROOT");
    ["3 restarts: the hook broke", "TWICE answered", "mind the time", "refusal: not today"]
        .into_iter()
        .for_each(|part| assert_has(&heard, part));
}

#[tokio::test]
async fn a_listener_that_panics_or_never_reads_disturbs_no_one() {
    let model = ScriptedModel::new(async |talk| match (talk.task(), talk.step()) {
        ("ROOT", 0) => Say::calls([child("CHILD")]),
        _ => Say::text("word ".repeat(3000)).chunks(3000),
    });
    let runtime = library(&model, &[]).build().await.unwrap();
    let (mut deaf, mut doomed) = (runtime.subscribe(), runtime.subscribe());
    let panicked =
        tokio::spawn(async move { doomed.next().await.map(|_| panic!("the listener broke")) });
    assert_eq!(soon(runtime.run("ROOT")).await.unwrap().tree.status, TreeStatus::Completed);
    assert!(panicked.await.is_err());
    assert!(deaf.next().await.unwrap().is_err(), "it is told that it missed events");
    assert!(matches!(deaf.next().await.unwrap(), Ok(Event::Delta { .. } | Event::Logged(_))));
}

#[tokio::test]
async fn a_child_has_its_own_persona_model_and_schema() {
    let model = ScriptedModel::new(async |talk| match talk.step() {
        0 => Say::text("It is three."),
        1 => Say::call("structured_output", json!({ "value": ["three"] })),
        _ => {
            Say::call("structured_output", json!({ "value": [3] })).and_call("job_list", json!({}))
        }
    });
    let runtime = library(&model, &[]).build().await.unwrap();
    let schema = json!({ "type": "array", "items": { "$ref": "#/$defs/n" }, "$defs": { "n": { "type": "integer" } } });
    let request = ChildRequest {
        persona: Some("You are an owl.".into()),
        model: Some("scripted/wise".into()),
        output_schema: Some(schema),
        ..ChildRequest::new("Count.")
    };
    let root = runtime.root("host").await.unwrap().root();
    let run = runtime.spawn(root, request, &CancellationToken::new()).await.unwrap();
    assert_eq!(soon(run.result()).await.unwrap().value, Some(json!([3])));
    let talks = model.talks();
    assert_eq!((talks.len(), talks[0].model()), (3, "wise"));
    assert!(talks[0].system().starts_with("You are an owl."));
    assert_has(&talks[2].fresh(), "at `/0`");
}

#[tokio::test]
async fn a_value_that_never_fits_fails_with_the_count_and_a_remote_ref_is_refused() {
    let model = ScriptedModel::new(async |_| Say::call("structured_output", json!({})));
    let runtime = library(&model, &[]).build().await.unwrap();
    let with = |schema| TreeRequest { output_schema: Some(schema), ..TreeRequest::from("ROOT") };
    let outcome = soon(runtime.run(with(json!({ "type": "object", "required": ["n"] }))))
        .await
        .unwrap()
        .outcome;
    assert_eq!(outcome, Some(Outcome::failed("no answer fitted the output schema in 4 attempts")));
    let error =
        runtime.run(with(json!({ "$ref": "file:///no/such/schema.json" }))).await.unwrap_err();
    assert_eq!((error.kind, model.requests()), (ErrorKind::InvalidInput, 4));
}

#[tokio::test]
async fn a_keyed_send_is_read_once_however_often_it_is_repeated_and_across_a_restart() {
    let (model, [restarted, _]) = gated(async |talk, [restarted, _]| {
        restarted.opened().await;
        Say::text(talk.heard())
    });
    let folder = scratch();
    let start = || library(&model, &[]).store(folder.path().join("db")).build();
    let message = || Outgoing { key: Some("k".into()), ..Outgoing::from("hello") };
    let first = start().await.unwrap();
    let roots = futures::future::try_join_all((0..8).map(|_| first.root("user-7"))).await.unwrap();
    let sends =
        futures::future::try_join_all(roots.iter().map(|tree| first.send(tree.root(), message())));
    let sends = sends.await.unwrap();
    asked(&model, "hello", 1).await;
    first.shutdown(Duration::ZERO).await;
    restarted.open();

    let second = start().await.unwrap();
    let again = second.send(second.root("user-7").await.unwrap().root(), message()).await.unwrap();
    assert_eq!(sends, [again; 8]);
    assert_eq!(soon(second.answer(again)).await.unwrap().text, "hello");
    assert_eq!(model.requests(), 2);
}

#[tokio::test]
async fn shutdown_lets_a_request_in_flight_commit_and_recover_leaves_paused_trees() {
    let (model, [draining, _]) =
        gated(async |talk, [draining, _]| match (talk.task(), talk.step()) {
            ("PAUSED", _) => never().await,
            (_, 0) => {
                draining.opened().await;
                Say::call("job_list", json!({}))
            }
            _ => Say::text("done"),
        });
    let folder = scratch();
    let start = || library(&model, &[]).store(folder.path().join("db")).service("test").build();
    let first = start().await.unwrap();
    let (paused, busy) = (first.start("PAUSED").await.unwrap(), first.start("BUSY").await.unwrap());
    asked(&model, "BUSY", 1).await;
    first.pause(paused, async {}).await.unwrap();
    tokio::join!(first.shutdown(Duration::from_secs(100)), async { draining.open() });

    let second = start().await.unwrap();
    second.recover(usize::MAX).await.unwrap();
    assert_eq!(soon(second.wait(busy)).await.unwrap().tree.status, TreeStatus::Completed);
    assert_eq!(of(model.talks(), "BUSY").len(), 2);
    assert_eq!(second.tree(paused).await.unwrap().pause.unwrap().cause, PauseCause::Operator);
}

#[tokio::test]
async fn two_grandchildren_wait_for_approval_and_each_answer_reaches_its_own_call() {
    let model = ScriptedModel::new(async |talk| match (talk.task(), talk.step()) {
        ("ROOT", 0) => Say::calls([child("MIDDLE")]),
        ("MIDDLE", 0) => Say::calls(["LEAF yes", "LEAF no"].map(child)),
        (task, 0) => Say::call("deploy", json!({ "for": task })),
        _ => Say::text("done"),
    });
    let (folder, probe) = (scratch(), Probe("deploy", Effect::Effectful, Arc::default()));
    let start = || {
        library(&model, &["tools.approve=deploy"])
            .store(folder.path().join("db"))
            .tool(probe.clone())
            .build()
    };
    let first = start().await.unwrap();
    let tree = soon(first.run("ROOT")).await.unwrap().tree;
    assert_eq!(
        tree.pause,
        Some(Pause::new(PauseCause::Approval, "2 tool call(s) wait for approval"))
    );
    first.shutdown(Duration::ZERO).await;

    let second = start().await.unwrap();
    let agents = second.agents(AgentQuery::new(tree.id.root(), AgentScope::Working)).await.unwrap();
    let asking: Vec<_> =
        agents.into_iter().filter_map(|agent| Some((agent.id, agent.approval?))).collect();
    let [(yes, allowed), (no, refused)] = &asking[..] else { panic!("{asking:?}") };
    assert_eq!(allowed.arguments, r#"{"for":"LEAF yes"}"#);
    second.deny(*no, refused.call, "too risky").await.unwrap();
    second.approve(*yes, allowed.call).await.unwrap();
    assert_eq!(second.approve(*no, refused.call).await.unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(soon(second.wait(tree.id)).await.unwrap().tree.status, TreeStatus::Completed);
    assert_eq!(*probe.2.lock(), [format!("{yes}-1.0")]);
    assert_has(&last_heard(&model, "LEAF no"), "too risky");
}

#[tokio::test]
async fn a_budget_is_overshot_by_the_requests_in_flight_at_most_and_cost_rolls_up() {
    let model = ScriptedModel::new(async |talk| match talk.step() {
        0 => Say::calls(vec![child("BREED"); 5]).usage(9000, 1000).cached(4000),
        _ => Say::text("Waiting.").usage(9000, 1000).cached(4000),
    });
    let prices = "endpoints.scripted.prices={ input = 10, output = 50, cache_read = 1 }";
    let runtime = library(&model, &[prices, "limits.max_cost_usd=1", "limits.max_running=4"])
        .build()
        .await
        .unwrap();
    let tree = soon(runtime.run("ROOT")).await.unwrap().tree;
    assert_has(&tree.pause.unwrap().message, "limits.max_cost_usd");
    let requests = model.requests();
    assert!((10..14).contains(&requests), "{requests}");
    assert!((tree.usage.cost_usd - 0.104 * requests as f64).abs() < 1e-9, "{:?}", tree.usage);
    assert_eq!(runtime.agent(tree.id.root()).await.unwrap().total.tokens(), 10_000 * requests);
}

#[tokio::test]
async fn following_a_log_misses_nothing() {
    let model = ScriptedModel::new(async |talk| match (talk.task(), talk.step()) {
        ("ROOT", 0) => Say::calls(vec![child("CHILD"); 30]),
        _ => Say::text("done"),
    });
    let runtime = library(&model, &[]).build().await.unwrap();
    let tree = runtime.start("ROOT").await.unwrap();
    let goes_on =
        |entry: &Entry| !matches!(entry, Entry::Status { status: TreeStatus::Completed, .. });
    let live = runtime
        .follow(LogQuery::tree(tree).limit(7))
        .try_take_while(|logged| std::future::ready(Ok(goes_on(&logged.entry))));
    let live: Vec<_> = soon(live.try_collect()).await.unwrap();
    let all: Vec<_> = runtime.entries(LogQuery::tree(tree)).try_collect().await.unwrap();
    assert_eq!(live, all[..all.len() - 1]);
}

#[tokio::test]
async fn a_workflow_or_a_dev_server_does_not_hold_off_the_pause_for_approval() {
    let model = ScriptedModel::new(async |talk| match talk.step() {
        0 => Say::call("bash", json!({ "command": "sleep 600", "run_in_background": true }))
            .and_call("deploy", json!({})),
        _ => Say::text("deployed"),
    });
    let (folder, probe) = (scratch(), Probe("deploy", Effect::Effectful, Arc::default()));
    let builder = library(&model, &["tools.approve=deploy", "jobs.linger_s=0.1"]).workspace_tools();
    let runtime = builder.workspace(folder.path()).tool(probe).build().await.unwrap();
    let script = Workflow::script("return await agent('ROW')").unwrap();
    let tree = runtime.start_workflow(script, TreeRequest::default()).await.unwrap();
    assert_eq!(
        soon(runtime.wait(tree)).await.unwrap().tree.pause.unwrap().cause,
        PauseCause::Approval
    );
    let row =
        runtime.agents(AgentQuery::new(tree.root(), AgentScope::Children)).await.unwrap().remove(0);
    runtime.approve(row.id, row.approval.unwrap().call).await.unwrap();
    assert_eq!(
        soon(runtime.wait(tree)).await.unwrap().outcome.unwrap().value.unwrap()["value"],
        json!("deployed")
    );
}

#[tokio::test]
async fn a_value_stands_when_later_news_gets_only_a_remark() {
    let (model, [answered, _]) =
        gated(async |talk, [answered, _]| match (talk.task(), talk.step()) {
            ("ROOT", 0) => {
                Say::calls([child("CHILD")]).and_call("structured_output", json!({ "n": 1 }))
            }
            _ => {
                answered.opened().await;
                Say::text("Noted.")
            }
        });
    let runtime = library(&model, &[]).build().await.unwrap();
    let request = TreeRequest {
        output_schema: Some(json!({ "type": "object" })),
        ..TreeRequest::from("ROOT")
    };
    let tree = runtime.start(request).await.unwrap();
    until("the value", async || runtime.outcome(tree.root()).await.unwrap().is_some()).await;
    answered.open();
    assert_eq!(
        soon(runtime.wait(tree)).await.unwrap().outcome.unwrap().value,
        Some(json!({ "n": 1 }))
    );
    assert_eq!(model.requests(), 3);
}

#[tokio::test]
async fn a_cooldown_is_not_part_of_a_childs_timeout() {
    let refused = Arc::new(AtomicU32::new(0));
    let model = ScriptedModel::new(move |_| {
        std::future::ready(match refused.fetch_add(1, SeqCst) {
            0 => Say::status(429, "Too many requests").retry_after(Duration::from_secs(4)),
            _ => Say::text("in time"),
        })
    });
    let runtime = library(&model, &[]).build().await.unwrap();
    let (root, request) = (runtime.root("host").await.unwrap().root(), ChildRequest::new("Go."));
    let run = runtime
        .spawn(root, ChildRequest { timeout_s: Some(3), ..request }, &CancellationToken::new())
        .await;
    assert_eq!(soon(run.unwrap().result()).await.unwrap(), Outcome::completed("in time"));
}

#[tokio::test]
async fn an_edit_after_a_crash_lets_a_half_done_child_finish_and_reuses_it() {
    let (model, [restarted, _]) = gated(async |talk, [restarted, _]| match talk.step() {
        0 => Say::call("job_list", json!({})),
        _ => {
            restarted.opened().await;
            Say::text("once")
        }
    });
    let folder = scratch();
    let (script, start) = (folder.path().join("run.js"), || {
        library(&model, &[]).store(folder.path().join("db")).build()
    });
    std::fs::write(&script, "return await agent('ROW')").unwrap();
    let first = start().await.unwrap();
    let tree = first
        .start_workflow(Workflow::file(&script).unwrap(), TreeRequest::default())
        .await
        .unwrap();
    asked(&model, "ROW", 2).await;
    first.shutdown(Duration::ZERO).await;
    restarted.open();

    std::fs::write(&script, "return 'only ' + await agent('ROW')").unwrap();
    let second = start().await.unwrap();
    second.resume_workflow(tree, Default::default()).await.unwrap();
    assert_eq!(
        soon(second.wait(tree)).await.unwrap().outcome.unwrap().value.unwrap()["value"],
        json!("only once")
    );
    assert_eq!(model.talks().iter().map(|talk| talk.step()).collect::<Vec<_>>(), [0, 1, 1]);
}

#[tokio::test]
async fn parents_that_wait_again_after_a_restart_leave_their_places_to_their_children() {
    let (model, [restarted, _]) =
        gated(async |talk, [restarted, _]| match (talk.task(), talk.step()) {
            ("ROOT", 0) => Say::calls(["PARENT", "PARENT"].map(child)),
            ("PARENT", 0) => Say::calls([child("LEAF")]),
            ("PARENT", 1) => Say::call(
                "job_output",
                json!({ "job_id": ids(&talk.fresh())[0], "wait": true, "timeout_ms": 600_000 }),
            ),
            ("LEAF", _) if !restarted.is_open() => Say::call("probe", json!({ "then": "hang" })),
            _ => Say::text("done"),
        });
    let (folder, probe) = (scratch(), Probe("probe", Effect::ReadOnly, Arc::default()));
    let start = || {
        library(&model, &["limits.max_running=1"])
            .store(folder.path().join("db"))
            .tool(probe.clone())
            .build()
    };
    let first = start().await.unwrap();
    let tree = first.start("ROOT").await.unwrap();
    until("both waits", async || {
        let agents =
            first.agents(AgentQuery::new(tree.root(), AgentScope::Children)).await.unwrap();
        agents.iter().filter(|agent| agent.activity.as_deref() == Some("job_output")).count() == 2
    })
    .await;
    first.shutdown(Duration::ZERO).await;
    restarted.open();
    let second = start().await.unwrap();
    second.resume(tree).await.unwrap();
    assert_eq!(soon(second.wait(tree)).await.unwrap().tree.status, TreeStatus::Completed);
}
