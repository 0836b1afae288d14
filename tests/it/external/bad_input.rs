//! Programs that are missing, misbehave or die. Each ends with a report and leaves no process.

use rookery::{Outcome, StopReason};

use super::Lab;
use crate::support::{SECRET, assert_has, until};

const ALL: [&str; 4] = ["acp", "codex", "claude-code", "dsh-sdk"];

/// Why `script` could not be started as `provider`.
async fn start_failure(provider: &'static str, script: &str, settings: &[&str]) -> String {
    let lab = Lab::stub(provider, script, settings).await;
    // With no handshake, its start is part of its first turn.
    if provider == "claude-code" {
        let outcome = lab.run(lab.task("go")).await;
        lab.leaves_no_process().await;
        return outcome.error.unwrap();
    }
    let refusal = lab.refusal(lab.task("go")).await;
    lab.leaves_no_process().await;
    assert_eq!(lab.runtime.tree(lab.root.tree()).await.unwrap().agents, 1, "a child is left");
    refusal
}

/// What comes of an ACP agent that runs `script` once it has its prompt.
async fn turn(script: &str, settings: &[&str]) -> Outcome {
    let lab = Lab::stub("acp", &format!("acp; {script}"), settings).await;
    let outcome = lab.run(lab.task("go")).await;
    lab.leaves_no_process().await;
    outcome
}

#[tokio::test]
async fn a_missing_program_is_named_with_its_setting() {
    for provider in ALL {
        let setting = |program| format!("providers.{provider}.command={program}");
        let lab = Lab::stub(provider, "", &[&setting("no-such-agent")]).await;
        let by_name = lab.refusal(lab.task("go")).await;
        let by_path = start_failure(provider, "", &[&setting("/no-such-agent")]).await;
        assert_has(&by_name, "`no-such-agent` is not on PATH");
        assert_has(&by_path, "exit code 127");
        for refusal in [by_name, by_path] {
            assert_has(&refusal, &format!("set providers.{provider}.command"));
        }
    }
}

#[tokio::test]
async fn a_usage_error_gives_the_stage_the_exit_code_and_standard_error() {
    for provider in ALL {
        assert_eq!(
            start_failure(provider, "say 'unknown option' >&2; exit 2", &[]).await,
            format!("{provider} failed at initialize: it ended (exit code 2: unknown option)")
        );
    }
}

#[tokio::test]
async fn a_program_that_never_becomes_ready_is_ended_even_if_it_ignores_signals() {
    for (provider, script) in [
        ("codex", "cat >/dev/null"),
        ("claude-code", "cat >/dev/null"),
        ("acp", "trap '' TERM; sleep 999"),
    ] {
        let setting = format!("providers.{provider}.start_timeout_s=0.3");
        let refusal = start_failure(provider, script, &[&setting]).await;
        assert_has(&refusal, "at initialize: it made no progress in 0.3 s (start_timeout_s)");
    }
}

#[tokio::test]
async fn output_without_end_is_cut_off_whatever_its_shape() {
    let endless = [
        ("yes garbage", "over 1000 lines that are not JSON"),
        ("cat /dev/zero", "a line of over 32 MiB"),
        ("yes '{}'", "prints without end"),
        (r#"yes "$(chunk '')""#, "prints without end"),
        (r#"yes "$(printf '{"method":"m","id":"%0100000d"}' 0)""#, "64 MiB of input unread"),
        ("yes ''", "prints without end"),
        ("yes \"$(chunk $(printf %050000d 0))\"", "said over 16 MiB"),
    ];
    for (script, cause) in endless {
        let outcome = turn(script, &[]).await;
        assert_eq!((outcome.stop_reason, &*outcome.text), (StopReason::Error, ""), "{script}");
        assert_has(&outcome.error.unwrap(), cause);
    }
}

#[tokio::test]
async fn keep_alives_do_not_hold_off_the_deadline() {
    let script = r#"while :; do say '{"method":"ping"}'; sleep 0.05; done"#;
    let outcome = turn(script, &["providers.acp.idle_timeout_s=0.5"]).await;
    assert_has(&outcome.error.unwrap(), "at turn: it made no progress in 0.5 s (idle_timeout_s)");

    let script =
        r#"while :; do say '{"type":"stream_event","event":{"type":"ping"}}'; sleep 0.05; done"#;
    let lab = Lab::stub("claude-code", script, &["providers.claude-code.idle_timeout_s=0.5"]).await;
    assert_has(&lab.run(lab.task("go")).await.error.unwrap(), "at turn: it made no progress");
}

#[tokio::test]
async fn tool_calls_without_end_meet_the_step_limit() {
    let script =
        r#"yes "$(update '{"sessionUpdate":"tool_call","toolCallId":"c","title":"dig"}')""#;
    assert_has(&turn(script, &["limits.max_steps=1"]).await.error.unwrap(), "limits.max_steps");
}

#[tokio::test]
async fn death_mid_turn_keeps_the_partial_text_though_a_grandchild_holds_the_pipe() {
    let outcome = turn("chunk half; setsid sleep 999 & say boom >&2; kill -9 $$", &[]).await;
    let cause = "acp failed at turn: it ended (exit code 137 (signal 9): boom)";
    assert_eq!(outcome, Outcome::failed(cause).with_text("half"));
}

#[tokio::test]
async fn chatter_on_either_stream_and_a_background_process_do_not_spoil_an_answer() {
    let script = r#"
        head -c 1000000 /dev/zero >&2; printf 'a banner \377\r\n'; sleep 999 &
        update '{"sessionUpdate":"from_the_future"}'; chunk 'the '; chunk answer; end; hear"#;
    assert_eq!(turn(script, &[]).await, Outcome::completed("the answer"));
}

#[tokio::test]
async fn a_long_prompt_and_a_full_output_pipe_do_not_wait_on_each_other() {
    let script = r#"
        hear; reply '{"protocolVersion":1}'; hear; reply '{"sessionId":"s"}'
        yes '{}' | head -n 50000; head -n 1 | wc -c >size; chunk read; line='"id":3'; end"#;
    let lab = Lab::stub("acp", script, &[]).await;
    assert_eq!(lab.run(lab.task("x".repeat(1 << 20))).await, Outcome::completed("read"));
    assert!(lab.site.read("size").trim().parse::<usize>().unwrap() > 1 << 20);
}

#[tokio::test]
async fn silence_is_no_answer() {
    assert_eq!(turn("end", &[]).await, Outcome::failed("acp ended its turn with no answer"));
}

#[tokio::test]
async fn a_program_that_ignores_its_cancel_is_ended_anyway() {
    let script = "acp; chunk half; trap '' TERM; touch working; sleep 999";
    let lab = Lab::stub("acp", script, &[]).await;
    let run = lab.spawn(lab.task("go")).await.unwrap();
    until("it works", async || lab.site.work.join("working").exists()).await;
    run.dispose().await.unwrap();
    let outcome = run.result().await.unwrap();
    assert_eq!((outcome.stop_reason, &*outcome.text), (StopReason::Aborted, "half"));
    lab.leaves_no_process().await;
}

#[tokio::test]
async fn it_gets_only_its_own_credentials_and_they_reach_no_report() {
    let settings =
        ["providers.acp.env.ITS_TOKEN=its-own-secret", "sandbox.pass_env=ANTHROPIC_API_KEY"];
    let script = r#"env >env; chunk "mine is $ITS_TOKEN"; say "bad $ITS_TOKEN" >&2; exit 1"#;
    let lab = Lab::stub("acp", &format!("acp; {script}"), &settings).await;
    let cause = "acp failed at turn: it ended (exit code 1: bad $ITS_TOKEN)";
    assert_eq!(
        lab.run(lab.task("go")).await,
        Outcome::failed(cause).with_text("mine is $ITS_TOKEN")
    );
    assert_has(&lab.site.read("env"), "ITS_TOKEN=its-own-secret");
    assert!(!lab.site.read("env").contains(SECRET));
}

#[tokio::test]
async fn no_other_user_can_open_its_temporary_folder() {
    let script = r#"ls -ld "$CLAUDE_CODE_TMPDIR" >&2; exit 1"#;
    assert_has(&start_failure("claude-code", script, &[]).await, "drwx------");
}

#[tokio::test]
async fn an_expired_login_pauses_the_tree_until_it_is_resumed() {
    let at_start = "say 'Not logged in' >&2; exit 1";
    let mid_turn = r#"acp; refuse '{"code":-32000,"message":"Authentication required"}'; hear"#;
    for expired in [at_start, mid_turn] {
        let script = format!("[ -e login ] || {{ {expired}; }}; acp; chunk back; end");
        let lab = Lab::stub("acp", &script, &[]).await;
        let child = lab.converse(lab.task("go")).await;
        assert_has(&lab.settle().await.unwrap(), "Log in to acp again");
        lab.leaves_no_process().await;

        lab.site.write("login", "");
        lab.runtime.resume(lab.root.tree()).await.unwrap();
        assert_eq!(lab.settle().await, None);
        assert_eq!(lab.outcome(child).await, Outcome::completed("back"));
    }
}
