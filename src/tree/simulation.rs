//! Drives the state machine through seeded random histories, with failed commits and crashes.
//! `ROOKERY_SEEDS=100000` makes it a long run.

mod checker;
mod disk;

use std::sync::Arc;

use fastrand::Rng;

use self::checker::{Checker, Promise};
use self::disk::Disk;
use super::{Duty, Effect, Gate, Tree};
use crate::ports::{Act, Command, Exit, NewChild, Order, Seat};
use crate::settings::{Delivery, Settings};
use crate::store::Batch;
use crate::types::{
    AgentId, AgentKind, Approval, CallId, Digest, Entry, JournalKey, Link, Outcome, Pause,
    PauseCause, Profile, Reply, StopReason, Timestamp, TreeId, TreeStatus, Usage,
};

const NOW: Timestamp = Timestamp(0);
/// Seeds in which a killed command has agents beneath it.
const RARE: [u64; 2] = [5876, 7088];

#[test]
fn random_histories_keep_every_promise() {
    let seeds = std::env::var("ROOKERY_SEEDS").map_or(1500, |seeds| seeds.parse().unwrap());
    let mut seen = checker::Coverage::default();
    for seed in (0..seeds).chain(RARE) {
        let run = std::panic::catch_unwind(|| World::new(seed).run());
        seen += run.unwrap_or_else(|_| panic!("seed {seed} broke a promise"));
    }
    seen.assert_ample(seeds);
}

/// A stand-in for an activation.
struct Actor {
    seat: Seat,
    kind: AgentKind,
    step: u32,
    wraps: bool,
    cancelled: bool,
    /// It has started something that it must wait for.
    must_yield: bool,
}

/// A process that has the tree open.
struct Process {
    tree: Tree,
    actors: Vec<Actor>,
    timers: Vec<Command>,
    /// What the open batch will have promised once it commits.
    promises: Vec<Promise>,
    has_changes: bool,
    in_flight: Option<(Batch, Vec<Effect>, Vec<Promise>)>,
}

struct World {
    rng: Rng,
    id: TreeId,
    settings: Arc<Settings>,
    disk: Disk,
    checker: Checker,
    process: Option<Process>,
    /// While there is fuel anything may happen. After that, everyone just finishes.
    fuel: u32,
    texts: u32,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut settings = Settings::default();
        settings.limits.max_running = rng.usize(1..4);
        settings.limits.max_depth = rng.u32(1..5);
        settings.limits.max_agents = rng.u32(2..30);
        settings.limits.max_wakes = rng.u32(1..6);
        settings.model.context_window = 256 * rng.u64(1..8);
        settings.reports.delivery = if rng.bool() { Delivery::Quiet } else { Delivery::Wakeup };
        let (id, settings) = (AgentId::from_key(1 << 30).tree(), Arc::new(settings));
        let (checker, fuel) = (Checker::new(settings.limits.clone()), rng.u32(20..500));
        let mut world = Self {
            rng,
            id,
            settings,
            disk: Disk::default(),
            checker,
            process: None,
            fuel,
            texts: 0,
        };
        let root = NewChild { counted: false, ..world.child(AgentKind::Agent, Link::Host, true) };
        let tree =
            Tree::create(id, world.settings.clone(), NewChild { isolated: false, ..root }, NOW)
                .unwrap();
        world.process = Some(Process::new(tree));
        world.start_commit();
        world.finish_commit();
        world
    }

    fn run(mut self) -> checker::Coverage {
        while self.fuel > 0 {
            self.fuel -= 1;
            match self.rng.u32(..100) {
                0..2 => self.crash(),
                2..10 => self.operate(),
                10..12 => self.fire_timer(),
                12..28 => self.start_commit(),
                28..46 => self.finish_commit(),
                _ => self.act(),
            }
        }
        for _ in 0..100_000 {
            match &self.process {
                Some(_) => self.act(),
                None if self.disk.tally.status.is_finished() => {
                    return self.checker.finish(&self.disk);
                }
                None => self.unblock(),
            }
            self.finish_commit();
            self.start_commit();
        }
        panic!("the run never ends");
    }

    /// Does what a person would for a tree that no longer runs.
    fn unblock(&mut self) {
        let command = match self.disk.approvals().first() {
            Some(&(agent, call)) => Command::Order(Order::Decide { agent, call, denial: None }),
            None => Command::Resume { input: None },
        };
        self.submit(command, None);
    }

    fn text(&mut self) -> String {
        self.texts += 1;
        format!("text-{}", self.texts)
    }

    fn anyone(&mut self) -> AgentId {
        self.id.agent(self.rng.u32(..=self.disk.tally.nodes))
    }

    /// Usually one of `parent`'s children.
    fn relative(&mut self, parent: AgentId) -> AgentId {
        let child = self.rng.choice(self.disk.children(parent)).filter(|_| self.rng.u32(..5) > 0);
        child.unwrap_or_else(|| self.anyone())
    }

    fn child(&mut self, kind: AgentKind, link: Link, continuable: bool) -> NewChild {
        let is_agent = kind == AgentKind::Agent;
        NewChild {
            kind,
            label: String::new(),
            provider: String::new(),
            phase: None,
            prompt: self.text(),
            profile: Profile::default().into(),
            link,
            continuable,
            forked: is_agent && self.rng.u32(..5) == 0,
            base: None,
            check_env: <_>::default(),
            isolated: is_agent && self.rng.u32(..6) == 0,
            counted: is_agent,
        }
    }

    /// Applies `command` as a supervisor does. `promise` holds if it is accepted and committed.
    fn submit(&mut self, command: Command, promise: Option<Promise>) {
        let process = self.process.get_or_insert_with(|| {
            let (tally, nodes) = (self.disk.tally.clone(), self.disk.claim(self.id));
            Process::new(Tree::load(self.id, self.settings.clone(), tally, nodes, NOW))
        });
        if process.in_flight.as_ref().is_some_and(|(batch, ..)| batch.release) {
            return;
        }
        while let Some(id) = process.tree.missing(&command) {
            process.tree.recall(self.disk.node(id));
        }
        let at = process.tree.tally.seq;
        let accepted = process.tree.apply(command, NOW).is_ok();
        process.promises.extend(promise.filter(|_| accepted).map(|promise| promise.at(at)));
        process.has_changes = true;
    }

    fn operate(&mut self) {
        let (agent, text) = (self.anyone(), self.text());
        let (command, promise) = match self.rng.u32(..12) {
            0..4 => {
                let order =
                    Order::Send { to: agent, text: text.clone(), steer: self.rng.u32(..4) == 0 };
                (Command::Order(order), Some(Promise::operator_mail(agent, text)))
            }
            4 => (Command::Order(Order::Interrupt { agent }), None),
            5 => (Command::Order(Order::Stop { agent }), Some(Promise::stop(agent))),
            6 => (Command::Drain(Some(Pause::new(PauseCause::Operator, "Ctrl-C"))), None),
            7 => (Command::Recover, None),
            8 => (Command::Resume { input: None }, Some(Promise::resume(self.id.root()))),
            9 => (
                Command::Adopt {
                    parent: agent,
                    child: self.child(AgentKind::Agent, Link::Host, false),
                },
                None,
            ),
            _ => match self.rng.choice(self.disk.approvals()) {
                Some((agent, call)) => (
                    Command::Order(Order::Decide {
                        agent,
                        call,
                        denial: self.rng.bool().then_some(text),
                    }),
                    None,
                ),
                None => (Command::Recover, None),
            },
        };
        self.submit(command, promise);
    }

    fn fire_timer(&mut self) {
        if let Some(timer) = self.process.as_mut().and_then(|process| process.timers.pop()) {
            self.submit(timer, None);
        }
    }

    /// Lets one activation say one thing.
    fn act(&mut self) {
        let Some(process) = self.process.as_mut().filter(|process| !process.actors.is_empty())
        else {
            return;
        };
        let draining = process.tree.is_draining();
        let mut actor = process.actors.swap_remove(self.rng.usize(..process.actors.len()));
        let (entries, act, promise) = self.choose(&mut actor, draining);
        let (seat, exits) = (actor.seat, matches!(act, Act::Exit(_)));
        let spent = Usage { input: entries.len() as u64, ..Usage::default() };
        self.process.as_mut().unwrap().actors.extend((!exits).then_some(actor));
        self.submit(Command::Work { seat, entries, spent, act }, promise);
    }

    fn choose(&mut self, actor: &mut Actor, draining: bool) -> (Vec<Entry>, Act, Option<Promise>) {
        let exit = |exit| (Vec::new(), Act::Exit(exit), None);
        let roll = if self.fuel == 0 { 0 } else { self.rng.u32(..100) };
        if actor.wraps {
            return exit(Exit::Wrapped(Ok(None)));
        } else if actor.cancelled && roll < 70 {
            return exit(Exit::Ended(Outcome::ended(StopReason::Aborted, "cancelled")));
        } else if actor.must_yield || (draining && roll > 50) {
            return exit(Exit::Yielded);
        }
        let (me, text) = (actor.seat.agent, self.text());
        let call = CallId { step: actor.step + 1, index: 0 };
        let (act, promise) = match (actor.kind, roll) {
            (_, 0..18) => return exit(Exit::Ended(Outcome::completed(text))),
            (_, 18..21) => return exit(Exit::Ended(Outcome::failed(text))),
            (_, 21..24) => return exit(Exit::Crashed(text)),
            (_, 24) => return exit(Exit::Paused(Pause::new(PauseCause::Endpoint, text))),
            (AgentKind::Command, _) => return (Vec::new(), Act::Record, None),
            (AgentKind::Workflow, _) => {
                let link = Link::Journal(JournalKey { content: Digest::of(text), occurrence: 0 });
                return (
                    Vec::new(),
                    Act::Spawn { call: None, child: self.child(AgentKind::Agent, link, false) },
                    None,
                );
            }
            (_, 25..35) => return (Vec::new(), Act::Step, None),
            (_, 35..65) => {
                let kind = [AgentKind::Command, AgentKind::Workflow]
                    .get(self.rng.usize(..8))
                    .copied()
                    .unwrap_or_default();
                actor.must_yield = kind != AgentKind::Command && self.rng.u32(..3) == 0;
                let link = if actor.must_yield { Link::Call(call) } else { Link::Notice };
                let child = self.child(kind, link, kind == AgentKind::Agent && !actor.must_yield);
                (Act::Spawn { call: Some(call), child }, None)
            }
            (_, 65..80) => {
                let (to, steer) = (self.relative(me), self.rng.u32(..4) == 0);
                (
                    Act::Send { call, to, text: text.clone(), steer },
                    Some(Promise::parent_mail(me, to, text)),
                )
            }
            (_, 80..90) => {
                let parent = self.disk.parent(me).filter(|parent| self.disk.is_agent(*parent));
                let Some(parent) = parent else { return (Vec::new(), Act::Step, None) };
                (Act::Report { call, text: text.clone() }, Some(Promise::report(parent, text)))
            }
            (_, 90..94) => (Act::Interrupt { call, target: self.relative(me) }, None),
            (_, 94..97) => {
                let target = self.relative(me);
                (Act::Kill { call, target }, Some(Promise::kill(target)))
            }
            _ => {
                actor.must_yield = true;
                (Act::Ask(Approval { call, tool: text, arguments: String::new() }), None)
            }
        };
        actor.step += 1;
        (vec![Entry::Reply { step: actor.step, reply: Reply::default() }], act, promise)
    }

    fn start_commit(&mut self) {
        if let Some(process) = self
            .process
            .as_mut()
            .filter(|process| process.has_changes && process.in_flight.is_none())
        {
            let (batch, effects) = process.tree.take(NOW);
            process.in_flight = Some((batch, effects, std::mem::take(&mut process.promises)));
            process.has_changes = false;
        }
    }

    fn finish_commit(&mut self) {
        let Some(process) = &mut self.process else { return };
        let Some((batch, effects, promises)) = process.in_flight.take() else { return };
        self.disk.apply(&batch);
        self.checker.observe(&batch, promises, &self.disk);
        process.tree.committed();
        for effect in effects {
            match effect {
                Effect::Activate(activation) => process.actors.push(Actor {
                    seat: activation.seat,
                    kind: activation.descriptor.kind,
                    step: activation.state.steps,
                    wraps: matches!(activation.duty, Duty::Wrap),
                    cancelled: activation.state.turn.is_some_and(|turn| turn.cancelled.is_some()),
                    must_yield: false,
                }),
                Effect::Cancel(agent) => {
                    process
                        .actors
                        .iter_mut()
                        .for_each(|actor| actor.cancelled |= actor.seat.agent == agent);
                }
                Effect::Timer(_, command) => process.timers.push(*command),
                Effect::Release(_) => {}
            }
        }
        if batch.release {
            assert!(process.actors.is_empty(), "the tree closed under a live activation");
            let stuck =
                process.tree.gate == Gate::Open && batch.tally.status == TreeStatus::Running;
            assert!(!stuck, "the tree has work, and nothing to run or to approve");
            let remembered = process.tree.nodes.len() as u32;
            assert_eq!(remembered, batch.tally.working.max(1), "an ended agent stays in memory");
            self.process = None;
        }
    }

    /// The process dies, or its commit fails. The commit in flight may or may not have landed.
    fn crash(&mut self) {
        if self.rng.bool() {
            self.finish_commit();
        }
        self.checker.crashed(self.process.take().is_some());
        self.submit(Command::Recover, None);
    }
}

impl Process {
    fn new(tree: Tree) -> Self {
        Self {
            tree,
            actors: Vec::new(),
            timers: Vec::new(),
            promises: Vec::new(),
            has_changes: true,
            in_flight: None,
        }
    }
}
