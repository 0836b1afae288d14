//! What the tree says to models and to the operator.

use crate::types::text::envelope;
use crate::types::{AgentId, AgentKind, AgentStatus, Descriptor, Halt, Node, Outcome, StopReason};

pub(super) const INTERRUPTED_BY_OPERATOR: &str = "interrupted by the operator";
pub(super) const STOPPED: &str = "stopped by the operator";
pub(super) const NO_LONGER_AWAITED: &str = "cancelled, because the turn that waited for it ended";
pub(super) const PAUSED_FOR_APPROVAL: &str = "killed, because the tree paused for an approval";
pub(super) const REPLACED: &str = "replaced by a new attempt";
pub(super) const REPORTED: &str = "Reported to your parent.";

pub(super) fn started(id: AgentId, child: &Descriptor) -> String {
    if child.kind.is_job() {
        format!("Started job {}. You will be told when it ends.", id.as_job())
    } else if child.forked && child.seed.is_empty() {
        format!("Started {id}, with no history: you have no completed turn yet.")
    } else {
        format!("Started {id}. You will be told when it ends.")
    }
}

pub(super) fn sent(to: AgentId, steer: bool) -> String {
    let when = if steer { "at its next step" } else { "as a turn of its own" };
    format!("Sent. {to} will read it {when}, and you will be told when it ends.")
}

pub(super) fn interrupting(target: AgentId, status: AgentStatus) -> String {
    match status {
        AgentStatus::Ready => format!("{target} had already ended."),
        _ => format!("Interrupted {target}. Its background children run on."),
    }
}

pub(super) fn killing(status: AgentStatus, halt: Halt) -> String {
    match status {
        AgentStatus::Ready => "It had already ended.".into(),
        _ if halt == Halt::Discarded => "Killed.".into(),
        _ => "Killed. You will be told when it has ended.".into(),
    }
}

pub(super) fn denied(reason: &str) -> String {
    let reason = if reason.is_empty() { "no reason given" } else { reason };
    format!("The operator denied this call ({reason}), so it did not run. Do not repeat it.")
}

pub(super) fn retry(last: Option<&Outcome>) -> String {
    let how = last.map(|outcome| outcome.stop_reason).unwrap_or_default();
    format!("Your last turn ended early ({how}). Continue from where it stopped.")
}

pub(super) fn left_parked(count: usize) -> String {
    format!("{count} message(s) are still parked after an interrupt or a failed turn")
}

/// The runtime's own account of an ending. It holds none of the child's text.
pub(super) fn status(node: &Node) -> String {
    let mut status = node.state.stop_reason.unwrap_or_default().to_string();
    let is_isolated = node.descriptor.worktree_owner() == Some(node.id);
    match node.answers.last().and_then(|last| last.branch.as_ref()) {
        Some(branch) => status += &format!("; its changes are on branch {branch}"),
        // After a failure, the cause says where the work is.
        None if is_isolated && node.state.stop_reason != Some(StopReason::Error) => {
            status += "; it left no branch";
        }
        None => {}
    }
    if node.descriptor.forked && node.descriptor.seed.is_empty() {
        status += "; it started with no history, because you had no completed turn";
    }
    if node.descriptor.continuable && node.inbox.messages() > 0 {
        status +=
            &format!("; {} parked message(s) wait until you send again", node.inbox.messages());
    }
    status
}

pub(super) fn answers(answers: &[Outcome]) -> String {
    let said = |outcome: &Outcome| match (&outcome.error, outcome.answer()) {
        (None, answer) if answer.is_empty() => "(no answer)".to_owned(),
        (None, answer) => answer,
        (Some(cause), partial) if partial.is_empty() => format!("{}: {cause}", outcome.stop_reason),
        (Some(cause), partial) => {
            format!(
                "{}: {cause}\nPartial output, not a finished answer:\n{partial}",
                outcome.stop_reason
            )
        }
    };
    let render = |outcome: &Outcome| match outcome.declined.join("\n- ") {
        none if none.is_empty() => said(outcome),
        list => {
            format!("{}\n\nIt asked for these, and they were declined:\n- {list}", said(outcome))
        }
    };
    match answers {
        [only] => render(only),
        all => {
            let numbered = all.iter().enumerate().map(|(i, outcome)| {
                format!("[answer {} of {}]\n{}", i + 1, all.len(), render(outcome))
            });
            numbered.collect::<Vec<_>>().join("\n\n")
        }
    }
}

pub(super) fn foreground_result(node: &Node) -> String {
    let from = node.descriptor.kind.name(node.id);
    let attributes = format!(r#" from="{from}" status="{}""#, status(node));
    envelope("answer", &attributes, &answers(&node.answers))
}

pub(super) fn too_deep(depth: u32, max: u32, is_tree_limit: bool) -> String {
    let setting = if is_tree_limit { "limits.max_depth" } else { "this agent's max_depth" };
    format!("a child would be at depth {depth}, and {setting} is {max}. Do this work yourself.")
}

pub(super) fn too_many_agents(max: u32) -> String {
    format!(
        "this tree has started all the {max} children that limits.max_agents allows. Do this work \
         yourself."
    )
}

pub(super) fn too_many_jobs(max: usize) -> String {
    format!(
        "{max} background commands are running, which is all that jobs.max_running allows. Wait \
         for one or kill one."
    )
}

pub(super) fn too_many_messages(to: AgentId, max: u32) -> String {
    format!(
        "{to} has had the {max} messages that limits.max_wakes allows. Finish with what you have."
    )
}

pub(super) fn too_many_job_wakes(max: u32) -> String {
    format!("jobs woke it {max} times in a row, which is all that limits.max_wakes allows")
}

pub(super) fn inbox_full(to: AgentId) -> String {
    format!("the inbox of {to} is full, so this was not delivered. Try again later.")
}

pub(super) fn takes_no_messages(to: AgentId, kind: AgentKind) -> String {
    match kind {
        AgentKind::Agent | AgentKind::External => {
            format!("{to} is one-shot and takes no messages. Start a new agent instead.")
        }
        _ => format!("{to} is a {kind} and takes no messages"),
    }
}

pub(super) fn was_stopped(to: AgentId) -> String {
    format!("the operator stopped {to}, so it takes no more messages. Do not restart its work.")
}

pub(super) fn cannot_steer(to: AgentId) -> String {
    format!(
        "UNSUPPORTED_CAPABILITY: {to} is an external agent and cannot be steered; send without \
         steer"
    )
}

pub(super) fn not_your_child(id: AgentId) -> String {
    format!("unauthorized: only its direct parent may do that to {id}")
}

pub(super) fn not_below(id: AgentId) -> String {
    format!("unauthorized: {id} is not one of your descendants")
}

pub(super) fn lingered(seconds: f64) -> String {
    format!(
        "killed, because it still ran {seconds} s after its owner went idle (jobs.linger_s). Your \
         next message replaces your answer, so give that again in full"
    )
}

pub(super) fn crashed(restarts: usize, panic: &str) -> String {
    format!("it panicked, and again after each of {restarts} restarts: {panic}")
}

pub(super) fn awaiting_approvals(count: usize) -> String {
    format!("{count} tool call(s) wait for approval")
}
