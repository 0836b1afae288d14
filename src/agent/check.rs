//! Holding an answer against a command that must pass.

use super::prompt;
use crate::ports::{Act, Scope};
use crate::process;
use crate::types::{Activity, Outcome};

/// Answers that may be tried against a `check` command.
const CHECK_ATTEMPTS: u32 = 3;

/// What becomes of an answer.
pub(super) enum Verdict {
    Final(Outcome),
    /// The agent is told this, and answers again.
    Again(String),
}

/// Holds answer number `attempt` against the agent's `check` command, if it has one.
pub(super) async fn check(scope: &Scope, answer: Outcome, attempt: u32) -> Verdict {
    let Some(command) = &scope.profile.check else { return Verdict::Final(answer) };
    drop(scope.act(Act::Running(Activity::other("check"))));
    let process::Finished { success, output } =
        Box::pin(process::check(&scope.workspace, command, &scope.descriptor.check_env)).await;
    if success {
        Verdict::Final(answer)
    } else if attempt < CHECK_ATTEMPTS {
        Verdict::Again(prompt::check_failed(command, &output))
    } else {
        let cause = format!("the check still fails after {attempt} attempts:\n{output}");
        Verdict::Final(Outcome::failed(cause).with_text(answer.answer()))
    }
}
