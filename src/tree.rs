//! One tree's rules, as a pure state machine: a command goes in, and changes and effects come
//! out. It does no I/O and reads no clock, so a simulation can drive it through any history.
//!
//! It remembers unfinished agents only. An ended one is forgotten once its ending is durable,
//! and [`Tree::missing`] names it when a command needs it back.

mod cancel;
mod ending;
mod mail;
mod schedule;
#[cfg(test)]
mod simulation;
mod spawn;
mod stall;
mod turn;
mod wording;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use self::schedule::Queues;
pub(crate) use self::schedule::{Activation, Duty};
use self::stall::Stall;
use crate::ports::{Act, Command, NewChild, Order, Receipt};
use crate::settings::Settings;
use crate::store::{Batch, NewNode, NodeUpdate};
use crate::types::{
    AgentId, AgentKind, AgentStatus, Digest, Entry, Error, ErrorKind, Halt, Logged, Node, Pause,
    Result, Sender, Seq, Tally, Timestamp, TreeId, TreeStatus,
};

/// What the supervisor must do once the batch that caused it is durable.
#[derive(Debug)]
pub(crate) enum Effect {
    Activate(Box<Activation>),
    /// Fire the cancel token of this agent's activation.
    Cancel(AgentId),
    /// Send this command after this long.
    Timer(Duration, Box<Command>),
    /// This agent has ended; free what is kept for it.
    Release(AgentId),
}

/// Whether new work may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Gate {
    /// Not yet: the tree was opened, perhaps only to stop something in it.
    Held,
    Open,
    /// No more: the tree closes when what is in flight has finished.
    Draining,
}

/// A node in memory, with what is not stored about it.
#[derive(Debug)]
struct Live {
    node: Node,
    /// Its children and jobs that have not ended.
    children: BTreeSet<AgentId>,
    /// How many of those are background commands.
    commands: usize,
    /// Its activation, if it has one.
    incarnation: Option<u64>,
    /// Whether it takes up a place in its endpoint's lane.
    thinking: bool,
    queued: bool,
    lingering: bool,
    /// Panics in this turn.
    crashes: usize,
}

/// How much of a node's row the open batch must write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Dirt {
    State,
    Answers,
    New,
}

/// The state machine of one tree.
#[derive(Debug)]
pub(crate) struct Tree {
    id: TreeId,
    settings: Arc<Settings>,
    tally: Tally,
    nodes: HashMap<AgentId, Live>,
    gate: Gate,
    queues: Queues,
    /// The agents that have an activation.
    active: HashSet<AgentId>,
    /// Activations ever made.
    incarnations: u64,
    stall: Stall,
    known_profiles: HashSet<Digest>,
    now: Timestamp,
    batch: Batch,
    dirty: BTreeMap<AgentId, Dirt>,
    effects: Vec<Effect>,
    /// While a batch is in flight: the nodes that it ends, to forget when it has committed.
    retiring: Option<Vec<AgentId>>,
}

impl Tree {
    /// A new tree. A root with no prompt has no turn until it is sent a message.
    pub(crate) fn create(
        id: TreeId,
        settings: Arc<Settings>,
        root: NewChild,
        now: Timestamp,
    ) -> Result<Self> {
        let mut tree = Self::load(id, settings, Tally::default(), Vec::new(), now);
        tree.gate = Gate::Open;
        tree.plant(root)?;
        Ok(tree)
    }

    /// A stored tree, from its root and its unfinished nodes. Nothing runs until a command says so.
    pub(crate) fn load(
        id: TreeId,
        settings: Arc<Settings>,
        tally: Tally,
        nodes: Vec<Node>,
        now: Timestamp,
    ) -> Self {
        let mut tree = Self {
            id,
            settings,
            tally,
            nodes: HashMap::new(),
            gate: Gate::Held,
            queues: Queues::default(),
            active: HashSet::new(),
            stall: Stall::default(),
            incarnations: 0,
            known_profiles: HashSet::new(),
            now,
            batch: Batch::default(),
            dirty: BTreeMap::new(),
            effects: Vec::new(),
            retiring: None,
        };
        let working = nodes.iter().filter(|node| node.state.status != AgentStatus::Ready);
        let working: Vec<_> = working.map(|node| node.id).collect();
        nodes.into_iter().for_each(|node| tree.insert(node));
        working.iter().for_each(|&id| tree.join_parent(id));
        working.iter().for_each(|&id| tree.review(id));
        tree
    }

    /// A stored agent that must be [recalled](Self::recall) before `command` can be applied.
    pub(crate) fn missing(&self, command: &Command) -> Option<AgentId> {
        let target = match command {
            Command::Work { act: Act::Send { to: target, .. }, .. }
            | Command::Work { act: Act::Interrupt { target, .. }, .. }
            | Command::Work { act: Act::Kill { target, .. }, .. }
            | Command::Adopt { parent: target, .. } => *target,
            Command::Order(order) => order.target(),
            _ => return None,
        };
        let exists = target.tree() == self.id && target.ordinal() < self.tally.nodes;
        let parent = |id: &AgentId| self.nodes.get(id)?.node.descriptor.parent;
        iter::successors(exists.then_some(target), parent).find(|id| !self.nodes.contains_key(id))
    }

    /// Brings an ended agent back into memory, until the next commit but one.
    pub(crate) fn recall(&mut self, node: Node) {
        let id = node.id;
        self.insert(node);
        self.touch(id, Dirt::State);
    }

    /// Applies `command` to memory and to the open batch. A refusal changes nothing, except
    /// that an activation's entries and spending are kept.
    pub(crate) fn apply(&mut self, command: Command, now: Timestamp) -> Result<Receipt> {
        self.now = now;
        match command {
            Command::Work { seat, entries, spent, act } => {
                return self.work(seat, entries, spent, act);
            }
            Command::Order(order) => return self.obey(order),
            Command::Adopt { parent, child } => {
                self.find(parent)?;
                let receipt = self.spawn(parent, None, child)?;
                self.open_gate();
                return Ok(receipt);
            }
            Command::Resume { input } => self.resume(input)?,
            Command::Recover if self.tally.status == TreeStatus::Running => self.open_gate(),
            Command::Recover => {}
            Command::Drain(pause) => self.drain(pause),
            Command::Linger { agent, turns } => self.end_lingering(agent, turns),
            Command::Stalled { since } => self.confirm_stall(since),
        }
        Ok(Receipt::default())
    }

    fn obey(&mut self, order: Order) -> Result<Receipt> {
        self.find(order.target())?;
        match order {
            Order::Send { to, text, steer } => {
                let receipt = self.send(Sender::Operator, to, text, steer)?;
                self.open_gate();
                return Ok(receipt);
            }
            Order::Interrupt { agent } => self.interrupt(agent, wording::INTERRUPTED_BY_OPERATOR),
            Order::Stop { agent } => self.halt(agent, Halt::Stopped, wording::STOPPED),
            Order::Decide { agent, call, denial } => {
                self.decide(agent, call, denial)?;
                self.open_gate();
            }
        }
        Ok(Receipt::default())
    }

    /// Starts what can start, and hands over the open batch with its effects. No other batch
    /// may be taken until this one has [committed](Self::committed).
    pub(crate) fn take(&mut self, now: Timestamp) -> (Batch, Vec<Effect>) {
        assert!(self.retiring.is_none(), "a tree has one batch in flight at a time");
        self.now = now;
        self.schedule();
        self.watch_for_stall();
        let (mut batch, mut retiring) = (std::mem::take(&mut self.batch), Vec::new());
        for (id, dirt) in std::mem::take(&mut self.dirty) {
            let Node { descriptor, profile, state, answers, .. } = &self.nodes[&id].node;
            if state.status == AgentStatus::Ready && !id.is_root() {
                retiring.push(id);
            }
            let state = state.clone();
            if dirt == Dirt::New {
                let mut lineage: Vec<_> = self.lineage(id).collect();
                lineage.reverse();
                let (descriptor, profile) = (descriptor.clone(), profile.clone());
                let answers = answers.clone();
                batch.created.push(NewNode { id, lineage, descriptor, profile, state, answers });
            } else {
                let answers = (dirt == Dirt::Answers).then(|| answers.clone());
                batch.updated.push(NodeUpdate { id, state, answers });
            }
        }
        (self.tally.updated_at, self.retiring) = (now, Some(retiring));
        batch.tally = self.tally.clone();
        batch.release = self.active.is_empty();
        (batch, std::mem::take(&mut self.effects))
    }

    /// The batch last taken is durable, so the store now speaks for the agents that it ended.
    pub(crate) fn committed(&mut self) {
        for id in self.retiring.take().unwrap_or_default() {
            let ended = self.node(id).state.status == AgentStatus::Ready;
            if ended && !self.dirty.contains_key(&id) {
                self.nodes.remove(&id);
            }
        }
    }

    /// Whether nothing more may start.
    pub(crate) fn is_draining(&self) -> bool {
        self.gate == Gate::Draining
    }

    fn open_gate(&mut self) {
        if self.gate == Gate::Held {
            self.gate = Gate::Open;
            if self.tally.status == TreeStatus::Paused {
                self.set_status(TreeStatus::Running, None);
            }
        }
    }

    fn drain(&mut self, pause: Option<Pause>) {
        self.gate = Gate::Draining;
        if pause.is_some() && self.tally.status == TreeStatus::Running {
            self.set_status(TreeStatus::Paused, pause);
        }
    }

    fn set_status(&mut self, status: TreeStatus, pause: Option<Pause>) {
        (self.tally.status, self.tally.pause) = (status, pause.clone());
        self.log(self.id.root(), Entry::Status { status, pause });
    }

    fn insert(&mut self, node: Node) {
        let live = Live {
            node,
            children: BTreeSet::new(),
            commands: 0,
            incarnation: None,
            thinking: false,
            queued: false,
            lingering: false,
            crashes: 0,
        };
        self.nodes.insert(live.node.id, live);
    }

    fn join_parent(&mut self, id: AgentId) {
        let descriptor = self.node(id).descriptor.clone();
        if let Some(parent) = descriptor.parent {
            let parent = self.live_mut(parent);
            parent.children.insert(id);
            parent.commands += usize::from(descriptor.kind == AgentKind::Command);
        }
    }

    /// An agent that a caller named.
    fn find(&self, id: AgentId) -> Result<&Node> {
        let found = self.nodes.get(&id).map(|live| &live.node);
        found.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("there is no {id} in this tree"))
        })
    }

    fn node(&self, id: AgentId) -> &Node {
        &self.nodes[&id].node
    }

    fn live_mut(&mut self, id: AgentId) -> &mut Live {
        self.nodes.get_mut(&id).expect("a working agent and its ancestors are in memory")
    }

    /// A node that is about to change.
    fn touch(&mut self, id: AgentId, dirt: Dirt) -> &mut Node {
        let marked = self.dirty.entry(id).or_insert(dirt);
        *marked = dirt.max(*marked);
        &mut self.live_mut(id).node
    }

    /// `id`, then its ancestors up to the root.
    fn lineage(&self, id: AgentId) -> impl Iterator<Item = AgentId> {
        iter::successors(Some(id), |&id| self.node(id).descriptor.parent)
    }

    fn next_seq(&mut self) -> Seq {
        self.tally.seq.0 += 1;
        self.tally.seq
    }

    fn log(&mut self, agent: AgentId, entry: Entry) -> Seq {
        let (seq, parent) = (self.next_seq(), self.node(agent).descriptor.parent);
        self.batch.log.push(Arc::new(Logged { seq, agent, parent, at: self.now, entry }));
        seq
    }
}
