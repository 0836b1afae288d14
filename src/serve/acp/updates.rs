//! A tree's news, as the updates that an editor shows.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use agent_client_protocol::Result;
use agent_client_protocol::v1::schema::{
    ContentChunk, Diff, SessionId, SessionNotification, SessionUpdate, ToolCall, ToolCallLocation,
    ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, ToolKind,
};
use rookery::log::{Entry, Logged, Sender};
use rookery::model::Reply;
use rookery::{AgentId, CallId, StopReason};
use serde_json::Value;

use super::{Editor, Session};
use crate::serve::feed::News;

/// An editor cannot take text back.
const RETRY: &str = "\n\n[That reply broke off. Asking again.]\n\n";
const TITLE_CHARS: usize = 120;

pub(super) struct Updates {
    editor: Editor,
    session: SessionId,
    workspace: PathBuf,
    /// How many bytes of the reply being written have been shown.
    streamed: usize,
    /// Whether the last update ended a reply, which the next one's text must not run into.
    after_reply: bool,
    /// Children's calls that the user was asked about, and that have no result yet.
    asked: HashSet<(AgentId, CallId)>,
    /// Calls that are shown with a diff, and that have no result yet.
    changes: HashSet<(AgentId, CallId)>,
}

impl Updates {
    pub(super) fn new(editor: Editor, session: &Session) -> Self {
        Self {
            editor,
            session: session.id.clone(),
            workspace: session.workspace.clone(),
            streamed: 0,
            after_reply: false,
            asked: HashSet::new(),
            changes: HashSet::new(),
        }
    }

    /// Shows what has just happened.
    pub(super) fn tell(&mut self, news: &News) -> Result<()> {
        match news {
            News::Text(text) => {
                self.streamed += text.len();
                self.say(text)
            }
            News::Retry if std::mem::take(&mut self.streamed) > 0 => self.say(RETRY),
            News::Retry => Ok(()),
            News::Logged(logged) if logged.agent.is_root() => self.of_root(logged),
            News::Logged(logged) => self.of_child(logged),
        }
    }

    /// Shows one of the root's past entries, the user's own messages included.
    pub(super) fn replay(&mut self, logged: &Logged) -> Result<()> {
        if let Entry::TurnStarted { mail } | Entry::Input { mail } = &logged.entry {
            for mail in mail.iter().filter(|mail| mail.from == Sender::Operator) {
                self.send(SessionUpdate::UserMessageChunk(ContentChunk::new((&mail.text).into())))?;
            }
        }
        self.of_root(logged)
    }

    fn of_root(&mut self, Logged { agent, entry, .. }: &Logged) -> Result<()> {
        match entry {
            Entry::Reply { step, reply } => self.reply(*agent, *step, reply),
            Entry::TurnEnded(_) => {
                self.after_reply |= std::mem::take(&mut self.streamed) > 0;
                Ok(())
            }
            _ => self.of_call(*agent, entry),
        }
    }

    /// The root's children are shown as calls that last as long as they work. What they do is
    /// left out, but for calls that need approval.
    fn of_child(&mut self, Logged { agent, parent, entry, .. }: &Logged) -> Result<()> {
        let is_shown = parent.is_some_and(AgentId::is_root);
        match entry {
            Entry::Started { label, .. } if is_shown => {
                let call = ToolCall::new(agent.to_string(), format!("{agent}: {label}"));
                self.send(SessionUpdate::ToolCall(call.status(ToolCallStatus::InProgress)))
            }
            Entry::Ended { stop_reason } if is_shown => {
                self.update(agent.to_string(), ended(*stop_reason != StopReason::Completed))
            }
            Entry::ApprovalAsked(approval) => {
                self.asked.insert((*agent, approval.call));
                Ok(())
            }
            Entry::CallEnded(result) if self.asked.remove(&(*agent, result.call)) => {
                self.of_call(*agent, entry)
            }
            _ => Ok(()),
        }
    }

    fn of_call(&mut self, agent: AgentId, entry: &Entry) -> Result<()> {
        match entry {
            Entry::CallStarted { call } | Entry::CallWaiting { call, .. } => {
                let running = ToolCallUpdateFields::new().status(ToolCallStatus::InProgress);
                self.update(call_id(agent, *call), running)
            }
            Entry::CallEnded(result) => {
                let mut fields = ended(result.is_error);
                // New content would replace the diff that a change to a file is shown with.
                fields.content = (!self.changes.remove(&(agent, result.call)) || result.is_error)
                    .then(|| vec![result.text.as_str().into()]);
                self.update(call_id(agent, result.call), fields)
            }
            _ => Ok(()),
        }
    }

    fn reply(&mut self, agent: AgentId, step: u32, reply: &Reply) -> Result<()> {
        let (text, streamed) = (reply.text(), std::mem::take(&mut self.streamed));
        self.say(text.get(streamed..).unwrap_or_default())?;
        self.after_reply |= !text.is_empty();
        for (index, call) in (0..).zip(reply.calls()) {
            let id = CallId { step, index };
            let call = tool_call(agent, id, &call.name, &call.arguments, &self.workspace);
            if !call.content.is_empty() {
                self.changes.insert((agent, id));
            }
            self.send(SessionUpdate::ToolCall(call))?;
        }
        Ok(())
    }

    fn say(&mut self, text: &str) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let text = if self.after_reply { format!("\n\n{text}") } else { text.to_owned() };
        self.send(SessionUpdate::AgentMessageChunk(ContentChunk::new(text.into())))
    }

    fn update(&mut self, id: String, fields: ToolCallUpdateFields) -> Result<()> {
        self.send(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields)))
    }

    fn send(&mut self, update: SessionUpdate) -> Result<()> {
        // An update to a call is shown where the call is, so it separates nothing.
        self.after_reply &= matches!(update, SessionUpdate::ToolCallUpdate(_));
        self.editor.send_notification(SessionNotification::new(self.session.clone(), update))
    }
}

fn call_id(agent: AgentId, call: CallId) -> String {
    format!("{agent}:{call}")
}

fn ended(failed: bool) -> ToolCallUpdateFields {
    let status = if failed { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
    ToolCallUpdateFields::new().status(status)
}

/// A call that has yet to run, with its file and the change that it makes there.
pub(super) fn tool_call(
    agent: AgentId,
    call: CallId,
    tool: &str,
    arguments: &str,
    workspace: &Path,
) -> ToolCall {
    let input: Value = serde_json::from_str(arguments).unwrap_or_default();
    let text = |name: &str| input[name].as_str();
    let (kind, subject) = match tool {
        "read" => (ToolKind::Read, "file_path"),
        "write" | "edit" => (ToolKind::Edit, "file_path"),
        "glob" | "grep" => (ToolKind::Search, "pattern"),
        "bash" => (ToolKind::Execute, "command"),
        _ => (ToolKind::Other, "description"),
    };
    let title = text(subject).map_or_else(|| tool.to_owned(), |it| format!("{tool} {it}"));
    let title = match title.char_indices().nth(TITLE_CHARS) {
        Some((end, _)) => format!("{}…", &title[..end]),
        None => title,
    };
    let mut shown = ToolCall::new(call_id(agent, call), title).kind(kind);
    if let Some(path) = text("file_path").map(|path| workspace.join(path)) {
        if let Some(new) = text("new_string").or(text("content")).filter(|_| kind == ToolKind::Edit)
        {
            let diff = Diff::new(&path, new).old_text(text("old_string").map(str::to_owned));
            shown.content.push(diff.into());
        }
        shown.locations.push(ToolCallLocation::new(path));
    }
    shown.raw_input(input)
}
