//! File tools, search, commands and the sandbox, through the binary.

use std::fs;
use std::future::ready;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;

use rookery::testing::{Say, Talk};
use rustix::process::{Pid, test_kill_process};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::support::{Running, SECRET, Site, assert_has, child, ids, never, until};

pub type Call = (&'static str, Value);

pub fn bash(command: &str) -> Call {
    ("bash", json!({ "command": command }))
}

pub fn read(path: &str) -> Call {
    ("read", json!({ "file_path": path }))
}

pub fn write(path: &str, content: &str) -> Call {
    ("write", json!({ "file_path": path, "content": content }))
}

fn edit(path: &str, old: &str, new: &str) -> Call {
    ("edit", json!({ "file_path": path, "old_string": old, "new_string": new }))
}

/// The next of `calls`, or a last word.
pub fn next(talk: &Talk, calls: &[Call]) -> Say {
    calls.get(talk.step()).cloned().map_or_else(|| Say::text("done"), |call| Say::calls([call]))
}

/// A site whose root makes `calls`, one a step.
pub async fn making<const N: usize>(calls: [Call; N]) -> Site {
    Site::new(move |talk| ready(next(&talk, &calls))).await
}

/// Runs the root with `flags`, and gives the results of its calls.
pub async fn results(site: &Site, flags: &[&str]) -> Vec<String> {
    site.ok(&[&["run", "ROOT"], flags].concat()).await;
    last_results(site, "ROOT")
}

pub fn last_results(site: &Site, word: &str) -> Vec<String> {
    site.talks(word).last().unwrap().results().into_iter().map(str::to_owned).collect()
}

/// Waits for a command to write a process id to `file`.
pub async fn pid_in(site: &Site, file: &str) -> Pid {
    until("a process id", async || site.read(file).ends_with('\n')).await;
    Pid::from_raw(site.read(file).trim().parse().unwrap()).unwrap()
}

pub async fn gone(pid: Pid) {
    until("the end of a process", async || test_kill_process(pid).is_err()).await;
}

/// The saved copy that a cut result names.
fn saved_copy(result: &str) -> &str {
    let path = result.rsplit_once(" in /").unwrap().1;
    &result[result.len() - path.len() - 1..][..path.find(".txt").unwrap() + 5]
}

#[tokio::test]
async fn read_pages_text_and_explains_what_it_cannot_read() {
    let page = |offset| ("read", json!({ "file_path": "a", "offset": offset, "limit": 1, "x": 0 }));
    let files = ["a", "empty", "binary", "fifo", ".", "none"].map(read);
    let [a, empty, binary, fifo, folder, none] = files;
    let site =
        making([bash("mkfifo fifo"), a, page(2), page(9), empty, binary, fifo, folder, none]).await;
    site.write("a", "\u{feff}one\r\ntwo\r\nthree");
    site.write("empty", "");
    site.write("binary", b"\x7fELF\0");
    assert_eq!(
        results(&site, &[]).await[1..],
        [
            "1\tone\n2\ttwo\n3\tthree\n[end of file]",
            "2\ttwo\n[more follows: read on with offset=3]",
            "a ends at line 3. Use a lower offset.",
            "[the file is empty]",
            "binary is binary, or text that is not UTF-8. Inspect or convert it with bash.",
            "fifo is not a regular file.",
            ". is a folder. List its files with glob.",
            "none does not exist. Look for it with glob.",
        ]
    );
}

#[tokio::test]
async fn a_line_longer_than_a_page_can_be_read_to_its_end() {
    let site = Site::new(|talk| async move {
        let skip =
            talk.fresh().rsplit_once("skip=").map(|it| it.1.trim_end_matches(']').to_owned());
        match (talk.step(), skip.map(|skip| skip.parse::<u64>().unwrap())) {
            (1.., None) => Say::text("done"),
            (_, skip) => Say::call("read", json!({ "file_path": "a", "skip": skip })),
        }
    })
    .await;
    let line = "雪a".repeat(30_000);
    site.write("a", &line);
    let pages = results(&site, &[]).await;
    assert!(pages.len() > 1);
    assert_eq!(
        pages.iter().map(|page| &page.lines().next().unwrap()[2..]).collect::<String>(),
        line
    );
}

#[tokio::test]
async fn a_huge_file_is_paged_and_never_rewritten() {
    let last = ("read", json!({ "file_path": "big", "offset": 40_001 }));
    let site = making([last, write("big", "")]).await;
    site.write("big", format!("{}\n", "x".repeat(999)).repeat(40_000) + "last");
    assert_eq!(
        results(&site, &[]).await,
        ["40001\tlast\n[end of file]", "big is over 32 MiB. Change it with bash."]
    );
}

#[tokio::test]
async fn changes_need_a_read_and_keep_every_other_byte_and_the_mode() {
    let site = making([
        edit("a", "one", "1"),
        read("a"),
        edit("a", "o", "0"),
        edit("a", "absent", "x"),
        edit("a", "one\ntwo", "1\n2\n2.5"),
        read("link"),
        write("link", "new\ntext\n"),
        bash("echo more >> b"),
        write("b", "stale"),
        write("deep/er/c", "c"),
    ])
    .await;
    site.write("a", b"one\r\ntwo\r\ncaf\xe9\nend\r\n");
    site.write("b", "\u{feff}old\r\n");
    symlink("b", site.work.join("link")).unwrap();
    fs::set_permissions(site.work.join("a"), fs::Permissions::from_mode(0o775)).unwrap();
    let results = results(&site, &[]).await;
    assert_eq!(
        [0, 2, 3, 4, 6, 8, 9].map(|index| &results[index]),
        [
            "a exists. Read it before you change it.",
            "old_string matches 2 places. Add surrounding lines to pick one, or set replace_all.",
            "old_string is not in the file. Copy it exactly as read shows it, less the numbers.",
            "Edited a.",
            "Updated link.",
            "b has changed since you read it. Read it again, then make your change on top.",
            "Created deep/er/c.",
        ]
    );
    assert_eq!(fs::read(site.work.join("a")).unwrap(), b"1\r\n2\r\n2.5\r\ncaf\xe9\nend\r\n");
    assert_eq!(site.work.join("a").metadata().unwrap().permissions().mode() & 0o777, 0o775);
    assert_eq!(site.read("b"), "\u{feff}new\r\ntext\r\nmore\n");
}

#[tokio::test]
async fn of_siblings_that_write_from_the_same_read_exactly_one_wins() {
    let all_have_read = Arc::new(Barrier::new(8));
    let site = Site::new(move |talk| {
        let all_have_read = all_have_read.clone();
        async move {
            match (talk.task(), talk.step()) {
                ("ROOT", 0) => Say::calls((0..8).map(|index| child(format!("WRITER {index}")))),
                ("ROOT", _) => Say::text("waiting"),
                (task, step) => {
                    if step == 1 {
                        all_have_read.wait().await;
                    }
                    next(&talk, &[read("a"), write("a", task)])
                }
            }
        }
    })
    .await;
    site.write("a", "old");
    site.ok(&["run", "ROOT"]).await;
    let winners = site.talks("WRITER").into_iter().filter(|talk| talk.fresh() == "Updated a.");
    assert_eq!(winners.map(|talk| talk.task().to_owned()).collect::<Vec<_>>(), [site.read("a")]);
}

#[tokio::test]
async fn search_respects_gitignore_and_saves_what_it_does_not_show() {
    let grep = |pattern, include| ("grep", json!({ "pattern": pattern, "include": include }));
    let glob = |pattern| ("glob", json!({ "pattern": pattern }));
    let site = making([
        grep("needle$", ""),
        grep("needle", "*.{rs,js}"),
        glob("*.rs"),
        glob("./src/*"),
        glob("../work/src/**/*.rs"),
        glob("*.none"),
        grep("(", ""),
        grep("hay", ""),
    ])
    .await;
    site.write(".gitignore", "built.rs\n");
    for name in ["built.rs", ".git/config", ".hidden", "src/deep/a.rs", "src/b.txt"] {
        site.write(name, "first\r\na needle\r\n");
    }
    site.write("binary", "\0needle\n");
    site.write("stack", "hay\n".repeat(300));
    let results = results(&site, &[]).await;
    assert_eq!(
        results[..6],
        [
            ".hidden\n2:a needle\nsrc/b.txt\n2:a needle\nsrc/deep/a.rs\n2:a needle",
            "src/deep/a.rs\n2:a needle",
            "src/deep/a.rs",
            "src/b.txt",
            "src/deep/a.rs",
            "[no files]",
        ]
    );
    assert_has(&results[6], "Invalid regex");
    assert_has(&results[7], "250:hay\n[250 of 300 matches shown; all are in ");
    assert_eq!(
        fs::read_to_string(saved_copy(&results[7])).unwrap().lines().last(),
        Some("300:hay")
    );
}

#[tokio::test]
async fn a_command_gives_its_output_and_how_it_ended() {
    let site = making([
        bash("echo out; echo err >&2; cat; exit 3"),
        ("bash", json!({ "command": "basename $PWD", "workdir": "sub" })),
        ("bash", json!({ "command": "sleep 600", "timeoutMs": 100 })),
        bash("kill -9 $$"),
        bash("sleep 600 & echo $! > pid"),
    ])
    .await;
    site.write("sub/a", "");
    assert_eq!(
        results(&site, &[]).await,
        [
            "out\nerr\n[exit code 3]",
            "sub\n",
            "[timed out after 0.1 s, and was killed]",
            "[exit code 137 (signal 9)]",
            "[no output]",
        ]
    );
    gone(pid_in(&site, "pid").await).await;
}

#[tokio::test]
async fn a_flood_is_cut_to_its_ends_and_its_start_is_saved_where_read_reaches_it() {
    let site = Site::new(|talk| async move {
        match talk.results()[..] {
            [] => Say::calls([bash("echo start; yes | head -c 40000000; echo end")]),
            [flood] => Say::call("read", json!({ "file_path": saved_copy(flood), "limit": 1 })),
            _ => Say::text("done"),
        }
    })
    .await;
    let results = results(&site, &[]).await;
    let flood = &results[0];
    assert!(flood.starts_with("start\ny\n") && flood.ends_with("y\nend\n") && flood.len() < 64_000);
    assert_eq!(fs::metadata(saved_copy(flood)).unwrap().len(), 16 << 20);
    assert_eq!(results[1], "1\tstart\n[more follows: read on with offset=2]");
}

#[tokio::test]
async fn a_job_wakes_its_owner_and_keeps_both_ends_of_a_flood() {
    let site = Site::new(|talk| async move {
        let command = "echo start; until [ -e go ]; do sleep 0.05; done; seq 2000000; exit 4";
        match talk.step() {
            0 => Say::call("bash", json!({ "command": command, "run_in_background": true })),
            1 => Say::text("waiting"),
            2 => Say::call("job_output", json!({ "job_id": ids(talk.results()[0])[0] })),
            _ => Say::text("done"),
        }
    })
    .await;
    let running = site.start(&["run", "ROOT"]);
    until("the owner's wait", async || site.talks("ROOT").len() == 2).await;
    site.write("go", "");
    running.wait().await.exits(0);
    let notice = site.talks("ROOT")[2].fresh();
    assert!(notice.contains("exit code 4\n") && notice.contains("\n2000000"), "{notice}");
    let output = &last_results(&site, "ROOT")[1];
    assert!(output.contains("start\n1\n2\n") && output.contains("\n2000000\n"));
    let stored = output.rsplit_once("exit code 4; ").unwrap().1.split(' ').next().unwrap();
    assert!(stored.parse::<usize>().unwrap() < 8 << 20, "{stored} bytes are stored");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_detached_process_that_ignores_sigterm_ends_with_its_job_and_with_the_runtime() {
    let site = Site::new(|talk| async move {
        let stubborn = |file: &str| {
            let daemon = format!("trap '' TERM; echo \\$\\$ > {file}; exec sleep 600");
            format!("(env -i setsid sh -c \"{daemon}\" &); sleep 600")
        };
        match talk.step() {
            0 => Say::call("bash", json!({ "command": stubborn("a"), "run_in_background": true })),
            1 => Say::calls([bash("until [ -s a ]; do sleep 0.05; done")]),
            2 => Say::call("job_kill", json!({ "job_id": ids(talk.results()[0])[0] })),
            3 => Say::calls([bash(&stubborn("b"))]),
            _ => never().await,
        }
    })
    .await;
    let running = site.start(&["run", "ROOT"]);
    gone(pid_in(&site, "a").await).await;
    let survivor = pid_in(&site, "b").await;
    test_kill_process(survivor).unwrap();
    running.crash().await;
    gone(survivor).await;
}

#[tokio::test]
async fn nothing_is_written_outside_and_each_denial_names_the_setting() {
    let site = making([
        bash("echo x > ~/a"),
        write("~/b", "x"),
        write("link/c", "x"),
        write("dangling", "x"),
        // The sandbox opens a checkout's git data, so a false pointer to it must open nothing.
        bash("echo gitdir: ~ > .git"),
        bash("echo x > ~/e"),
        write("~/extra/f", "x"),
        bash("echo x > ~/extra/g && rm $(mktemp)"),
    ])
    .await;
    symlink(&site.home, site.work.join("link")).unwrap();
    symlink(site.home.join("d"), site.work.join("dangling")).unwrap();
    fs::create_dir(site.home.join("extra")).unwrap();
    let results = results(&site, &["--set", r#"sandbox.writable=["~/extra"]"#]).await;
    for denied in [0, 1, 2, 3, 5] {
        assert_has(&results[denied], "sandbox.writable");
    }
    assert_eq!(results[6..], ["Created ~/extra/f.", "[no output]"]);
    let written = ["a", "b", "c", "d", "e"].map(|name| site.home.join(name).exists());
    assert_eq!(written, [false; 5]);
}

#[tokio::test]
async fn each_mode_allows_what_it_says() {
    for (mode, expected) in [
        ("read-only", [false, false, false, false]),
        ("workspace-write", [true, true, false, false]),
        ("full-access", [true, true, true, true]),
    ] {
        let site =
            making([bash("touch a ../home/c"), write("b", ""), write(".git/config", "")]).await;
        results(&site, &["--set", &format!("sandbox.mode={mode}")]).await;
        let written = ["a", "b", "../home/c", ".git/config"].map(|it| site.work.join(it).exists());
        assert_eq!(written, expected, "{mode}");
    }
}

#[tokio::test]
async fn the_key_reaches_no_command_and_no_result() {
    let site = making([
        bash("env"),
        bash("cat .env"),
        read(".env"),
        write(".env", "KEY=**************\nMORE=1\n"),
        edit(".env", "KEY=", "MORE=1\nKEY="),
    ])
    .await;
    site.write(".env", format!("KEY={SECRET}\n"));
    let results = results(&site, &[]).await;
    assert!(results[0].contains("PATH=") && !results[0].contains("API_KEY"));
    assert_eq!(results[1..3], ["KEY=**************\n", "1\tKEY=**************\n[end of file]"]);
    assert_eq!(site.read(".env"), format!("MORE=1\nKEY={SECRET}\n"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_runtimes_environment_is_closed_to_commands_and_file_tools() {
    let site = making([
        bash("read -r _ name _ runtime _ < /proc/$PPID/stat; cd /proc/$runtime; cat comm environ"),
        read("link"),
        ("grep", json!({ "pattern": "KEY", "path": "/proc/self" })),
    ])
    .await;
    symlink("/proc/self/environ", site.work.join("link")).unwrap();
    let results = results(&site, &[]).await;
    assert_has(&results[0], "rookery\ncat: environ: Permission denied");
    results[1..].iter().for_each(|result| assert_has(result, "is refused"));
}

#[tokio::test]
async fn file_tools_refuse_a_store_inside_the_workspace() {
    let site =
        making([read("swarm.db"), write("swarm.db-wal", ""), ("glob", json!({ "pattern": "*" }))])
            .await;
    site.write("a", "");
    let results = results(&site, &["--db", "swarm.db"]).await;
    results[..2].iter().for_each(|result| assert_has(result, "is refused"));
    assert_eq!(results[2], "a");
}

#[tokio::test]
async fn a_claude_code_definition_shapes_a_child_and_a_broken_one_is_a_warning() {
    let site = Site::new(|talk| async move {
        let task = json!({ "description": "review", "prompt": "CHILD", "agent": "reviewer" });
        if talk.task() == "ROOT" { next(&talk, &[("subagent", task)]) } else { Say::text("fine") }
    })
    .await;
    let file =
        "---\ndescription: For: reviews\ntools: Read, Grep\nmodel: sonnet\n---\nYou nitpick.";
    site.write("../home/.claude/agents/reviewer.md", file);
    site.write(".rookery/agents/broken.md", "---\nname: broken\n");
    let ran = site.run(&["run", "ROOT"]).await.exits(0);
    assert_has(&ran.stderr, "broken.md is skipped");
    let talk = &site.talks("CHILD")[0];
    let mut tools = talk.tools();
    tools.sort_unstable();
    assert_eq!((tools, talk.model()), (vec!["grep", "read", "report"], "scripted"));
    assert_has(talk.system(), "You nitpick.");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn finished_children_leave_no_process_or_descriptor() {
    let counted = Arc::new(Barrier::new(2));
    let gate = counted.clone();
    let site = Site::new(move |talk| {
        let gate = gate.clone();
        async move {
            match (talk.task(), talk.step()) {
                ("ROOT", 0) => {
                    gate.wait().await;
                    Say::calls((0..40).map(|_| child("CHILD")))
                }
                ("ROOT", _) => never().await,
                _ => next(&talk, &[bash("sleep 600 &"), ("terminal_open", json!({}))]),
            }
        }
    })
    .await;
    let running = site.start(&["run", "ROOT"]);
    let entries = |folder| {
        let folder = format!("/proc/{}/{folder}", running.0.id().unwrap());
        fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path())
    };
    let held = || {
        let children = entries("task").flat_map(|task| fs::read_to_string(task.join("children")));
        let kinds = ["pipe:", "/dev/pt", "pidfd", "landlock"];
        let open = entries("fd").flat_map(fs::read_link);
        let open = open.filter(|it| kinds.iter().any(|kind| it.to_string_lossy().contains(kind)));
        (children.collect::<String>(), open.count())
    };
    until("the first request", async || !site.talks("ROOT").is_empty()).await;
    let baseline = held();
    counted.wait().await;
    until("every child's end", async || site.talks("CHILD").len() == 120).await;
    until("the baseline", async || held() == baseline).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_a_kernel_without_landlock_commands_are_refused() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter, sock_fprog};

    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_landlock_create_ruleset as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let site = making([bash("touch a"), write("b", ""), write("~/c", "")]).await;
    let mut command = site.command(&["run", "ROOT"]);
    // SAFETY: the closure only makes system calls, and the filter outlives them.
    unsafe {
        command.pre_exec(move || {
            let program = sock_fprog { len: 4, filter: filter.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64);
            libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &program);
            Ok(())
        })
    };
    crate::support::Running::from(&mut command).wait().await.exits(0);
    assert_has(&last_results(&site, "ROOT")[0], "set sandbox.mode to full-access");
    assert_eq!(["a", "b", "../home/c"].map(|it| site.work.join(it).exists()), [false, true, false]);
}

#[tokio::test]
async fn a_key_that_is_printed_in_two_pieces_is_masked_in_notices_and_saved_output() {
    let halves = "head -c 7 key; sleep 0.5; tail -c +8 key";
    let job = ("bash", json!({ "command": halves, "run_in_background": true }));
    let site = making([bash(&format!("seq 50000; {halves}")), job]).await;
    site.write("key", SECRET);
    let results = results(&site, &[]).await;
    let masked = "*".repeat(SECRET.len());
    assert!(fs::read_to_string(saved_copy(&results[0])).unwrap().ends_with(&masked));
    assert_has(&site.talks("ROOT").last().unwrap().fresh(), &masked);
}

#[tokio::test]
async fn a_link_put_in_place_of_a_writable_folder_opens_nothing() {
    for swap in ["cd ..; mv work old; ln -s $OUT work", "rmdir build; ln -s $OUT build"] {
        let outside = crate::support::scratch();
        let file = outside.path().join("a").display().to_string();
        let site = making([bash(swap), bash("touch $OUT/b"), write(&file, "")]).await;
        fs::create_dir(site.work.join("build")).unwrap();
        let mut command = site.command(&["run", "ROOT", "--set", "sandbox.writable=['build/']"]);
        command.env("TMPDIR", site.work.parent().unwrap()).env("OUT", outside.path());
        Running::from(&mut command).wait().await.exits(0);
        assert_eq!(last_results(&site, "ROOT")[0], "[no output]");
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0, "{swap}");
    }
}

#[tokio::test]
async fn a_guard_on_bash_leaves_no_other_way_to_run_a_command() {
    for guard in ["tools.approve=bash", "tools.deny=bash", "tools.deny=bash,terminal_*"] {
        let ralph = ("ralph", json!({ "objective": "Go", "check": "true" }));
        let site = making([("terminal_open", json!({})), ralph]).await;
        let results = results(&site, &["--set", guard]).await;
        assert!(!site.talks("ROOT")[0].tools().concat().contains("terminal"));
        assert!(!results[0].contains("pty-1"), "{}", results[0]);
        assert_has(&results[1], "A check needs the bash tool");
    }
}

#[tokio::test]
async fn a_file_with_line_feeds_keeps_them() {
    let site = making([read("a"), write("a", "p\r\nq\r\n"), edit("a", "q", "r\r\ns")]).await;
    site.write("a", "a\nb\n");
    results(&site, &[]).await;
    assert_eq!(site.read("a"), "p\nr\ns\n");
}

#[tokio::test]
async fn a_whole_number_may_have_a_decimal_point() {
    let with = |timeout: f64| ("bash", json!({ "command": "echo ran", "timeoutMs": timeout }));
    let results = results(&making([with(60_000.0), with(0.5)]).await, &[]).await;
    assert_eq!(results[0], "ran\n");
    assert_has(&results[1], "Invalid arguments: timeoutMs");
}

#[tokio::test]
async fn a_pause_lets_a_background_command_finish() {
    let job = json!({ "command": "until [ -e go ]; do sleep 0.05; done; echo built", "run_in_background": true });
    let site = Site::new(move |talk| {
        ready(match talk.step() {
            0 => Say::call("bash", job.clone()),
            _ if talk.header("x-api-key") == Some("expired") => Say::status(401, "no"),
            _ => Say::text("done"),
        })
    })
    .await;
    let running = Running::from(site.command(&["run", "ROOT"]).env("ANTHROPIC_API_KEY", "expired"));
    until("the pause", async || site.json(&["ls"]).await[0]["status"] == "paused").await;
    site.write("go", "");
    running.wait().await.exits(3);
    site.ok(&["resume"]).await;
    assert_has(&site.talks("ROOT").last().unwrap().heard(), "exit code 0\nbuilt");
}

#[tokio::test]
async fn a_command_is_read_once_and_its_own_killer_gets_no_notice() {
    let site = Site::new(async |talk: Talk| {
        let on_job = |tool| Say::call(tool, json!({ "job_id": ids(talk.results()[0])[0] }));
        match talk.step() {
            0 => Say::call(
                "bash",
                json!({ "command": "echo ready; sleep 600", "run_in_background": true }),
            ),
            _ if !talk.heard().contains("ready") => on_job("job_output"),
            _ if talk.fresh().contains("ready") => on_job("job_kill"),
            _ if talk.fresh() == "Killed." => on_job("job_output"),
            _ => Say::text(talk.fresh()),
        }
    })
    .await;
    let answer = site.ok(&["run", "ROOT"]).await;
    assert!(!answer.contains("ready") && !answer.contains("rookery:ended"), "{answer}");
    assert_eq!(site.json(&["results"]).await["status"], "aborted");
}

#[tokio::test]
async fn a_long_line_shows_its_match_and_no_part_of_a_key() {
    let grep = |include| ("grep", json!({ "pattern": "needle", "include": include }));
    let site =
        making([grep("*.txt"), grep("!*.js"), grep("*.txt,*.js"), write("folder/", "")]).await;
    site.write("a.txt", format!("{}needle{}{SECRET} more", "x".repeat(900), "y".repeat(360)));
    site.write("AGENTS.md", format!("Use {SECRET}."));
    let results = results(&site, &[]).await;
    assert_eq!(
        results[0],
        format!("a.txt\n1:…{}needle{}*********…", "x".repeat(125), "y".repeat(360))
    );
    assert_eq!(results[1..3], ["Give one positive glob, such as *.{ts,js}."; 2]);
    assert_has(&results[3], "names a folder");
    assert_has(site.talks("ROOT")[0].system(), "Use **************.");
}
