//! One agent for each row.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rookery::testing::{Say, Talk};
use serde_json::{Value, json};

use crate::support::{Site, assert_has, ids, never, until};

async fn echo(talk: Talk) -> Say {
    Say::text(talk.task().to_uppercase())
}

/// One field of each line.
fn column(stdout: &str, field: &str) -> Value {
    stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()[field].take()).collect()
}

/// Every request's task so far, sorted.
fn asked(site: &Site) -> String {
    let mut tasks: Vec<_> = site.server.talks().iter().map(|talk| talk.task().to_owned()).collect();
    tasks.sort();
    tasks.concat()
}

#[tokio::test]
async fn rows_print_in_input_order_and_survive_a_crash_and_a_failure() {
    static MENDED: AtomicBool = AtomicBool::new(false);
    let site = Site::new(async |talk: Talk| match (talk.task(), MENDED.load(SeqCst)) {
        ("a", false) => never().await,
        ("c", false) => Say::status(400, "no good"),
        _ => echo(talk).await,
    })
    .await;
    site.write("rows.txt", "a\nb\nc\nb\n");
    let running =
        site.start(&["map", "rows.txt", "--prompt", "{item}", "--set", "limits.max_agents=1"]);
    until("three results", async || {
        let stdout = site.run(&["results"]).await.stdout;
        column(&stdout, "index") == json!([1, 2, 3]) && asked(&site) == "abbc"
    })
    .await;
    running.crash().await;
    MENDED.store(true, SeqCst);

    let failed = site.run(&["resume", "--set", "limits.max_running=1"]).await.exits(1);
    assert_eq!(
        column(&failed.stdout, "status"),
        json!(["completed", "completed", "error", "completed"])
    );
    assert_has(&failed.stderr, "1 of 4 rows failed");
    let stdout = site.ok(&["resume"]).await;
    assert_eq!(column(&stdout, "result"), json!(["A", "B", "C", "B"]));
    assert_eq!(asked(&site), "aabbcc");
    let first = stdout.lines().next().unwrap();
    assert_eq!(
        first.replace(ids(first)[0], "ID"),
        r#"{"index":0,"item":"a","status":"completed","result":"A","error":null,"agent":"ID","branch":null}"#
    );
    let tools = site.server.talks()[0].tools().join(" ");
    assert!(
        tools.contains("bash") && !tools.contains("agent") && !tools.contains("workflow"),
        "{tools}"
    );
}

#[tokio::test]
async fn a_trial_is_extended_and_chosen_rows_are_redone() {
    let site = Site::new(echo).await;
    let utf16 = "\u{feff}name\tn\r\na\t1\r\nb\t2\r\nc\t3\r\né\t4\r\n".encode_utf16();
    site.write("rows.txt", utf16.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let trial = site.run(&["map", "rows.txt", "--prompt", "{name}", "--limit", "1"]).await.exits(0);
    assert_has(&trial.stderr, "1 of 4 rows");
    assert_eq!(column(&site.ok(&["resume", "--limit", "2"]).await, "result"), json!(["A", "B"]));
    assert_has(&site.run(&["resume", "--redo", "2"]).await.exits(2).stderr, "no row 2");
    assert_eq!(column(&site.ok(&["resume", "--redo", "0"]).await, "result"), json!(["A", "B"]));
    for _ in 0..2 {
        assert_eq!(column(&site.ok(&["resume"]).await, "result"), json!(["A", "B", "C", "É"]));
    }
    assert_eq!(asked(&site), "aabcé");
}

#[tokio::test]
async fn csv_has_a_column_per_property_and_no_formula() {
    let site = Site::new(async |_| {
        Say::call(
            "structured_output",
            json!({ "name": "=1+1", "status": "-5", "tags": ["a", "b"] }),
        )
    })
    .await;
    site.write("rows.csv", "name;note\n@x;\"two\nlines\"\n");
    site.write(
        "schema.json",
        r#"{"type":"object","properties":{"name":{},"status":{},"tags":{}}}"#,
    );
    let args =
        ["map", "rows.csv", "--prompt", "{name}", "--schema", "schema.json", "--format", "csv"];
    let stdout = site.ok(&args).await;
    assert_eq!(
        stdout.replace(ids(&stdout)[0], "ID"),
        "index,item.name,note,status,name,result.status,tags,error,agent,branch\n\
         0,'@x,\"two\nlines\",completed,'=1+1,-5,\"[\"\"a\"\",\"\"b\"\"]\",,ID,"
    );
    assert_eq!(site.ok(&["resume"]).await, stdout);
    let lines = site.ok(&["results", "--format", "jsonl"]).await;
    assert_eq!(column(&lines, "item"), json!([{ "name": "@x", "note": "two\nlines" }]));
}

#[tokio::test]
async fn bad_input_is_refused_before_any_model_call() {
    let site = Site::new(echo).await;
    site.write("rows.csv", "name\na\n");
    site.write("latin.csv", b"name\na\n\xe9\n");
    for (file, prompt, more, code, fault) in [
        ("rows.csv", "{nmae}", &[][..], 2, "did you mean `name`?"),
        ("latin.csv", "{name}", &[], 2, "line 3 is not UTF-8"),
        ("rows.csv", "{name}", &["--schema", r#"{"type":"text"}"#], 2, "JSON Schema"),
        ("rows.csv", "{name}", &["--isolation", "worktree"], 2, "git init"),
        ("rows.csv", "{name}", &["--tools", "read,grpe"], 2, "did you mean `grep`?"),
    ] {
        let ran = site.run(&[&["map", file, "--prompt", prompt], more].concat()).await;
        assert_has(&ran.exits(code).stderr, fault);
    }
    assert_eq!(
        (asked(&site), site.ok(&["ls", "--json"]).await.contains("ag_")),
        ("".into(), false)
    );
}

#[tokio::test]
async fn a_row_that_cannot_start_fails_alone_and_a_failed_trial_says_how_to_go_on() {
    let site = Site::new(echo).await;
    site.write("rows.csv", "id,q\n1,\n2,b\n3,c\n");
    let flags = ["--prompt", "{q}", "--limit", "2", "--set", "limits.max_running=1"];
    let trial = site.run(&[&["map", "rows.csv"], &flags[..]].concat()).await.exits(1);
    assert_eq!(column(&trial.stdout, "result"), json!([null, "B"]));
    assert_has(column(&trial.stdout, "error")[0].as_str().unwrap(), "the prompt is empty");
    assert_has(&trial.stderr, "--limit 3` retries those that failed and does the rest");
    let all = site.run(&["resume", "--limit", "3"]).await.exits(1);
    assert_eq!(column(&all.stdout, "result"), json!([null, "B", "C"]));
}

#[tokio::test]
async fn each_isolated_row_has_its_own_branch_and_check() {
    let site = Site::new(async |talk: Talk| match (talk.task(), talk.step()) {
        ("late", 1) => Say::call("write", json!({ "file_path": "done", "content": "late" })),
        _ => Say::text("claimed"),
    })
    .await;
    site.write("rows.txt", "late\nlazy\n");
    site.git(&["init"]);
    site.git(&["add", "."]);
    site.git(&["commit", "-m", "first"]);
    let args =
        ["map", "rows.txt", "--prompt", "{item}", "--isolation", "worktree", "--check", "cat done"];
    let stdout = site.run(&args).await.exits(1).stdout;
    assert_eq!(column(&stdout, "result"), json!(["claimed", null]));
    assert_eq!(site.talks("lazy").len(), 3);
    let branch = column(&stdout, "branch")[0].as_str().unwrap().to_owned();
    assert_eq!(
        (site.git(&["show", &format!("{branch}:done")]), site.read("done")),
        ("late".into(), "".into())
    );
}

#[tokio::test]
async fn a_row_that_takes_too_long_fails() {
    let site = Site::new(async |_| never().await).await;
    site.write("rows.txt", "a");
    let ran = site.run(&["map", "rows.txt", "--prompt", "{item}", "--timeout", "1"]).await.exits(1);
    assert_has(column(&ran.stdout, "error")[0].as_str().unwrap(), "1 s");
}

#[tokio::test]
async fn a_row_that_fails_with_a_job_running_is_not_woken_into_a_success() {
    let site = Site::new(async |talk: Talk| match talk.step() {
        0 => Say::call("bash", json!({ "command": "sleep 600", "run_in_background": true })),
        1 => Say::text("half an ans").stop(rookery::model::ReplyStop::MaxTokens),
        _ => Say::text("The job has ended."),
    })
    .await;
    site.write("rows.txt", "a\n");
    let stdout = site.run(&["map", "rows.txt", "--prompt", "{item}"]).await.exits(1).stdout;
    assert_eq!((column(&stdout, "status"), &*asked(&site)), (json!(["max-tokens"]), "aa"));
}

#[tokio::test]
async fn a_check_finds_its_row_in_variables_and_a_label_names_it() {
    let site = Site::new(echo).await;
    site.write("rows.csv", "n,file name\n1,$(touch ran)\n");
    let map = async |check| {
        site.run(&["map", "rows.csv", "--prompt", "Fix {file name}", "--check", check]).await
    };
    assert_has(&map("test -f {file name}").await.exits(2).stderr, r#"write "$ROW_FILE_NAME""#);
    site.write("check.sh", r#"echo "$ROW_FILE_NAME $ROW_ITEM" > seen"#);
    map("sh check.sh '{n}'").await.exits(0);
    assert_eq!(site.read("seen"), "$(touch ran) {\"n\":\"1\",\"file name\":\"$(touch ran)\"}\n");
    assert!(!site.work.join("ran").exists());
    assert_eq!(site.json(&["tree"]).await["agents"][1]["label"], "row 0: $(touch ran)");
    assert_has(&site.run(&["resume", "--redo", "0"]).await.exits(0).stderr, "0 reused, 1 retried");
    assert!(!site.run(&["resume"]).await.exits(0).stderr.contains("retried"));
}
