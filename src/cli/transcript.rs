//! `log`: an agent's transcript, or a whole tree's.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use futures::TryStreamExt;
use rookery::log::{Entry, LogQuery, Logged, Mail, MailKind, Sender, Seq};
use rookery::model::Block;
use rookery::{AgentId, AgentStatus};

use super::format::printable;
use super::site::Site;

#[derive(clap::Args)]
pub(super) struct Log {
    /// The agent's id or a prefix of it [default: the root of this folder's latest tree]
    agent: Option<String>,
    /// Keep printing until the agent ends or its tree stops running
    #[arg(long, short)]
    follow: bool,
    /// Every agent of the tree, in commit order
    #[arg(long)]
    all: bool,
}

pub(super) async fn log(site: &Site, args: Log) -> Result<()> {
    let (runtime, agent) = (site.runtime().await?, site.find(args.agent.as_deref()).await?);
    let (query, watched) = match args.all {
        true => (LogQuery::tree(agent.tree()), agent.tree().root()),
        false => (LogQuery::agent(agent), agent),
    };
    let (mut out, mut last) = (BufWriter::new(io::stdout().lock()), Seq(0));
    let mut transcript = Transcript { names_agents: args.all, speakers: HashSet::new() };
    loop {
        // Asked first, so that the read below holds all that came before the end.
        let tree = runtime.tree(agent.tree()).await?;
        let goes_on =
            args.follow && tree.owned && runtime.agent(watched).await?.status != AgentStatus::Ready;
        let mut entries = runtime.entries(query.after(last));
        while let Some(logged) = entries.try_next().await? {
            last = logged.seq;
            if site.flags.json {
                writeln!(out, "{}", serde_json::to_string(&logged)?)?;
            } else {
                transcript.write(&mut out, &logged)?;
            }
        }
        out.flush()?;
        if !goes_on {
            return Ok(());
        }
        runtime.changed(&tree).await;
    }
}

struct Transcript {
    names_agents: bool,
    /// The agents whose words are in their replies. Any other's are only in its outcome.
    speakers: HashSet<AgentId>,
}

impl Transcript {
    fn write(&mut self, out: &mut impl Write, logged: &Logged) -> io::Result<()> {
        let agent = if self.names_agents { format!("{} ", logged.agent) } else { String::new() };
        // Bodies are indented, so that no text can pass for a heading.
        let mut section = |heading: &str, body: &str| {
            writeln!(out, "{agent}[{}]", printable(heading).replace('\n', " "))?;
            printable(body).lines().try_for_each(|line| writeln!(out, "  {line}"))
        };
        self.speakers.extend(matches!(logged.entry, Entry::Reply { .. }).then_some(logged.agent));
        match &logged.entry {
            Entry::TurnStarted { mail } | Entry::Input { mail } => {
                mail.iter().try_for_each(|mail| section(&heading(mail), &mail.text))
            }
            Entry::Reply { reply, .. } => reply.blocks.iter().try_for_each(|block| match block {
                Block::Text { text, .. } => section("assistant", text),
                Block::Call(call) => section(&format!("call {}", call.name), &call.arguments),
                Block::Opaque { .. } => Ok(()),
            }),
            Entry::CallEnded(result) => {
                section(if result.is_error { "call failed" } else { "result" }, &result.text)
            }
            Entry::Reminder { text } => section("runtime", text),
            Entry::Compacted(compaction) => section("history compacted", &compaction.summary),
            Entry::ApprovalAsked(approval) => {
                section(&format!("call {} waits for approval", approval.call), "")
            }
            Entry::Approved { call } => section(&format!("call {call} approved"), ""),
            Entry::TurnEnded(outcome) => {
                if !self.speakers.contains(&logged.agent)
                    && outcome.value.is_none()
                    && !outcome.text.is_empty()
                {
                    section("answer", &outcome.text)?;
                }
                let value = outcome.value.as_ref().map(ToString::to_string);
                section(
                    &format!("turn ended: {}", outcome.stop_reason),
                    outcome.error.as_ref().or(value.as_ref()).map_or("", |text| text),
                )
            }
            Entry::Started { provider, label, .. } => {
                section(&format!("started by {provider}: {label}"), "")
            }
            Entry::Called { child, .. } => section(&format!("started {child}"), ""),
            Entry::Settled { child: Some(child), outcome, .. } => section(
                &format!("{child} ended: {}", outcome.stop_reason),
                &outcome.error.clone().unwrap_or_else(|| outcome.answer()),
            ),
            Entry::Phase { title } => section(&format!("phase {title}"), ""),
            Entry::Note { text } => section("note", text),
            Entry::Output { text } => section("output", text),
            Entry::Status { status, pause } => section(
                &format!("tree {status}"),
                pause.as_ref().map_or("", |pause| &pause.message),
            ),
            _ => Ok(()),
        }
    }
}

fn heading(mail: &Mail) -> String {
    let from = match mail.from {
        Sender::Operator => "operator".to_owned(),
        Sender::Parent => "parent".to_owned(),
        Sender::Runtime => "runtime".to_owned(),
        Sender::Child(id) => id.to_string(),
        Sender::Job(id) => id.as_job(),
    };
    match mail.kind {
        MailKind::Message => from,
        MailKind::Steer => format!("{from} steers"),
        MailKind::Report => format!("{from} reports"),
        MailKind::Notice => format!("{from} ended: {}", mail.status),
    }
}
