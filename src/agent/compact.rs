//! Shortening a history that nears or passes its window: old tool results are pruned and, if
//! that is not enough, the oldest part is summarised. The log keeps the originals.

use std::future::ready;

use futures::TryStreamExt;

use super::history::{History, PRUNED_BYTES, latest_compaction};
use super::listener::Listener;
use super::prompt;
use super::recall::read_log;
use super::turn::Turn;
use crate::model::{Fault, Prompt};
use crate::ports::{Act, AgentQuery, AgentScope, LogQuery, first_turn};
use crate::types::text::{BYTES_PER_TOKEN, clip, window_bytes};
use crate::types::{
    Activity, AgentInfo, Compaction, Entry, Logged, Message, Preamble, Result, Seq,
};

/// How often a summary request is halved when the server finds it too long.
const MAX_HALVINGS: u32 = 3;

impl Turn<'_> {
    /// Shortens the history, whose messages take `size` bytes, and says whether it got shorter.
    /// After an `overflow` the estimates have proved wrong, so it cuts whatever they say.
    pub(super) async fn compact(
        &mut self,
        size: usize,
        overflow: bool,
    ) -> Result<Result<bool, Fault>> {
        self.scope.progress(Activity::other("compacting"));
        self.commit(Act::Record).await?;
        let log = read_log(self.scope, self.context_from).await?;
        let before = latest_compaction(&log);
        let (agent, route) = (self.scope.seat.agent, self.route.clone());
        let fold = |compaction: &Compaction| {
            History::replay(agent, route.clone(), compaction, log.clone())
        };

        let room = window_bytes(route.window()).saturating_sub(self.kit.preamble.len()).min(size);
        let recent = start_of_recent(&log, room / 4).max(before.keep_from);
        let mut after =
            Compaction { prune_before: recent.max(before.prune_before), ..before.clone() };
        let mut history = fold(&after);
        if measure(&history) > room / 5 * 3 {
            let old = log.iter().filter(|logged| logged.seq < recent);
            let record: String =
                old.filter_map(|logged| render(&logged.entry, PRUNED_BYTES)).collect();
            let task = self.first_task(recent).await?;
            // A history that is mostly its task would be summarised at every step, to no gain.
            let gain =
                record.len().saturating_sub(if before.task.is_empty() { task.len() } else { 0 });
            if gain > room / 10 || (overflow && gain > PRUNED_BYTES) {
                // A fork keeps its own task, so the one that it inherited joins the summary.
                let inherited = if before.task == task { "" } else { &before.task };
                let record = [inherited, &record].concat();
                let summary = match self.summarise(&before.summary, &record, room).await {
                    Ok(summary) => summary,
                    Err(fault) => return Ok(Err(fault)),
                };
                let summary =
                    prompt::summary(&summary, &self.working_children().await?, room / 1000 + 10);
                after = Compaction { task, summary, keep_from: recent, ..after };
                history = fold(&after);
            }
        }

        let is_shorter = measure(&history) < size;
        if is_shorter {
            self.history.replace(history);
            self.context_from = after.keep_from;
            self.log(Entry::Compacted(after));
            self.commit(Act::Record).await?;
        }
        Ok(Ok(is_shorter))
    }

    /// The agent's first message, if it lies before `keep_from`.
    async fn first_task(&self, keep_from: Seq) -> Result<String> {
        let agent = self.scope.seat.agent;
        let first = first_turn(self.scope.tree.log(LogQuery::agent(agent).limit(4))).await?;
        let (_, mail) = first.filter(|(seq, _)| *seq < keep_from).unwrap_or_default();
        let texts = mail.iter().map(|mail| prompt::mail(mail, agent.is_root(), PRUNED_BYTES));
        Ok(texts.collect::<Vec<_>>().join("\n\n"))
    }

    async fn working_children(&self) -> Result<Vec<AgentInfo>> {
        let agent = self.scope.seat.agent;
        let working = self.scope.tree.agents(AgentQuery::new(agent, AgentScope::Working));
        working.try_filter(|other| ready(other.parent == Some(agent))).try_collect().await
    }

    /// Folds `record` into `summary`, in as many requests as it takes for each to fit.
    async fn summarise(
        &self,
        summary: &str,
        mut record: &str,
        room: usize,
    ) -> Result<String, Fault> {
        let preamble =
            self.route.preamble(&Preamble { system: prompt::SUMMARISER.into(), tools: Vec::new() });
        let (mut summary, mut halvings) = (summary.to_owned(), 0);
        while !record.is_empty() {
            let room = room.max(4 * PRUNED_BYTES) >> halvings;
            let (part, rest) =
                record.split_at(record.ceil_char_boundary((room / 5 * 3).min(record.len())));
            let words = room / 64;
            let text = format!(
                "{summary}\n\n{part}\n\nSummarise all of the above in at most {words} words."
            );
            let message = self.route.encode(&Message::User { results: Vec::new(), text });
            let tokens = ((preamble.len() + message.len()) / BYTES_PER_TOKEN) as u64;
            let prompt = Prompt { preamble: &preamble, messages: &[message], tokens };
            let listener = Listener { scope: self.scope, streamed: None };
            match listener.request(&self.route, prompt).await {
                Ok(reply) if reply.answer().trim().is_empty() => {
                    return Err(Fault::Failed("the model gave no summary of the history".into()));
                }
                Ok(reply) => {
                    (summary, record) = (clip(&reply.answer(), room / 6, "").into_owned(), rest)
                }
                Err(Fault::Overflow(_)) if halvings < MAX_HALVINGS => halvings += 1,
                Err(fault) => return Err(fault),
            }
        }
        Ok(summary)
    }
}

fn measure(history: &History) -> usize {
    history.bytes() + history.open_message().len()
}

/// Where the newest part of `log` starts, if it may take about `budget` bytes. It starts at a
/// reply, so that no call is parted from its result. The last reply is kept unless it alone is
/// far over, and whatever the model has not read yet is always kept.
fn start_of_recent(log: &[Logged], budget: usize) -> Seq {
    let (mut start, mut bytes) = (None, 0);
    for Logged { seq, entry, .. } in log.iter().rev() {
        let size = render(entry, usize::MAX).map_or(0, |text| text.len());
        bytes += size;
        if let Entry::Reply { .. } = entry {
            match start {
                None if size > 2 * budget => return Seq(seq.0 + 1),
                Some(start) if bytes > budget => return start,
                _ => start = Some(*seq),
            }
        }
    }
    start.unwrap_or_default()
}

/// An entry as a summariser reads it, with each result cut to `cap` bytes.
fn render(entry: &Entry, cap: usize) -> Option<String> {
    Some(match entry {
        Entry::TurnStarted { mail } | Entry::Input { mail } => {
            let cap = cap.saturating_mul(8);
            mail.iter()
                .map(|mail| format!("[received]\n{}\n", prompt::mail(mail, true, cap)))
                .collect()
        }
        Entry::Reminder { text } => format!("[received]\n{text}\n"),
        Entry::Reply { reply, .. } => {
            let calls =
                reply.calls().map(|call| format!("[call] {} {}\n", call.name, call.arguments));
            format!("[the agent]\n{}\n{}", reply.text(), calls.collect::<String>())
        }
        Entry::CallEnded(result) => format!("[result]\n{}\n", clip(&result.text, cap, "")),
        _ => return None,
    })
}
