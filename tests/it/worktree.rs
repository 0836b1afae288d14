//! Children in git worktrees, and git and cargo under the sandbox.

use std::future::ready;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use rookery::testing::{Say, Talk};
use serde_json::json;

use crate::support::{Running, Site, assert_has, ids, until};
use crate::workspace::{Call, bash, last_results, next, read, write};

const COMMIT: &str = "git add -A && git -c user.name=t -c user.email=t@example.com commit -qm";

/// Runs `script` in the workspace, as the user would.
fn sh(site: &Site, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(&site.work).env_clear();
    let output = shell.env("PATH", env::var_os("PATH").unwrap()).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

fn init(site: &Site) {
    site.write("sub/kept", "kept\n");
    sh(site, &format!("git init -qb main; {COMMIT} start"));
}

fn isolated(prompt: &str) -> Call {
    ("subagent", json!({ "description": "a part", "prompt": prompt, "isolation": "worktree" }))
}

/// A site whose root starts one isolated child, which makes `calls`.
async fn with_child<const N: usize>(calls: [Call; N]) -> Site {
    let script = move |talk: Talk| match talk.task() {
        "ROOT" => next(&talk, &[isolated("CHILD")]),
        _ => next(&talk, &calls),
    };
    Site::new(move |talk| ready(script(talk))).await
}

fn heard(site: &Site) -> String {
    site.talks("ROOT").last().unwrap().heard()
}

fn branches(site: &Site) -> Vec<String> {
    let list = sh(site, "git branch --list 'rookery/*' --format='%(refname:short)'");
    list.lines().map(str::to_owned).collect()
}

/// The one branch that was handed back. The root has been told of it, and no worktree is left.
fn the_branch(site: &Site) -> String {
    let [branch] = <[_; 1]>::try_from(branches(site)).unwrap();
    assert_has(&heard(site), &branch);
    assert_eq!(sh(site, "git worktree list").lines().count(), 1);
    branch
}

#[tokio::test]
async fn a_child_hands_back_a_branch_and_cannot_touch_the_checkout() {
    let site = with_child([write("new", "work"), bash("rm sub/kept; touch ~/../work/stray")]).await;
    init(&site);
    let hooks = "post-checkout pre-commit post-commit reference-transaction";
    let plant = "printf '#!/bin/sh\\ntouch ran; exit 1' > $hook; chmod +x $hook";
    sh(
        &site,
        &format!("mkdir -p .git/hooks; cd .git/hooks; for hook in {hooks}; do {plant}; done"),
    );
    site.ok(&["run", "ROOT"]).await;
    let branch = the_branch(&site);
    let log = sh(&site, &format!("git log --format='%an: %s' --name-status main..{branch}"));
    assert_eq!(log, "Rookery: a part\n\nA\tnew\nD\tsub/kept");
    assert_eq!(sh(&site, "git status --porcelain"), "");
}

#[tokio::test]
async fn a_child_that_changes_nothing_leaves_nothing() {
    let site = with_child([read("sub/kept")]).await;
    init(&site);
    site.ok(&["run", "ROOT"]).await;
    assert_eq!(last_results(&site, "CHILD"), ["1\tkept\n[end of file]"]);
    assert_eq!(
        sh(&site, "git branch --format='%(refname:short)'; find ../home -name kept"),
        "main"
    );
}

#[tokio::test]
async fn in_a_subfolder_the_child_works_in_the_same_subfolder() {
    let site = with_child([bash("ls; echo work > new")]).await;
    init(&site);
    let mut command = site.command(&["run", "ROOT"]);
    Running::from(command.current_dir(site.work.join("sub"))).wait().await.exits(0);
    assert_eq!(last_results(&site, "CHILD"), ["kept\n"]);
    assert_eq!(sh(&site, &format!("git show {}:sub/new", the_branch(&site))), "work");
}

#[tokio::test]
async fn work_on_a_detached_head_reaches_the_branch() {
    let wander =
        format!("touch a; {COMMIT} a; git checkout -q HEAD^; touch b; {COMMIT} b; touch c");
    let site = with_child([bash(&wander)]).await;
    init(&site);
    site.ok(&["run", "ROOT"]).await;
    let branch = the_branch(&site);
    assert_eq!(sh(&site, &format!("git log --format=%s {branch} | sort")), "a\na part\nb\nstart");
    assert_eq!(sh(&site, &format!("git ls-tree --name-only {branch}")), "b\nc\nsub");
}

#[tokio::test]
async fn work_that_a_commit_cannot_hold_is_kept_where_the_parent_is_told() {
    let nested = format!("mkdir in; cd in; git init -q; echo work > new; {COMMIT} new");
    for script in [&nested, "rm .git; mkdir in; echo work > in/new"] {
        let site = with_child([bash(script)]).await;
        init(&site);
        site.ok(&["run", "ROOT"]).await;
        let heard = heard(&site);
        let folder = heard.split_once("is kept in ").unwrap().1.split_once(", since").unwrap().0;
        assert_eq!(fs::read_to_string(Path::new(folder).join("in/new")).unwrap(), "work\n");
    }
}

#[tokio::test]
async fn without_a_repository_or_a_commit_the_child_fails_alone_and_says_why() {
    for (setup, cause) in [("true", "is not in a git repository"), ("git init -q", "no commit yet")]
    {
        let site = with_child([]).await;
        sh(&site, setup);
        assert_eq!(site.ok(&["run", "ROOT"]).await, "done");
        assert_eq!(heard(&site).matches(cause).count(), 1, "{}", heard(&site));
    }
}

#[tokio::test]
async fn a_follow_up_continues_on_the_branch() {
    let site = Site::new(|talk| async move {
        match (talk.task(), talk.step()) {
            ("ROOT", 0) => Say::calls([isolated("CHILD")]),
            ("ROOT", _) if talk.results().len() == 1 && talk.heard().contains("first done") => {
                let child = ids(talk.results()[0])[0];
                Say::call("send_message", json!({ "agent_id": child, "message": "more" }))
            }
            ("ROOT", _) => Say::text("waiting"),
            (_, step @ (0 | 2)) => Say::calls([bash(&format!("echo {step} >> steps"))]),
            _ => Say::text("first done"),
        }
    })
    .await;
    init(&site);
    site.ok(&["run", "ROOT"]).await;
    assert_eq!(sh(&site, &format!("git show {}:steps", the_branch(&site))), "0\n2");
}

#[tokio::test]
async fn twenty_children_hand_back_twenty_branches_across_crashes() {
    let site = Site::new(|talk| async move {
        match (talk.task(), talk.step()) {
            ("ROOT", 0) => Say::calls((0..20).map(|index| isolated(&format!("CHILD {index:02}")))),
            ("ROOT", _) => Say::text("waiting"),
            // A call that a crash cuts off has an unknown outcome, so the child tries again.
            (_, _) if talk.fresh() == "[no output]" => Say::text("done"),
            (task, _) => Say::calls([bash(&format!("echo {task} > new"))]),
        }
    })
    .await;
    init(&site);
    let running = site.start(&["run", "ROOT"]);
    until("worktrees being made", async || branches(&site).len() >= 4).await;
    running.crash().await;
    let running = site.start(&["resume"]);
    let commits = || sh(&site, "git rev-list --count --branches").parse::<usize>().unwrap();
    until("worktrees being closed", async || commits() >= 4).await;
    running.crash().await;
    site.ok(&["resume"]).await;

    let (branches, heard) = (branches(&site), heard(&site));
    branches.iter().for_each(|branch| assert_has(&heard, branch));
    let mut work: Vec<_> =
        branches.iter().map(|it| sh(&site, &format!("git show {it}:new"))).collect();
    work.sort();
    assert_eq!(work, (0..20).map(|index| format!("CHILD {index:02}")).collect::<Vec<_>>());
    assert_eq!(
        sh(&site, "git worktree list; find ../home -path '*/worktrees/*'").lines().count(),
        1
    );
}

#[tokio::test]
async fn cargo_test_and_git_commit_work_under_the_sandbox_in_the_workspace_and_a_worktree() {
    let site = Site::new(|talk| async move {
        let task = talk.task();
        let work =
            bash(&format!("cargo test -q --lib >/dev/null && touch {task} && {COMMIT} {task}"));
        next(&talk, &[work, isolated("CHILD")][..if task == "ROOT" { 2 } else { 1 }])
    })
    .await;
    site.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'\n");
    site.write("src/lib.rs", "#[test] fn passes() {}");
    site.write(".gitignore", "target\n");
    init(&site);
    let home = env::home_dir().unwrap();
    let folders = [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")];
    let folders =
        folders.map(|(name, usual)| (name, env::var_os(name).unwrap_or(home.join(usual).into())));
    let mut command = site.command(&["run", "ROOT"]);
    command.envs(folders).envs(env::vars().filter(|(name, _)| name == "RUSTUP_TOOLCHAIN"));
    Running::from(&mut command).wait().await.exits(0);
    assert_eq!(["ROOT", "CHILD"].map(|it| last_results(&site, it).remove(0)), ["[no output]"; 2]);
    assert_eq!(
        sh(&site, &format!("git log --format=%s {}", the_branch(&site))),
        "CHILD\nROOT\nstart"
    );
}

#[tokio::test]
async fn ralph_commits_each_round_and_leaves_out_a_store_in_the_workspace() {
    let site = Site::new(|talk| async move {
        let handoff =
            json!({ "status": "complete", "summary": "s", "evidence": "e", "nextSteps": "" });
        next(&talk, &[write("new", "work"), ("structured_output", handoff)])
    })
    .await;
    site.write(".gitignore", "*.db\n");
    init(&site);
    site.ok(&["ralph", "Do it.", "--commit", "--check", "test -e new", "--db", "swarm.db"]).await;
    assert_eq!(sh(&site, "git diff --name-only HEAD^ HEAD"), "new");
}

#[tokio::test]
async fn a_map_checks_each_row_in_its_worktree() {
    let site = Site::new(|talk| async move { next(&talk, &[write("new", "work")]) }).await;
    site.write("rows.txt", "a\nb\n");
    init(&site);
    let flags = ["--prompt", "{item}", "--isolation", "worktree", "--check", "test -e new"];
    let rows = site.ok(&[&["map", "rows.txt"], &flags[..]].concat()).await;
    assert_eq!(branches(&site).iter().filter(|branch| rows.contains(*branch)).count(), 2);
}

#[tokio::test]
async fn a_terminals_programs_have_ended_before_the_worktree_is_committed() {
    let slow_to_die = "(trap '' HUP; trap 'sleep 0.1; echo last > last; exit' TERM; touch up; \
        while :; do : > busy; done) & until [ -e up ]; do :; done";
    let send = ("terminal_send", json!({ "sessionId": "pty-1", "text": slow_to_die }));
    let site = with_child([("terminal_open", json!({})), send]).await;
    init(&site);
    site.ok(&["run", "ROOT"]).await;
    assert_eq!(sh(&site, &format!("git show {}:last", the_branch(&site))), "last");
}

#[tokio::test]
async fn ignored_files_that_a_child_wrote_are_kept_and_its_build_output_is_not() {
    let build = bash("mkdir target; touch target/a out/log; rm out/gone");
    let site = with_child([write("out/r *.md", "work"), write("out/gone", ""), build]).await;
    site.write(".gitignore", "out\ntarget\n");
    init(&site);
    site.ok(&["run", "ROOT"]).await;
    assert_eq!(
        sh(&site, &format!("git diff --name-only main {}", the_branch(&site))),
        "out/r *.md"
    );
    assert_eq!(sh(&site, "find ../home -path '*/worktrees/*'"), "");
}

#[tokio::test]
async fn a_definition_sets_isolation_and_any_model() {
    let start = ("subagent", json!({ "description": "d", "prompt": "CHILD", "agent": "w" }));
    let site = Site::new(move |talk: Talk| {
        let call = if talk.task() == "ROOT" { start.clone() } else { write("new", "work") };
        ready(next(&talk, &[call]))
    })
    .await;
    let definition = "---\ndescription: d\nisolation: worktree\nmodel: anthropic/other\n---\n";
    site.write(".claude/agents/w.md", definition);
    init(&site);
    site.ok(&["run", "ROOT"]).await;
    assert_eq!(sh(&site, &format!("git show {}:new", the_branch(&site))), "work");
    assert_eq!((&*site.read("new"), site.talks("CHILD")[0].model()), ("", "other"));
}

#[tokio::test]
async fn a_queued_child_starts_from_the_head_that_it_was_given_its_task_at() {
    let site = Site::new(async |talk: Talk| match (talk.task(), talk.step()) {
        ("ROOT", 0) => {
            let moves_on = bash(&format!("touch later && {COMMIT} later"));
            Say::calls((0..6).map(|_| isolated("CHILD")).chain([moves_on]))
        }
        ("ROOT", _) => Say::text("done"),
        _ => next(&talk, &[bash("git log -1 --format=%s")]),
    })
    .await;
    init(&site);
    site.ok(&["run", "ROOT", "--set", "limits.max_running=1"]).await;
    let seen: String = site.talks("CHILD").iter().flat_map(Talk::results).collect();
    assert_eq!((seen, sh(&site, "git log -1 --format=%s")), ("start\n".repeat(6), "later".into()));
}

#[tokio::test]
async fn a_follow_up_after_a_merge_starts_from_the_merged_work() {
    let site = Site::new(async |talk: Talk| match (talk.task(), talk.step()) {
        ("ROOT", _) => next(&talk, &[isolated("CHILD")]),
        (_, 0) => Say::calls([write("feature", "new")]),
        (_, 2) => Say::calls([bash("cat feature")]),
        _ => Say::text("done"),
    })
    .await;
    init(&site);
    site.ok(&["run", "ROOT"]).await;
    let child = ids(&heard(&site))[0].to_owned();
    sh(&site, &format!("git merge -q rookery/{child} && git branch -qd rookery/{child}"));
    site.ok(&["send", &child, "again"]).await;
    assert_eq!(last_results(&site, "CHILD")[1], "new");
}

#[tokio::test]
async fn a_branch_with_work_outlives_a_follow_up_whatever_the_user_has_checked_out() {
    let site = with_child([write("feature", "new")]).await;
    init(&site);
    site.ok(&["run", "ROOT"]).await;
    let child = ids(&heard(&site))[0].to_owned();
    for checkout in ["--detach", ""] {
        sh(&site, &format!("git checkout -q {checkout} rookery/{child}"));
        site.ok(&["send", &child, "again"]).await;
        assert_eq!(
            sh(&site, &format!("git show rookery/{child}:feature; git for-each-ref refs/starts")),
            "new"
        );
    }
}
