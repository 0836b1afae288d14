use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentId, Seq, is_default};

/// Something sent to an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mail {
    /// Its id, which is also its place in the tree's commit order.
    pub seq: Seq,
    /// Who sent it.
    pub from: Sender,
    /// What it is.
    pub kind: MailKind,
    /// The runtime's own words about a notice, kept apart from what the child wrote.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub status: String,
    /// What it says.
    pub text: String,
    /// Whether it gives an idle agent a turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wakes: bool,
}

impl Mail {
    /// What `mail` says, as one text.
    pub(crate) fn joined(mail: Vec<Self>) -> String {
        let texts = mail.into_iter().map(|mail| mail.text);
        texts.reduce(|all, next| all + "\n\n" + &next).unwrap_or_default()
    }

    /// Whether it asks something of its recipient, rather than brings news.
    pub(crate) fn is_message(&self) -> bool {
        matches!(self.kind, MailKind::Message | MailKind::Steer)
    }
}

/// The author of a [`Mail`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sender {
    /// A person, or the host program.
    Operator,
    /// The recipient's parent.
    Parent,
    /// One of the recipient's children.
    Child(AgentId),
    /// One of the recipient's background commands or workflows.
    Job(AgentId),
    /// Rookery itself.
    Runtime,
}

/// The kinds of [`Mail`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MailKind {
    /// Gets a turn of its own.
    Message,
    /// A message that joins the running turn.
    Steer,
    /// A child's news.
    Report,
    /// A child's or a job's ending.
    Notice,
}

/// An agent's unread mail, in commit order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Inbox {
    messages: VecDeque<Mail>,
    news: VecDeque<Mail>,
    wake_owed: bool,
    has_notice: bool,
}

impl Inbox {
    pub(crate) fn push(&mut self, mail: Mail) {
        match mail.kind {
            MailKind::Message | MailKind::Steer => self.messages.push_back(mail),
            MailKind::Report | MailKind::Notice => {
                self.wake_owed |= mail.wakes;
                self.has_notice |= mail.kind == MailKind::Notice;
                self.news.push_back(mail);
            }
        }
    }

    /// How many messages wait.
    pub(crate) fn messages(&self) -> usize {
        self.messages.len()
    }

    /// How many reports and notices wait.
    pub(crate) fn news(&self) -> usize {
        self.news.len()
    }

    pub(crate) fn wake_owed(&self) -> bool {
        self.wake_owed
    }

    pub(crate) fn has_notice(&self) -> bool {
        self.has_notice
    }

    pub(crate) fn take_message(&mut self) -> Option<Mail> {
        self.messages.pop_front()
    }

    pub(crate) fn take_steers(&mut self) -> Vec<Mail> {
        if self.messages.iter().all(|mail| mail.kind != MailKind::Steer) {
            return Vec::new();
        }
        let (steers, rest): (Vec<_>, _) =
            self.messages.drain(..).partition(|mail| mail.kind == MailKind::Steer);
        self.messages = rest.into();
        steers
    }

    /// The oldest reports and notices, up to the first whose `size` fills `room`.
    pub(crate) fn take_news(&mut self, room: usize, size: impl Fn(&Mail) -> usize) -> Vec<Mail> {
        let (mut taken, mut used) = (Vec::new(), 0);
        while used < room
            && let Some(mail) = self.news.pop_front()
        {
            used += size(&mail);
            taken.push(mail);
        }
        self.wake_owed = self.news.iter().any(|mail| mail.wakes);
        self.has_notice = self.news.iter().any(|mail| mail.kind == MailKind::Notice);
        taken
    }
}
