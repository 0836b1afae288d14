//! The promises, checked from outside: from what was committed and what was acknowledged, with
//! none of the state machine's code.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::AddAssign;

use super::disk::Disk;
use crate::settings::Limits;
use crate::store::Batch;
use crate::types::{
    AgentId, AgentKind, AgentStatus, Entry, Link, Logged, Mail, MailKind, Sender, Seq, StopReason,
};

/// What an accepted command commits the tree to, from a position in its log on.
pub(super) struct Promise(Seq, Terms);

enum Terms {
    Mail { from: Option<AgentId>, to: AgentId, text: String, by_operator: bool },
    Stop(AgentId),
    Kill(AgentId),
    Resume(AgentId),
}

impl Promise {
    pub(super) fn operator_mail(to: AgentId, text: String) -> Self {
        Self(Seq(0), Terms::Mail { from: None, to, text, by_operator: true })
    }

    pub(super) fn parent_mail(from: AgentId, to: AgentId, text: String) -> Self {
        Self(Seq(0), Terms::Mail { from: Some(from), to, text, by_operator: false })
    }

    pub(super) fn report(to: AgentId, text: String) -> Self {
        Self(Seq(0), Terms::Mail { from: None, to, text, by_operator: false })
    }

    pub(super) fn stop(agent: AgentId) -> Self {
        Self(Seq(0), Terms::Stop(agent))
    }

    pub(super) fn kill(child: AgentId) -> Self {
        Self(Seq(0), Terms::Kill(child))
    }

    pub(super) fn resume(root: AgentId) -> Self {
        Self(Seq(0), Terms::Resume(root))
    }

    pub(super) fn at(self, seq: Seq) -> Self {
        Self(seq, self.1)
    }
}

/// How often the interesting things happened, lest the simulation pass by doing nothing.
#[derive(Default)]
pub(super) struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    fn saw(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }

    pub(super) fn assert_ample(&self, seeds: u64) {
        for what in
            ["crash", "stop", "message", "notice", "result", "settled", "reopened", "grandchild"]
        {
            assert!(
                self.0.get(what).is_some_and(|count| *count > seeds / 10),
                "too few of {what}: {:?}",
                self.0
            );
        }
    }
}

impl AddAssign for Coverage {
    fn add_assign(&mut self, more: Self) {
        more.0.into_iter().for_each(|(what, count)| *self.0.entry(what).or_default() += count);
    }
}

#[derive(Default)]
struct Agent {
    working: bool,
    in_turn: bool,
    stopped: bool,
    /// It is a command that its owner has killed, so no notice of this ending is owed.
    discarded: bool,
    /// It has ended a turn that its parent has not heard of.
    has_news: bool,
    last_message: Seq,
    endings: u32,
    /// The notices that its parent is owed at least, and those that it has read.
    owed: u32,
    heard: u32,
    settled: u32,
    messages_from_parent: u32,
}

pub(super) struct Checker {
    limits: Limits,
    seq: Seq,
    agents: HashMap<AgentId, Agent>,
    read: HashSet<Seq>,
    texts_read: HashSet<(AgentId, String)>,
    promised: Vec<(AgentId, String)>,
    results: HashSet<(AgentId, u32)>,
    replies: u64,
    coverage: Coverage,
}

impl Checker {
    pub(super) fn new(limits: Limits) -> Self {
        let (agents, read, texts_read, results) = Default::default();
        let (seq, promised, coverage) = Default::default();
        Self { limits, seq, agents, read, texts_read, promised, results, replies: 0, coverage }
    }

    pub(super) fn crashed(&mut self, was_running: bool) {
        if was_running {
            self.coverage.saw("crash");
        }
    }

    pub(super) fn observe(&mut self, batch: &Batch, promises: Vec<Promise>, disk: &Disk) {
        let mut promises = promises.into_iter().peekable();
        for logged in &batch.log {
            while let Some(promise) = promises.next_if(|promise| promise.0 < logged.seq) {
                self.accept(promise.1, disk);
            }
            assert!(logged.seq > self.seq, "the log goes backwards");
            self.seq = logged.seq;
            self.entry(logged, disk);
        }
        promises.for_each(|promise| self.accept(promise.1, disk));

        let is_child = |id: &&AgentId| !id.is_root() && disk.is_agent(**id);
        assert!(
            disk.nodes.keys().filter(is_child).count() as u32 <= self.limits.max_agents,
            "too many agents"
        );
        for new in &batch.created {
            let depth = disk.lineage(new.id).filter(|id| is_child(&id)).count() as u32;
            assert!(depth <= self.limits.max_depth, "too deep");
            if depth > 1 {
                self.coverage.saw("grandchild");
            }
        }
        assert_eq!(disk.tally.usage.input, self.replies, "spending is lost or doubled");
        assert_eq!(
            disk.nodes.values().next().unwrap().state.total,
            disk.tally.usage,
            "the roll-up is off"
        );
    }

    fn accept(&mut self, terms: Terms, disk: &Disk) {
        match terms {
            Terms::Resume(root) => self.agents.entry(root).or_default().stopped = false,
            Terms::Kill(child) => {
                let agent = self.agents.entry(child).or_default();
                agent.discarded =
                    agent.working && disk.nodes[&child].descriptor.kind == AgentKind::Command;
            }
            Terms::Stop(top) => {
                self.coverage.saw("stop");
                self.agents.entry(top).or_default();
                for (id, agent) in &mut self.agents {
                    agent.stopped |= *id == top
                        || (agent.working && disk.lineage(*id).any(|above| above == top));
                }
            }
            Terms::Mail { from, to, text, by_operator } => {
                if by_operator {
                    disk.lineage(to)
                        .for_each(|id| self.agents.entry(id).or_default().stopped = false);
                    self.agents.values_mut().for_each(|agent| agent.messages_from_parent = 0);
                }
                if let Some(sender) = from {
                    assert_eq!(disk.parent(to), Some(sender), "someone other than the parent sent");
                    let agent = self.agents.entry(to).or_default();
                    agent.messages_from_parent += 1;
                    assert!(agent.messages_from_parent <= self.limits.max_wakes, "too many wakes");
                    assert!(!agent.stopped, "a model undid a stop");
                }
                self.promised.push((to, text));
            }
        }
    }

    fn entry(&mut self, Logged { agent: id, entry, .. }: &Logged, disk: &Disk) {
        let agent = self.agents.entry(*id).or_default();
        match entry {
            Entry::Started { .. } => {
                assert!(!std::mem::replace(&mut agent.working, true), "two starts in a row");
                if agent.endings > 0 {
                    self.coverage.saw("reopened");
                }
                assert!(
                    self.agents[&disk.parent(*id).unwrap()].working,
                    "a child works under an ended parent"
                );
            }
            Entry::Status { status, .. } => agent.working = !status.is_finished(),
            Entry::Ended { .. } => {
                assert!(
                    std::mem::take(&mut agent.working) && !agent.in_turn,
                    "an end out of place"
                );
                let sends_notice = match disk.nodes[id].descriptor.link {
                    Link::Notice => !std::mem::take(&mut agent.discarded),
                    Link::Call(_) => agent.endings > 0,
                    Link::Journal(_) | Link::Host => false,
                };
                let is_news = std::mem::take(&mut agent.has_news) || agent.endings == 0;
                agent.owed += u32::from(sends_notice && is_news);
                agent.endings += 1;
                let is_orphan =
                    |child: &AgentId| self.agents.get(child).is_some_and(|child| child.working);
                assert!(
                    !disk.children(*id).iter().any(is_orphan),
                    "a parent ended before its child"
                );
            }
            Entry::TurnStarted { mail } => {
                assert!(
                    agent.working && !std::mem::replace(&mut agent.in_turn, true),
                    "a turn out of place"
                );
                assert!(!agent.stopped, "a stopped agent began a turn");
                assert!(!mail.is_empty(), "a turn with nothing to read");
                assert!(
                    mail.iter().filter(|mail| mail.kind == MailKind::Message).count() <= 1,
                    "two messages in a turn"
                );
                mail.iter().for_each(|mail| self.claimed(*id, mail));
            }
            Entry::Input { mail } => {
                assert!(
                    agent.in_turn && mail.iter().all(|mail| mail.kind != MailKind::Message),
                    "a message joined a turn"
                );
                mail.iter().for_each(|mail| self.claimed(*id, mail));
            }
            Entry::TurnEnded(_) => {
                assert!(std::mem::take(&mut agent.in_turn), "a turn ended twice");
                agent.has_news = true;
            }
            Entry::Reply { .. } => self.replies += 1,
            Entry::CallEnded(result) => {
                self.coverage.saw("result");
                assert!(
                    agent.in_turn && self.results.insert((*id, result.call.step)),
                    "a result out of place"
                );
            }
            Entry::Settled { child: Some(child), .. } => {
                self.coverage.saw("settled");
                self.agents.entry(*child).or_default().settled += 1;
            }
            _ => {}
        }
    }

    fn claimed(&mut self, to: AgentId, mail: &Mail) {
        assert!(self.read.insert(mail.seq), "mail was read twice");
        match (mail.kind, mail.from) {
            (MailKind::Notice, Sender::Child(child) | Sender::Job(child)) => {
                self.coverage.saw("notice");
                self.agents.entry(child).or_default().heard += 1;
            }
            (MailKind::Message, _) => {
                self.coverage.saw("message");
                let last = std::mem::replace(
                    &mut self.agents.entry(to).or_default().last_message,
                    mail.seq,
                );
                assert!(last < mail.seq, "messages were read out of order");
            }
            _ => {}
        }
        self.texts_read.insert((to, mail.text.clone()));
    }

    /// Checks a tree that has finished.
    pub(super) fn finish(self, disk: &Disk) -> Coverage {
        assert_eq!(disk.tally.working, 0);
        for (to, text) in &self.promised {
            let waiting = disk.mail(*to).filter(|mail| mail.text == *text).count();
            let read = usize::from(self.texts_read.contains(&(*to, text.clone())));
            assert_eq!(waiting + read, 1, "acknowledged mail is lost or doubled");
        }
        for (id, node) in &disk.nodes {
            let agent = &self.agents[id];
            assert!(
                node.state.status == AgentStatus::Ready && !agent.working && !agent.in_turn,
                "{id} never ended"
            );
            assert!(!node.state.worktree_open, "a worktree was left open");
            let is_journaled = matches!(node.descriptor.link, Link::Journal(_));
            assert_eq!(agent.settled, u32::from(is_journaled), "a workflow's child settles once");
            if let Some(parent) = node.descriptor.parent {
                let is_notice = |mail: &&Mail| {
                    mail.kind == MailKind::Notice
                        && matches!(mail.from, Sender::Child(from) | Sender::Job(from) if from == *id)
                };
                let told = agent.heard + disk.mail(parent).filter(is_notice).count() as u32;
                assert!(
                    (agent.owed..=agent.endings).contains(&told),
                    "a notice is lost or doubled"
                );
            }
            if node.state.halt.is_none() && node.descriptor.kind == AgentKind::Agent {
                let has_failed = !node.descriptor.continuable
                    && node.state.stop_reason != Some(StopReason::Completed);
                let may_wait = |mail: &Mail| match mail.kind {
                    MailKind::Message | MailKind::Steer => node.state.parked,
                    _ if has_failed => true,
                    MailKind::Report => !mail.wakes,
                    MailKind::Notice => false,
                };
                assert!(
                    disk.mail(*id).all(may_wait),
                    "{id} ended with mail that it should have read"
                );
            }
        }
        self.coverage
    }
}
