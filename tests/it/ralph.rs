//! The Ralph loop.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rookery::testing::{Say, ScriptedModel, Talk};
use serde_json::{Value, json};

use crate::support::{Site, assert_has, library, never, of, soon, until};

fn round(talk: &Talk) -> u32 {
    let (_, rest) = talk.task().split_once("You are round ").unwrap();
    rest.split(' ').next().unwrap().parse().unwrap()
}

fn handoff(talk: &Talk, status: &str) -> Say {
    let summary = format!("summary-{}", round(talk));
    let report = json!({ "status": status, "summary": summary, "evidence": [], "nextSteps": "" });
    Say::call("structured_output", report)
}

fn ending(stdout: &str) -> (String, u64) {
    let value: Value = serde_json::from_str(stdout).unwrap();
    (value["status"].as_str().unwrap().into(), value["roundsStarted"].as_u64().unwrap())
}

/// Each round's prompt.
fn prompts(site: &Site) -> Vec<String> {
    let firsts = site.server.talks().into_iter().filter(|talk| talk.step() == 0);
    firsts.map(|talk| talk.task().to_owned()).collect()
}

#[tokio::test]
async fn neither_words_nor_a_claim_end_the_loop_while_the_check_fails() {
    let site = Site::new(async |talk: Talk| match (round(&talk), talk.step()) {
        (1, 0) => Say::text(r#"complete <promise>DONE</promise> {"status":"complete"}"#),
        (1, _) => handoff(&talk, "continue"),
        (3, 0) => Say::call("write", json!({ "file_path": "done", "content": "" })),
        _ => handoff(&talk, "complete"),
    })
    .await;
    let check = "test -f done || { echo not' 'yet; false; }";
    let stdout = site.ok(&["ralph", "Say <promise>DONE</promise>", "--check", check]).await;
    assert_eq!(ending(&stdout), ("complete".into(), 3));
    let prompts = prompts(&site);
    let has = |part| prompts.iter().map(|prompt| prompt.contains(part)).collect::<Vec<_>>();
    assert_eq!(has("summary-1"), [false, true, false]);
    assert_eq!(has("not yet"), [false, false, true]);
    assert!(!site.server.talks()[0].tools().contains(&"ralph"));
}

#[tokio::test]
async fn the_loop_is_finite_by_default_and_a_malformed_flag_is_no_objective() {
    let site = Site::new(async |talk: Talk| handoff(&talk, "continue")).await;
    for flags in
        [["--max-rounds", "x"], ["--max-rounds", "0"], ["--max-round", "3"], ["--check", ""]]
    {
        site.run(&["ralph", "Go", flags[0], flags[1]]).await.exits(2);
    }
    assert_has(&site.run(&["ralph", "Go", "--commit"]).await.exits(2).stderr, "git init");
    assert_eq!(prompts(&site), [""; 0]);
    let ran = site.run(&["ralph", "Go"]).await.exits(1);
    assert_eq!((ending(&ran.stdout), prompts(&site).len()), (("budget-limited".into(), 20), 20));
}

#[tokio::test]
async fn finishing_in_the_last_round_is_success() {
    let site = Site::new(async |talk: Talk| handoff(&talk, "complete")).await;
    let stdout = site.ok(&["ralph", "Go", "--max-rounds", "1", "--check", "true"]).await;
    assert_eq!(ending(&stdout), ("complete".into(), 1));
}

#[tokio::test]
async fn work_is_no_stall_with_or_without_git_and_the_prompt_file_is_read_each_round() {
    for commit in [true, false] {
        let site = Site::new(async |talk: Talk| match (round(&talk), talk.step()) {
            (n, 0) => Say::call(
                "bash",
                json!({ "command": format!("echo goal-{n} >p.md"), "description": "d" }),
            ),
            (n, _) => handoff(&talk, if n < 4 { "continue" } else { "complete" }),
        })
        .await;
        site.write("p.md", "goal-0");
        let mut args = vec!["ralph", "--file", "p.md"];
        if commit {
            site.git(&["init"]);
            args.push("--commit");
        }
        assert_eq!(ending(&site.ok(&args).await), ("complete".into(), 4));
        for (n, prompt) in prompts(&site).iter().enumerate() {
            assert_has(prompt, &format!("goal-{n}"));
        }
        if commit {
            let subjects = (1..=4).map(|n| format!("Round {n}: summary-{n}\n"));
            assert_eq!(
                site.git(&["log", "--reverse", "--format=%s"]),
                subjects.collect::<String>()
            );
        }
    }
}

#[tokio::test]
async fn resume_goes_on_from_the_last_handoff_after_failures_a_block_and_a_crash() {
    static CRASHED: AtomicBool = AtomicBool::new(false);
    let site = Site::new(async |talk: Talk| match round(&talk) {
        1 => handoff(&talk, "continue"),
        2 | 3 => Say::status(400, "no good"),
        4 => Say::call(
            "structured_output",
            json!({ "status": "complete", "summary": "é".repeat(8200), "evidence": "", "nextSteps": "" }),
        ),
        5 => handoff(&talk, "blocked"),
        _ if CRASHED.load(SeqCst) => handoff(&talk, "complete"),
        _ => never().await,
    })
    .await;
    let failed = site.run(&["ralph", "Go"]).await.exits(1);
    assert_eq!(ending(&failed.stdout), ("round-failed".into(), 4));
    assert_has(&failed.stderr, "3 rounds in a row failed");
    assert_eq!(ending(&site.run(&["resume"]).await.exits(1).stdout), ("blocked".into(), 5));
    assert_has(&prompts(&site)[4], "summary-1");

    let running = site.start(&["resume"]);
    until("round 6", async || prompts(&site).len() == 6).await;
    running.crash().await;
    CRASHED.store(true, SeqCst);
    assert_eq!(ending(&site.ok(&["resume"]).await), ("complete".into(), 6));
    let rounds: Vec<_> = site.server.talks().iter().map(round).collect();
    assert_eq!(rounds, [1, 2, 3, 4, 4, 4, 4, 5, 6, 6]);
}

#[tokio::test]
async fn the_tool_gives_the_handoff_and_runs_no_check_for_an_agent_without_bash() {
    let model = ScriptedModel::new(async |talk: Talk| match (talk.task(), talk.step()) {
        ("ROOT", 0) => Say::call("ralph", json!({ "objective": "Go", "check": "true" })),
        ("ROOT", 1) => Say::call("ralph", json!({ "objective": "Go", "maxRounds": 1 })),
        ("ROOT", _) => Say::text("over"),
        _ => handoff(&talk, "continue"),
    });
    let runtime = library(&model, &[]).workflow_tools().build().await.unwrap();
    soon(runtime.run("ROOT")).await.unwrap();
    let last = of(model.talks(), "ROOT").pop().unwrap();
    assert_has(last.results()[0], "A check needs the bash tool");
    assert_has(last.results()[1], r#"{"value":{"status":"budget-limited""#);
    assert_has(last.results()[1], "summary-1");
}

#[tokio::test]
async fn too_long_a_handoff_is_asked_for_again_in_the_same_round() {
    let site = Site::new(async |talk: Talk| match talk.step() {
        0 => Say::call(
            "structured_output",
            json!({ "status": "complete", "summary": "é".repeat(8200), "evidence": "", "nextSteps": "" }),
        ),
        _ => handoff(&talk, "complete"),
    })
    .await;
    let stdout = site.ok(&["ralph", "Go", "--max-rounds", "1"]).await;
    assert_eq!(ending(&stdout), ("complete".into(), 1));
    assert_has(&site.server.talks()[1].fresh(), "must be shortened to 16384");
}

#[tokio::test]
async fn a_deleted_prompt_file_leaves_its_last_text_even_across_a_resume() {
    let site = Site::new(async |talk: Talk| match (round(&talk), talk.step()) {
        (1, 0) => Say::call("bash", json!({ "command": "echo goal-new >p.md" })),
        (2, 0) => Say::call("bash", json!({ "command": "rm p.md" })),
        (n, _) => handoff(&talk, if n < 4 { "continue" } else { "complete" }),
    })
    .await;
    site.write("p.md", "goal-old");
    site.run(&["ralph", "--file", "p.md", "--max-rounds", "3"]).await.exits(1);
    assert_eq!(ending(&site.ok(&["resume"]).await), ("complete".into(), 4));
    let is_new: Vec<_> = prompts(&site).iter().map(|it| it.contains("goal-new")).collect();
    assert_eq!(is_new, [false, true, true, true]);
}
