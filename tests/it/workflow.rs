//! Scripts: from the command line, as a tool and from the library.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rookery::provider::{
    Provider, ProviderInfo, Session, SessionContext, StartError, StartRequest,
};
use rookery::testing::{Say, ScriptedModel, Talk};
use rookery::workflow::{Workflow, WorkflowResult};
use rookery::{Outcome, Pause, StopReason, TreeRequest, async_trait};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::support::{Site, assert_has, library, never, of, soon, until};

/// The start of each first request, in order.
fn tasks(talks: Vec<Talk>) -> Vec<String> {
    let firsts = talks.iter().filter(|talk| talk.step() == 0);
    let mut tasks: Vec<_> = firsts.map(|talk| talk.task().to_owned()).collect();
    tasks.sort();
    tasks
}

async fn echo(talk: Talk) -> Say {
    match talk.task() {
        "BAD" => Say::status(400, "no good"),
        "STUCK" => never().await,
        task => Say::text(task.to_lowercase()),
    }
}

fn call(script: &str, mut more: Value) -> Say {
    more["script"] = script.into();
    more["meta"] = json!({ "name": "job", "description": "A job." });
    Say::call("workflow", more)
}

#[tokio::test]
async fn a_crash_and_then_a_failure_cost_only_the_calls_that_did_not_finish() {
    let (mended, twins) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let is_mended = mended.clone();
    let site = Site::new(move |talk: Talk| {
        let (mended, twins) = (is_mended.load(SeqCst), twins.clone());
        async move {
            match (talk.task(), talk.step()) {
                ("ONE twin", _) => Say::text(format!("twin{}", twins.fetch_add(1, SeqCst))),
                ("ONE 4", _) if !mended => Say::status(400, "no good"),
                ("ONE 9", 0) => Say::call("read", json!({ "file_path": "flow.js" })),
                ("ONE 9", _) if !mended => never().await,
                (task, _) => Say::text(&task[4..]),
            }
        }
    })
    .await;
    site.write(
        "flow.js",
        "phase('Both stages')
         const items = Array.from({ length: 20 }, (_, i) => (i < 2 ? 'twin' : i))
         const all = await pipeline(items, (i) => agent('ONE ' + i), (t) => t && agent('TWO ' + t))
         if (all.includes(null)) throw new Error('an item failed')
         return all",
    );
    let running = site.start(&["workflow", "flow.js"]);
    until("all but item 9 to end", async || {
        site.talks("ONE 9").len() == 2 && site.run(&["results"]).await.stdout.lines().count() == 37
    })
    .await;
    running.crash().await;
    mended.store(true, SeqCst);
    let since = |count| site.server.talks().split_off(count);
    let before = site.server.talks().len();

    // The failure is replayed, and item 9 goes on from its stored history.
    let failed = site.run(&["resume"]).await.exits(1);
    assert_has(&failed.stderr, "line 4: Error: an item failed");
    assert!(!failed.stderr.contains("== Both stages"), "{}", failed.stderr);
    let asked: Vec<_> = since(before).iter().map(|t| (t.task().to_owned(), t.step())).collect();
    assert_eq!(asked, [("ONE 9".to_owned(), 1), ("TWO 9".to_owned(), 0)]);

    let retried = site.run(&["resume"]).await.exits(0);
    assert_eq!(tasks(since(before + 2)), ["ONE 4", "TWO 4"]);
    assert_has(&retried.stderr, "== Both stages");
    assert_has(&retried.stderr, "38 reused, 1 retried");
    let mut all: Vec<String> = serde_json::from_str(&retried.stdout).unwrap();
    all[..2].sort();
    let numbers = (2..20).map(|i| i.to_string());
    assert_eq!(
        all,
        ["twin0".into(), "twin1".into()].into_iter().chain(numbers).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn resume_takes_up_an_edit_and_pays_only_for_what_is_new() {
    let site = Site::new(echo).await;
    site.write("flow.js", "return [await agent('A' + args.n), await agent('STUCK')]");
    let running = site.start(&["workflow", "flow.js", "--args", r#"{"n":1}"#]);
    until("the second agent", async || site.talks("STUCK").len() == 1).await;
    running.crash().await;

    site.write("flow.js", "return [await agent('BAD'), await agent('A' + args.n)]");
    assert_eq!(site.ok(&["resume"]).await, r#"[null,"a1"]"#);
    assert_eq!(site.ok(&["resume"]).await, r#"[null,"a1"]"#);
    // The stuck agent goes on until the script ends without asking for it.
    let asked =
        || tasks(site.server.talks().into_iter().filter(|talk| talk.task() != "STUCK").collect());
    assert_eq!(asked(), ["A1", "BAD"]);
    site.ok(&["resume", "--redo", "failed"]).await;
    assert_eq!(asked(), ["A1", "BAD", "BAD"]);
}

#[tokio::test]
async fn bad_input_is_a_usage_error_that_creates_nothing() {
    let site = Site::new(echo).await;
    site.write("good.js", "return 1");
    site.write("bad.js", "\u{feff}const a = 1\r\nconst = 2\r\n");
    for (args, fault) in [
        (&["bad.js"][..], "bad.js: line 2: SyntaxError"),
        (&["missing.js"], "missing.js: No such file"),
        (&["good.js", "--args", "{n:1}"], "neither JSON nor"),
        (&["good.js", "--provider", "nobody"], "nobody"),
        (&["good.js", "--max-total-agents", "1001"], "limits.max_agents"),
    ] {
        assert_has(&site.run(&[&["workflow"], args].concat()).await.exits(2).stderr, fault);
    }
    assert!(!site.ok(&["ls"]).await.contains("ag_"));
}

#[tokio::test]
async fn the_examples_run() {
    let site = Site::new(async |talk: Talk| {
        let finding = |line| json!({ "file": "a.rs", "line": line, "claim": "a leak" });
        let value = match talk.task().split(' ').next().unwrap() {
            "Audit" => json!({ "findings": [finding(1), finding(2)] }),
            "A" => json!({ "reason": "seen", "real": talk.task().contains("a.rs:2") }),
            "Split" => json!({ "parts": ["how", "why"] }),
            word => return Say::text(word),
        };
        Say::call("structured_output", value)
    })
    .await;
    let example = |name| format!("{}/examples/workflows/{name}.js", env!("CARGO_MANIFEST_DIR"));
    assert_eq!(
        site.ok(&["workflow", &example("audit")]).await,
        r#"{"confirmed":[{"file":"a.rs","line":2,"claim":"a leak","reason":"seen","real":true}],"refuted":1}"#
    );
    assert_eq!(site.talks("refute")[0].tools(), ["read", "glob", "grep", "structured_output"]);
    let research = ["workflow", &example("research"), "--args", r#"{"question":"Owls?"}"#];
    assert_eq!(site.ok(&research).await, r#"{"answer":"Answer","gaps":[]}"#);
}

#[tokio::test]
async fn a_model_that_fixes_its_script_does_not_pay_twice_and_can_still_look_again() {
    let model = ScriptedModel::new(async |talk: Talk| match (talk.task(), talk.step()) {
        ("ROOT", 0) => call("const a = await agent('A')\nreturn a.no.such", json!({})),
        ("ROOT", 1) => call("await agent('B'); throw 'again'", json!({})),
        ("ROOT", 2 | 3) => call("return [await agent('A'), await agent('B')]", json!({})),
        ("ROOT", 4) => call("return agent('A')", json!({ "reuse": true })),
        _ => echo(talk).await,
    });
    let runtime = library(&model, &[]).workflow_tools().build().await.unwrap();
    soon(runtime.run("ROOT")).await.unwrap();
    let last = of(model.talks(), "ROOT").pop().unwrap();
    let results = last.results();
    assert_has(results[0], "line 2: TypeError");
    let both = r#"{"value":["a","b"],"stopReason":"completed","agentsSpawned":2"#;
    assert_has(results[2], &format!(r#"{both},"reused":2}}"#));
    assert_has(results[3], &format!("{both}}}"));
    assert_has(results[4], r#""reused":1"#);
    assert_eq!(tasks(model.talks()), ["A", "A", "B", "B", "ROOT"]);
}

#[tokio::test]
async fn a_background_run_is_a_job_that_ends_in_a_notice() {
    let model = ScriptedModel::new(async |talk: Talk| match (talk.task(), talk.step()) {
        ("ROOT", 0) => call("return agent('FIND')", json!({ "run_in_background": true })),
        ("ROOT", _) => Say::text(talk.heard()),
        _ => echo(talk).await,
    });
    let runtime = library(&model, &[]).workflow_tools().build().await.unwrap();
    let heard = soon(runtime.run("ROOT")).await.unwrap().outcome.unwrap().text;
    assert_has(&heard, "Started job jb_");
    assert_has(&heard, r#"{"value":"find","stopReason":"completed","agentsSpawned":1}"#);
}

#[tokio::test]
async fn no_more_agents_exist_at_once_than_the_width() {
    let three = Arc::new(Barrier::new(3));
    let model = ScriptedModel::new(move |talk: Talk| {
        let three = three.clone();
        async move {
            three.wait().await;
            echo(talk).await
        }
    });
    let runtime = library(&model, &["limits.max_running=3"]).build().await.unwrap();
    let script = Workflow::script("return pipeline([...'ABCDEFGHI'], (p) => agent(p))").unwrap();
    let tree = runtime.start_workflow(script, TreeRequest::default()).await.unwrap();
    let result = WorkflowResult::from(soon(runtime.wait(tree)).await.unwrap().outcome.unwrap());
    assert_eq!(result.value, json!(["a", "b", "c", "d", "e", "f", "g", "h", "i"]));
    let log = runtime.log(rookery::log::LogQuery::agent(tree.root())).await.unwrap();
    let alive = log.iter().scan(0, |alive, logged| {
        *alive += i32::from(matches!(logged.entry, rookery::log::Entry::Called { .. }));
        *alive -= i32::from(matches!(logged.entry, rookery::log::Entry::Settled { .. }));
        Some(*alive)
    });
    assert_eq!(alive.max(), Some(3));
}

#[tokio::test]
async fn a_failed_child_is_data_but_a_refused_one_and_a_passed_cap_fail_the_run() {
    let model = ScriptedModel::new(echo);
    let runtime = library(&model, &[]).build().await.unwrap();
    let run = async |script| {
        soon(runtime.run_workflow(Workflow::script(script).unwrap().max_total_agents(2)))
            .await
            .unwrap()
    };
    let record = run("return agent({ description: 'd', prompt: 'BAD' })").await;
    assert_eq!(
        (&record.value["result"], &record.value["stopReason"]),
        (&json!(null), &json!("error"))
    );
    assert_eq!((record.stop_reason, record.failed), (StopReason::Completed, 1));
    assert_has(&record.warnings[0], "no good");

    let refused = run("await parallel([() => agent('A', { agentType: 'nobody' })])").await;
    assert_has(&refused.error.unwrap(), "no agent definition named `nobody`");
    let capped = run("for (;;) await parallel([() => agent('A')])").await;
    assert_eq!((capped.stop_reason, capped.agents_spawned), (StopReason::Error, 2));
    assert_has(&capped.error.unwrap(), "maxTotalAgents");
}

#[tokio::test]
async fn children_end_with_their_run_whether_it_returns_or_is_stopped() {
    let model = ScriptedModel::new(echo);
    let runtime = library(&model, &[]).build().await.unwrap();
    let race = Workflow::script("return Promise.race([agent('STUCK'), agent('A')])").unwrap();
    assert_eq!(soon(runtime.run_workflow(race)).await.unwrap().value, "a");

    let before = model.talks().len();
    let stuck = Workflow::script("try { await agent('STUCK') } catch {} return 1").unwrap();
    let tree = runtime.start_workflow(stuck, TreeRequest::default()).await.unwrap();
    until("the child's request", async || model.talks().len() > before).await;
    runtime.stop(tree.root()).await.unwrap();
    let result = WorkflowResult::from(soon(runtime.wait(tree)).await.unwrap().outcome.unwrap());
    assert_eq!(json!(result)["stopReason"], "cancelled");
    assert_eq!((result.stop_reason, result.value), (StopReason::Aborted, Value::Null));
    soon(model.talks()[before].gone()).await;
}

struct Shout;

#[async_trait]
impl Provider for Shout {
    fn info(&self) -> ProviderInfo {
        ProviderInfo { name: "shout".into(), ..ProviderInfo::default() }
    }

    async fn open(&self, _: &StartRequest) -> Result<Box<dyn Session>, StartError> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl Session for Shout {
    async fn turn(&mut self, prompt: &str, _: SessionContext<'_>) -> Result<Outcome, Pause> {
        Ok(Outcome::completed(prompt.to_uppercase()))
    }
}

#[tokio::test]
async fn another_provider_runs_every_child_with_no_model_set() {
    let runtime = rookery::Runtime::builder(rookery::Settings::default()).build().await.unwrap();
    let _guard = runtime.register_provider(Shout).unwrap();
    let run = async |workflow: Workflow| {
        soon(runtime.run_workflow(workflow.subagent_provider("shout"))).await.unwrap()
    };
    assert_eq!(run(Workflow::script("return agent('hi')").unwrap()).await.value, "HI");
    let map = rookery::workflow::Map::from_text("a\nb", "txt", "{item}").unwrap();
    assert_eq!(run(map.into()).await.value, json!({ "rows": 2, "completed": 2 }));
    let ralph =
        Workflow::from(rookery::workflow::Ralph::new("go").unwrap()).subagent_provider("shout");
    let refusal = runtime.run_workflow(ralph).await.unwrap_err();
    assert_eq!(refusal.kind, rookery::ErrorKind::UnsupportedCapability);
    assert_eq!(runtime.trees(&<_>::default()).await.unwrap().len(), 2);
}

#[tokio::test]
async fn claude_codes_models_agent_types_and_effort_need_no_setup() {
    let site = Site::new(echo).await;
    site.write(".claude/agents/Plan.md", "---\ndescription: d\n---\nOUR PLANNER");
    site.write(
        "flow.js",
        "await agent('A', { model: 'haiku', agentType: 'general-purpose', effort: 'low' })
         await agent('B', { model: 'inherit', agentType: 'Explore' })
         await agent('C', { model: 'opus', agentType: 'Plan' })",
    );
    site.ok(&["workflow", "flow.js", "--set", r#"models."anthropic/big"={alias="opus"}"#]).await;
    let talks = site.server.talks();
    let seen = talks.iter().map(|talk| {
        (talk.model(), talk.tools().contains(&"write"), talk.system().contains("OUR PLANNER"))
    });
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [("scripted", true, false), ("scripted", false, false), ("big", true, true)]
    );
}

#[tokio::test]
async fn a_loop_of_slow_built_in_calls_meets_the_time_limit_too() {
    let site = Site::new(echo).await;
    site.write(
        "flow.js",
        "const text = 'a'.repeat(5e7), part = 'a'.repeat(5e4) + 'b'\nfor (;;) text.indexOf(part)",
    );
    assert_has(&site.run(&["workflow", "flow.js"]).await.exits(1).stderr, "computed for 5 s");
}

#[tokio::test]
async fn a_host_runs_a_workflow_under_an_agent_and_with_its_authority() {
    let model = ScriptedModel::new(echo);
    let runtime = library(&model, &[]).build().await.unwrap();
    let tools = Some(rookery::ToolFilter::only(["job_list"]));
    let root = runtime.start(TreeRequest { tools, ..TreeRequest::default() }).await.unwrap().root();
    let script = Workflow::script("return agent('HI')").unwrap();
    let run = runtime.spawn_workflow(root, script, &<_>::default()).await.unwrap();
    assert_eq!(WorkflowResult::from(soon(run.result()).await.unwrap()).value, "hi");
    assert_eq!(runtime.agent(run.id()).await.unwrap().parent, Some(root));
    assert_eq!(model.talks().iter().map(Talk::tools).collect::<Vec<_>>(), [["job_list"]]);
}
