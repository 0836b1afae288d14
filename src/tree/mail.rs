//! Who may write to whom, and how mail is queued and claimed.

use super::{Dirt, Tree, wording};
use crate::model;
use crate::ports::Receipt;
use crate::settings::Delivery;
use crate::types::text::window_bytes;
use crate::types::{
    AgentId, AgentKind, Error, ErrorKind, Halt, Mail, MailKind, Result, Sender, Seq, State,
};

/// The largest task, message or report.
const MAX_TEXT_BYTES: usize = 64 << 20;
/// Unread messages, and unread reports, that one inbox holds. Notices are never refused: there
/// is at most one for each message that the agent itself sent.
const MAX_MESSAGES: usize = 1000;
const MAX_NEWS: usize = 100_000;
/// What a report or a notice takes in a request beside its text, and the least that is kept of
/// that text. One step takes in all that fit in half of its window, and the rest wait for the next.
const ENVELOPE_BYTES: usize = 80;
const CUT_TEXT_BYTES: usize = 280;

pub(super) fn check_size(text: &str) -> Result<()> {
    if text.len() <= MAX_TEXT_BYTES {
        return Ok(());
    }
    let limit = MAX_TEXT_BYTES >> 20;
    Err(Error::invalid(format!("the text is over {limit} MiB; put it in a file and name the file")))
}

impl Tree {
    /// A message from the operator or from the parent, whose right to send has been checked.
    pub(super) fn send(
        &mut self,
        from: Sender,
        to: AgentId,
        text: String,
        steer: bool,
    ) -> Result<Receipt> {
        self.check_message(from, to, &text, steer)?;
        if from == Sender::Operator {
            self.tally.operator_seq = self.next_seq();
            for id in self.lineage(to).collect::<Vec<_>>() {
                self.touch(id, Dirt::State).state.halt = None;
            }
        }
        let state = self.wake_counts(to);
        state.wakes += u32::from(from == Sender::Parent);
        (state.halt, state.parked) = (None, false);
        let kind = if steer { MailKind::Steer } else { MailKind::Message };
        let message = self.deliver(to, from, kind, text);
        Ok(Receipt { agent: Some(to), message: Some(message), ..Receipt::default() })
    }

    fn check_message(&self, from: Sender, to: AgentId, text: &str, steer: bool) -> Result<()> {
        check_size(text)?;
        let node = self.node(to);
        let (kind, state) = (node.descriptor.kind, &node.state);
        let by_parent = from == Sender::Parent;
        let listens = node.descriptor.continuable || (kind == AgentKind::Agent && !by_parent);
        let max_wakes = self.settings.limits.max_wakes;
        let wakes = if state.wakes_since == self.tally.operator_seq { state.wakes } else { 0 };
        let (kind, message) = if text.trim().is_empty() {
            (ErrorKind::InvalidInput, "the message is empty".to_owned())
        } else if !listens {
            (ErrorKind::NotResumable, wording::takes_no_messages(to, kind))
        } else if by_parent && state.halt == Some(Halt::Stopped) {
            (ErrorKind::NotResumable, wording::was_stopped(to))
        } else if steer && kind == AgentKind::External {
            (ErrorKind::UnsupportedCapability, wording::cannot_steer(to))
        } else if by_parent && wakes >= max_wakes {
            (ErrorKind::LimitReached, wording::too_many_messages(to, max_wakes))
        } else if node.inbox.messages() >= MAX_MESSAGES {
            (ErrorKind::LimitReached, wording::inbox_full(to))
        } else {
            return Ok(());
        };
        Err(Error::new(kind, message))
    }

    /// The state of `id`, with its wake counts set back if the operator has spoken since.
    pub(super) fn wake_counts(&mut self, id: AgentId) -> &mut State {
        let since = self.tally.operator_seq;
        let state = &mut self.touch(id, Dirt::State).state;
        if state.wakes_since != since {
            (state.wakes, state.job_wakes, state.wakes_since) = (0, 0, since);
        }
        state
    }

    pub(super) fn report(&mut self, child: AgentId, text: String) -> Result<()> {
        check_size(&text)?;
        let Some(parent) = self.node(child).descriptor.parent else {
            return Err(Error::new(ErrorKind::Unauthorized, "a root has no parent to report to"));
        };
        if self.node(parent).inbox.news() >= MAX_NEWS {
            return Err(Error::new(ErrorKind::LimitReached, wording::inbox_full(parent)));
        }
        self.deliver(parent, Sender::Child(child), MailKind::Report, text);
        Ok(())
    }

    /// Queues a message or a report, opening `to` and its ancestors if they had ended.
    pub(super) fn deliver(
        &mut self,
        to: AgentId,
        from: Sender,
        kind: MailKind,
        text: String,
    ) -> Seq {
        let wakes = kind == MailKind::Report && self.news_wakes();
        let seq = self.next_seq();
        self.post(to, Mail { seq, from, kind, status: String::new(), text, wakes });
        self.reopen(to);
        self.review(to);
        seq
    }

    pub(super) fn news_wakes(&self) -> bool {
        self.settings.reports.delivery == Delivery::Wakeup
    }

    pub(super) fn post(&mut self, to: AgentId, mail: Mail) {
        self.batch.posted.insert((to, mail.seq), mail.clone());
        self.live_mut(to).node.inbox.push(mail);
    }

    /// Takes the mail that a step reads, in commit order: news, steering and, if the step
    /// `opens_turn`, one message.
    pub(super) fn claim(&mut self, id: AgentId, opens_turn: bool) -> Vec<Mail> {
        let window = model::window(&self.settings, self.node(id).profile.model.as_deref());
        let node = &mut self.live_mut(id).node;
        let size =
            |mail: &Mail| ENVELOPE_BYTES + mail.status.len() + mail.text.len().min(CUT_TEXT_BYTES);
        let mut mail = node.inbox.take_news(window_bytes(window) / 2, size);
        if !node.state.parked {
            mail.extend(opens_turn.then(|| node.inbox.take_message()).flatten());
            mail.extend(node.inbox.take_steers());
        }
        mail.sort_by_key(|mail| mail.seq);
        for Mail { seq, .. } in &mail {
            if self.batch.posted.remove(&(id, *seq)).is_none() {
                self.batch.claimed.push((id, *seq));
            }
        }
        mail
    }
}
