//! The `terminal_*` tools, on real pseudo-terminals.

use rookery::testing::Say;
use serde_json::json;

use crate::support::{Site, assert_has, child, never, until};
use crate::workspace::{Call, bash, gone, last_results, making, next, pid_in, results};

fn open() -> Call {
    ("terminal_open", json!({ "type": "shell", "name": "main" }))
}

fn send(text: &str) -> Call {
    ("terminal_send", json!({ "sessionId": "pty-1", "text": text }))
}

fn send_as_job(text: &str) -> Call {
    ("terminal_send", json!({ "sessionId": "pty-1", "text": text, "run_in_background": true }))
}

fn signal(name: &str) -> Call {
    ("terminal_signal", json!({ "sessionId": "pty-1", "signal": name }))
}

#[tokio::test]
async fn a_terminal_keeps_its_state_and_takes_answers() {
    let site = making([
        open(),
        send(r"test -t 0 && printf '\e[31mred\e[0m\n'"),
        send("read -p 'name? ' name"),
        send("Rook!"),
        send("echo hello $name"),
        ("terminal_read", json!({ "sessionId": "main", "offset": 1, "count": 1 })),
        send("touch ~/outside"),
        signal("SIGKILL"),
        send("exit 7"),
        ("terminal_list", json!({})),
    ])
    .await;
    let results = results(&site, &[]).await;
    assert_eq!(results[0], "Opened a terminal with sessionId pty-1.");
    assert!(results[1].ends_with("\nred\n$ \n[the shell is ready]"), "{}", results[1]);
    assert_eq!(
        results[2..6],
        [
            "read -p 'name? ' name\nname? \n[still running, or waiting for input]",
            "Rook!\n$ \n[the shell is ready]",
            "echo hello $name\nhello Rook!\n$ \n[the shell is ready]",
            "hello Rook!\n[5 lines come before these, and 1 after]",
        ]
    );
    assert_has(&results[6], "sandbox.writable");
    assert_eq!(
        results[7..],
        [
            "Only the shell is running. Use terminal_close.",
            "exit 7\nexit\n[the shell has ended with exit code 7]",
            "pty-1 (main): ended with exit code 7",
        ]
    );
}

#[tokio::test]
async fn a_send_in_the_background_ends_when_its_program_is_signalled() {
    let site = making([
        open(),
        send_as_job("sh -c 'echo $((6 * 7)); echo $$ > pid; exec sleep 600'"),
        bash("until [ -s pid ]; do sleep 0.05; done"),
        signal("SIGINT"),
    ])
    .await;
    site.ok(&["run", "ROOT"]).await;
    let heard = site.talks("ROOT").last().unwrap().heard();
    assert!(heard.contains("the shell is ready\n") && heard.contains("\n42\n"), "{heard}");
}

#[tokio::test]
async fn a_terminal_is_its_openers_alone_and_ends_with_it() {
    let leave = |file| send(&format!("nohup sleep 600 & echo $! > {file}"));
    let site = Site::new(move |talk| async move {
        let close = ("terminal_close", json!({ "sessionId": "pty-1" }));
        match (talk.task(), talk.step()) {
            ("ROOT", 4) if !talk.heard().contains("done") => Say::text("waiting"),
            ("ROOT", 4..) => never().await,
            ("ROOT", _) => next(&talk, &[open(), leave("root"), child("CHILD"), send("true")]),
            _ => next(
                &talk,
                &[send("true"), open(), leave("closed"), close, open(), {
                    let (name, mut arguments) = leave("child");
                    arguments["sessionId"] = "pty-2".into();
                    (name, arguments)
                }],
            ),
        }
    })
    .await;
    let running = site.start(&["run", "ROOT"]);
    gone(pid_in(&site, "closed").await).await;
    gone(pid_in(&site, "child").await).await;
    until("the child's end", async || site.talks("CHILD").len() == 7).await;
    assert_has(&last_results(&site, "CHILD")[0], "You have no terminal pty-1");
    let roots = pid_in(&site, "root").await;
    rustix::process::test_kill_process(roots).unwrap();
    running.crash().await;
    gone(roots).await;
}

#[tokio::test]
async fn a_send_in_the_background_takes_no_output_from_a_later_one() {
    let asks = send_as_job("touch asking; read word; echo got-$word");
    let waits = bash("until [ -e asking ]; do sleep 0.05; done");
    let site = making([open(), asks, waits, send("it")]).await;
    assert_has(&results(&site, &[]).await[3], "got-it");
}
