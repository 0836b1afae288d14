//! Creating nodes, within the tree's limits.

use std::sync::Arc;

use super::mail::check_size;
use super::{Dirt, Tree, wording};
use crate::ports::{NewChild, Receipt};
use crate::types::{
    AgentId, AgentKind, CallId, Descriptor, Entry, Error, ErrorKind, Inbox, Link, MailKind, Node,
    Result, Sender, State, TreeId, Worktree,
};

impl Tree {
    pub(super) fn plant(&mut self, mut root: NewChild) -> Result<()> {
        check_size(&root.prompt)?;
        let prompt = std::mem::take(&mut root.prompt);
        let id = self.add(root, Descriptor::default());
        if !prompt.is_empty() {
            self.deliver(id, Sender::Operator, MailKind::Message, prompt);
        }
        Ok(())
    }

    /// Publishes `child` under `parent`. If a `call` asked for it, that call's result or its
    /// wait is logged in the same batch.
    pub(super) fn spawn(
        &mut self,
        parent: AgentId,
        call: Option<CallId>,
        mut child: NewChild,
    ) -> Result<Receipt> {
        let depth = self.admit(parent, &child)?;
        let Node { descriptor: above, state, .. } = self.node(parent);
        let seed = match state.closed {
            Some((from, to)) if child.forked => above.history(parent, from, to),
            None if child.forked => above.seed.clone(),
            _ => Vec::new(),
        };
        let worktree = match child.isolated {
            true => Some(Worktree {
                owner: self.id.agent(self.tally.nodes),
                within: above.worktree_owner(),
                base: child.base.take(),
            }),
            false => above.worktree.clone(),
        };
        let place = Descriptor {
            parent: Some(parent),
            level: above.level + 1,
            depth,
            seed,
            forked: child.forked,
            check_env: std::mem::take(&mut child.check_env),
            worktree,
            ..Descriptor::default()
        };
        self.tally.counted += u32::from(child.counted);
        let prompt = std::mem::take(&mut child.prompt);
        let id = self.add(child, place);
        let message = self.deliver(id, Sender::Parent, MailKind::Message, prompt);

        let mut result = None;
        let descriptor = self.node(id).descriptor.clone();
        match (&descriptor.link, call) {
            (&Link::Call(call), _) => {
                self.log(parent, Entry::CallWaiting { call, child: id });
                if let Some(turn) = &mut self.touch(parent, Dirt::State).state.turn {
                    turn.awaiting += 1;
                }
            }
            (Link::Journal(key), _) => {
                self.log(parent, Entry::Called { key: key.clone(), child: id });
            }
            (_, Some(call)) => {
                result = self.answer(parent, call, wording::started(id, &descriptor)).result
            }
            (_, None) => {}
        }
        Ok(Receipt { agent: Some(id), message: Some(message), result, ..Receipt::default() })
    }

    /// The child's depth, if it may exist.
    fn admit(&self, parent: AgentId, child: &NewChild) -> Result<u32> {
        check_size(&child.prompt)?;
        let (limits, live) = (&self.settings.limits, &self.nodes[&parent]);
        if live.node.state.halt.is_some() {
            return Err(Error::new(ErrorKind::Cancelled, format!("{parent} has been stopped")));
        }
        let depth = live.node.descriptor.depth + u32::from(!child.kind.is_job());
        let max_depth = child.profile.max_depth.unwrap_or(u32::MAX).min(limits.max_depth);
        let max_jobs = self.settings.jobs.max_running;
        let refusal = if depth > max_depth {
            wording::too_deep(depth, max_depth, max_depth == limits.max_depth)
        } else if child.counted && self.tally.counted >= limits.max_agents {
            wording::too_many_agents(limits.max_agents)
        } else if child.kind == AgentKind::Command && live.commands >= max_jobs {
            wording::too_many_jobs(max_jobs)
        } else if self.tally.nodes >= TreeId::MAX_ORDINAL {
            format!("one tree holds at most {} agents and jobs", TreeId::MAX_ORDINAL)
        } else {
            return Ok(depth);
        };
        Err(Error::new(ErrorKind::LimitReached, refusal))
    }

    /// Adds a node at `place`. It counts as ended until mail opens it.
    fn add(&mut self, child: NewChild, place: Descriptor) -> AgentId {
        let id = self.id.agent(self.tally.nodes);
        self.tally.nodes += 1;
        let NewChild { kind, label, provider, phase, profile, link, continuable, .. } = child;
        if self.known_profiles.insert(profile.digest().clone()) {
            self.batch.profiles.push(profile.clone());
        }
        let created_at = self.now;
        let descriptor =
            Descriptor { kind, label, provider, phase, continuable, link, created_at, ..place };
        self.insert(Node {
            id,
            descriptor: Arc::new(descriptor),
            profile,
            state: State { active_at: self.now, ..State::default() },
            answers: Vec::new(),
            inbox: Inbox::default(),
        });
        self.touch(id, Dirt::New);
        id
    }
}
