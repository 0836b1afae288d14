//! Getting an agent's history back, from as little of its log as possible.

use futures::TryStreamExt;

use super::Services;
use super::history::{History, latest_compaction};
use crate::model::Route;
use crate::ports::{LogQuery, Scope};
use crate::tree::Duty;
use crate::types::{Entry, Logged, Result, Seq, Span, State};

pub(super) async fn recall(
    scope: &Scope,
    services: &Services,
    route: &Route,
    state: &State,
    duty: Duty,
) -> Result<History> {
    let agent = scope.seat.agent;
    let shelved = services.unshelve(agent).filter(|history| history.suits(route));
    let mut history = match (duty, shelved, &state.turn) {
        (Duty::Begin(mail), Some(mut history), _) if history.turns + 1 == state.turns => {
            history.apply(&Entry::TurnStarted { mail });
            history
        }
        (Duty::Begin(mail), ..) if state.turns == 1 => {
            let mut history = seed(scope, services, route).await?;
            history.apply(&Entry::TurnStarted { mail });
            history
        }
        (Duty::Continue, Some(mut history), Some(turn)) if history.turns == state.turns => {
            let mut since = scope.tree.log(LogQuery::agent(agent).after(turn.reply_at));
            while let Some(logged) = since.try_next().await? {
                history.apply(&logged.entry);
            }
            history
        }
        _ => fold(scope, route, read_log(scope, state.context_from).await?),
    };
    history.turns = state.turns;
    Ok(history)
}

/// What a new agent knows before its first message.
async fn seed(scope: &Scope, services: &Services, route: &Route) -> Result<History> {
    let (agent, spans) = (scope.seat.agent, &scope.descriptor.seed);
    if spans.is_empty() {
        return Ok(History::new(agent, route.clone()));
    }
    let mut latest = services.seed.lock().await;
    let seed = match latest.take() {
        Some((same, history)) if same == *spans && history.suits(route) => history,
        _ => fold(scope, route, read(scope, spans).await?),
    };
    Ok(latest.insert((spans.clone(), seed)).1.forked(agent))
}

pub(super) fn fold(scope: &Scope, route: &Route, log: Vec<Logged>) -> History {
    History::replay(scope.seat.agent, route.clone(), &latest_compaction(&log), log)
}

/// The entries of the agent's history from `from` on, a fork's inherited ones included.
pub(super) async fn read_log(scope: &Scope, from: Seq) -> Result<Vec<Logged>> {
    read(scope, &scope.descriptor.history(scope.seat.agent, from, Seq(u64::MAX))).await
}

async fn read(scope: &Scope, spans: &[Span]) -> Result<Vec<Logged>> {
    let mut log = Vec::new();
    for span in spans {
        let query = LogQuery::agent(span.agent).starting_at(span.from).until(span.to);
        log.extend(scope.tree.log(query).try_collect::<Vec<_>>().await?);
    }
    Ok(log)
}
