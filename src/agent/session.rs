//! A turn that a [`Session`] runs: an external agent's, or a background command's.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::check::{Verdict, check};
use super::schema::{self, AnswerSchema};
use super::{Services, cut_short, exit_for, prompt};
use crate::ports::{
    Act, Exit, LogQuery, Scope, Session, SessionContext, StartError, StartRequest, TreeContext,
    first_turn,
};
use crate::tree::{Activation, Duty};
use crate::types::{Activity, AgentId, AgentKind, Entry, Mail, Outcome, Profile, Result, State};

/// How long a session has to end its turn once it is told to.
const CANCEL_GRACE: Duration = Duration::from_secs(8);

/// How long a pause waits for a command. A dev server must not hold it up for ever.
const PAUSE_GRACE: Duration = Duration::from_secs(10);

const JOB_CUT_OFF: &str = "cut off: the runtime stopped before it had ended, and it was not \
started again. Its outcome is unknown; job_output has what it printed";
const RUN_CUT_OFF: &str = "cut off: the runtime stopped while it worked. Its outcome is unknown, \
    and it was not run again";

/// What a provider is told of a child.
pub(crate) fn start_request(
    tree: &TreeContext,
    label: &str,
    worktree: Option<AgentId>,
    profile: &Profile,
    continuable: bool,
    conversation: Option<String>,
) -> Arc<StartRequest> {
    Arc::new(StartRequest {
        label: label.to_owned(),
        workspace: tree.workspace(worktree, profile),
        model: profile.model.clone(),
        persona: profile.persona.clone(),
        instructions: tree.instructions.clone(),
        tools: profile.tools.and(&tree.settings.tools.unattended()),
        output_schema: profile.schema.clone(),
        continuable,
        conversation,
    })
}

pub(super) async fn run(
    scope: &Scope,
    services: &Services,
    Activation { state, duty, .. }: Activation,
    handed: Option<Box<dyn Session>>,
) -> Exit {
    let mut session = tokio::select! {
        biased;
        () = scope.cancel.cancelled() => return Exit::Ended(Outcome::cancelled()),
        opened = open(scope, services, &state, handed) => match opened {
            Ok(session) => session,
            Err(exit) => return exit,
        },
        () = scope.context().drain.cancelled() => return Exit::Yielded,
    };
    let declined = Mutex::default();
    let cx = SessionContext { scope, declined: &declined };
    let exit = async {
        let prompt = prompt(scope, &state, duty).await?;
        let schema = services.schema(&scope.profile)?;
        if scope.descriptor.kind == AgentKind::External {
            match cx.within_budget() {
                Ok(()) => drop(scope.act(Act::Dispatched).await?),
                Err(pause) => return Ok(Exit::Paused(pause)),
            }
        }
        Ok(supervise(scope, converse(cx, &mut *session, prompt, schema)).await)
    };
    let mut exit = exit.await.unwrap_or_else(exit_for);
    session.close().await;
    if let Exit::Ended(outcome) = &mut exit {
        outcome.declined.extend(declined.into_inner());
    }
    exit
}

async fn open(
    scope: &Scope,
    services: &Services,
    state: &State,
    handed: Option<Box<dyn Session>>,
) -> Result<Box<dyn Session>, Exit> {
    let descriptor = &scope.descriptor;
    let was_dispatched = state.turn.as_ref().is_some_and(|turn| turn.dispatched);
    let can_continue = descriptor.continuable && state.conversation.is_some();
    match handed {
        Some(session) => return Ok(session),
        None if descriptor.kind == AgentKind::Command => {
            return Err(Exit::Ended(Outcome::failed(JOB_CUT_OFF)));
        }
        None if was_dispatched && !can_continue => {
            return Err(Exit::Ended(Outcome::failed(RUN_CUT_OFF)));
        }
        None => {}
    }
    let tree = scope.context();
    let provider =
        services.providers.get(&descriptor.provider, &tree.settings).map_err(exit_for)?;
    let request = start_request(
        tree,
        &descriptor.label,
        descriptor.worktree_owner(),
        &scope.profile,
        descriptor.continuable,
        state.conversation.clone(),
    );
    scope.progress(Activity::other("starting"));
    provider.open(request).await.map_err(|error| match error {
        StartError::Paused(pause) => Exit::Paused(pause),
        StartError::Refused(_) | StartError::Failed(_) => Exit::Ended(Outcome::failed(error)),
    })
}

/// The text of the mail that began the open turn.
async fn prompt(scope: &Scope, state: &State, duty: Duty) -> Result<String> {
    if let Duty::Begin(mail) = duty {
        return Ok(Mail::joined(mail));
    }
    let log = scope.tree.log(LogQuery::at(scope.seat.agent, state.turn_from));
    let task = Mail::joined(first_turn(log).await?.unwrap_or_default().1);
    let was_dispatched = state.turn.as_ref().is_some_and(|turn| turn.dispatched);
    Ok(if was_dispatched { prompt::cut_off_by_restart(&task) } else { task })
}

/// Lets `work` run until it ends, or until it must. Then it has a moment to say how far it came.
async fn supervise(scope: &Scope, work: impl Future<Output = Exit>) -> Exit {
    let is_command = scope.descriptor.kind == AgentKind::Command;
    let mut work = pin!(work);
    let outstays_pause = async {
        scope.context().drain.cancelled().await;
        tokio::time::sleep(PAUSE_GRACE).await;
    };
    let cut = tokio::select! {
        exit = &mut work => return exit,
        outcome = cut_short(scope) => outcome,
        () = outstays_pause, if is_command => Outcome::failed(JOB_CUT_OFF),
    };
    scope.cancel.cancel();
    Exit::Ended(match tokio::time::timeout(CANCEL_GRACE, work).await {
        Ok(Exit::Ended(last)) => cut.with_text(last.text),
        _ => cut,
    })
}

/// Prompts the session until its answer fits the schema and passes the check, or cannot.
async fn converse(
    cx: SessionContext<'_>,
    session: &mut dyn Session,
    mut prompt: String,
    schema: Option<AnswerSchema>,
) -> Exit {
    let (scope, mut misses, mut attempts) = (cx.scope, 0, 0);
    loop {
        let mut answer = match session.turn(&prompt, cx).await {
            Ok(outcome) if outcome.is_completed() && !scope.cancel.is_cancelled() => outcome,
            Ok(outcome) => return Exit::Ended(outcome),
            Err(pause) => return Exit::Paused(pause),
        };
        let fit = schema.as_ref().map_or(Ok(()), |schema| {
            let value = answer.value.take().map_or_else(|| parse(&answer.text), Ok)?;
            schema.validate(answer.value.insert(value))
        });
        let verdict = match fit {
            Ok(()) => {
                attempts += 1;
                check(scope, answer, attempts).await
            }
            Err(faults) if misses < schema::RETRIES => {
                misses += 1;
                Verdict::Again(prompt::misfit(&faults))
            }
            Err(faults) => {
                let cause = format!(
                    "no answer fitted the output schema in {} attempts: {faults}",
                    misses + 1
                );
                Verdict::Final(Outcome::failed(cause).with_text(answer.answer()))
            }
        };
        match verdict {
            Verdict::Final(outcome) => return Exit::Ended(outcome),
            Verdict::Again(text) => {
                drop(scope.submit(vec![Entry::Reminder { text: text.clone() }], Act::Record));
                prompt = text;
            }
        }
    }
}

/// The JSON in an answer, which models like to put in a code fence.
fn parse(text: &str) -> Result<serde_json::Value, String> {
    let fenced = text.trim().strip_prefix("```").and_then(|text| text.strip_suffix("```"));
    let json = fenced.map_or(text, |inside| inside.trim_start_matches("json"));
    serde_json::from_str(json).map_err(|error| format!("it is not JSON ({error})"))
}
