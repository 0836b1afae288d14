//! Slots: order, release, and narrowing under a rate limit.

use std::time::Duration;

use futures::future::join_all;
use futures::{FutureExt, poll};
use tokio::sync::Semaphore;

use super::gate::{Gate, Slot};
use super::*;

/// Every slot that is free now.
fn take_all(gate: &Gate) -> Vec<Slot<'_>> {
    let agent = Agent::default();
    std::iter::from_fn(|| gate.enter(&agent).now_or_never()?.ok()).collect()
}

#[tokio::test]
async fn requests_queue_in_order_and_only_those_that_wait_say_so() {
    let (server, route) = serve(CHAT, &["limits.max_running=1"], in_turn([Say::text("hi")])).await;
    let tasks = ["0", "1", "2", "3", "4"];
    let queued = join_all(tasks.map(async |task| {
        let agent = Agent::default();
        ask_as(&agent, &route, &[user(task)], 1).await.unwrap();
        agent.told().activities[0] == "queued"
    }));
    assert_eq!(queued.await, [false, true, true, true, true]);
    assert_eq!(server.talks().iter().map(Talk::task).collect::<Vec<_>>(), tasks);
}

#[tokio::test]
async fn dropping_a_request_closes_its_socket_bills_it_and_frees_its_slot() {
    let steps = [Say::text("a b c d e f").chunks(9).stall(), Say::text("next")];
    let (server, route) = serve(CHAT, &["limits.max_running=1"], in_turn(steps)).await;
    let (agent, history) = (Agent::default(), history(&[]));
    tokio::select! {
        reply = ask_as(&agent, &route, &history, 100) => panic!("{reply:?}"),
        () = agent.until(|told| !told.text.is_empty()) => {}
    }
    assert!(matches!(agent.told().spent[..], [Usage { input: 100, estimated: true, .. }]));
    server.talks()[0].gone().await;
    assert_eq!(ask(&route, &[]).await.unwrap().text(), "next");
}

#[tokio::test]
async fn a_drain_empties_the_queue_and_lets_the_request_in_flight_finish() {
    let (server, route) = serve(CHAT, &["limits.max_running=1"], in_turn([Say::text("hi")])).await;
    let (agent, history) = (Agent::default(), history(&[]));
    let [mut flying, mut queued] = [(); 2].map(|()| Box::pin(ask_as(&agent, &route, &history, 1)));
    assert!(poll!(&mut flying).is_pending() && poll!(&mut queued).is_pending());
    agent.drain.cancel();
    assert_eq!(queued.await, Err(Fault::Drained));
    assert_eq!(flying.await.unwrap().text(), "hi");
    assert_eq!(ask_as(&agent, &route, &history, 1).await, Err(Fault::Drained));
    assert_eq!(server.talks().len(), 1);
}

#[tokio::test]
async fn refusals_that_come_together_halve_the_width_once_and_replies_restore_it() {
    let gate = Gate::new(16);
    take_all(&gate).iter().for_each(|slot| slot.refused(Some(Duration::ZERO)));
    let widths = (0..9).map(|_| {
        let slots = take_all(&gate);
        slots.iter().for_each(Slot::served);
        slots.len()
    });
    assert_eq!(widths.collect::<Vec<_>>(), [8, 10, 13, 13, 13, 13, 16, 16, 16]);
}

#[tokio::test]
async fn a_swarm_adapts_to_a_rate_limit_and_uses_up_no_retry() {
    let capacity = Arc::new(Semaphore::new(4));
    let model = ScriptedModel::new(move |_| {
        let room = capacity.clone().try_acquire_owned();
        async move {
            let Ok(_room) = room else {
                return Say::status(429, "slow down").retry_after(Duration::from_millis(20));
            };
            // The time that a model takes, so that requests overlap.
            tokio::time::sleep(Duration::from_millis(20)).await;
            Say::text("hi")
        }
    });
    let (server, route) = serve(CHAT, &["limits.max_running=32", "model.retries=0"], model).await;
    let replies = join_all((0..50).map(|_| ask(&route, &[]))).await;
    assert!(replies.iter().all(Result::is_ok));
    // With a cooldown alone, about 250 would be refused.
    let refused = server.talks().len() - 50;
    assert!((1..100).contains(&refused), "{refused} requests were refused");
}

#[test]
fn a_model_with_slots_of_its_own_takes_none_of_its_endpoints() {
    let changes = ["limits.max_running=3", "models.'openai/big'={slots=1,alias='big'}"];
    let (settings, routes) =
        (settings(&changes, &[("OPENAI_API_KEY", "key")]), Routes::new(<_>::default()));
    let [big, small, tiny] = ["big", "openai/small", "openai/tiny"]
        .map(|name| routes.route(&settings, Some(name)).unwrap());
    let taken = [&big, &small, &tiny].map(|route| take_all(route.gate()));
    assert_eq!(taken.map(|slots| slots.len()), [1, 3, 0]);
}
