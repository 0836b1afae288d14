//! Log entries, as the notifications that DeepSeek Harness sends.

use std::collections::HashMap;
use std::io;

use rookery::log::{Entry, Logged, Mail, Sender, Seq};
use rookery::model::Reply;
use rookery::{AgentId, CallId, Runtime, Sent, StopReason, Timestamp};
use serde_json::{Value, json};

use crate::serve::stdio;

/// Writes one tree's notifications. To a client, each of its agents is a session.
pub(super) struct Events {
    runtime: Runtime,
    /// The client's id for the root.
    name: String,
    counts: HashMap<AgentId, Counts>,
}

/// Events, turns and steps of a turn so far, as this process has seen them.
#[derive(Clone, Copy, Default)]
struct Counts {
    events: u64,
    turn: u32,
    step: u32,
}

async fn notify(method: &str, params: Value) -> io::Result<()> {
    stdio::write(json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string()).await
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn message(id: Seq, role: &str, source: &str, content: Vec<Value>) -> Value {
    let id = id.0.to_string();
    json!({ "id": id, "role": role, "content": content, "source": { "kind": source } })
}

impl Events {
    pub(super) fn new(runtime: Runtime, name: String) -> Self {
        Self { runtime, name, counts: HashMap::new() }
    }

    fn session(&self, agent: AgentId) -> String {
        if agent.is_root() { self.name.clone() } else { agent.to_string() }
    }

    fn counts(&mut self, agent: AgentId) -> &mut Counts {
        self.counts.entry(agent).or_default()
    }

    pub(super) async fn status(&self, agent: AgentId, status: &str) -> io::Result<()> {
        notify("session.status", json!({ "sessionId": self.session(agent), "status": status }))
            .await
    }

    async fn event(&mut self, agent: AgentId, kind: &str, data: Value) -> io::Result<()> {
        let seq = self.counts(agent).events;
        self.counts(agent).events += 1;
        let event = json!({ "type": kind, "seq": seq, "time": Timestamp::now(), "data": data });
        notify("session.event", json!({ "sessionId": self.session(agent), "event": event })).await
    }

    /// An event that belongs to the latest step.
    async fn in_step(&mut self, agent: AgentId, kind: &str, mut data: Value) -> io::Result<()> {
        let Counts { turn, step, .. } = *self.counts(agent);
        (data["turn"], data["step"]) = (turn.into(), step.into());
        self.event(agent, kind, data).await
    }

    /// Says that a prompt is in the inbox. Clients skip all that comes before this.
    pub(super) async fn receipt(&mut self, sent: Sent, text: &str) -> io::Result<()> {
        let inserted = message(sent.message, "user", "user", vec![text_block(text)]);
        let data = json!({ "target": "next-turn", "start": 0, "inserted": [inserted] });
        self.event(sent.agent, "agent/inbox/spliced", data).await
    }

    /// Streamed text, which belongs to the step whose reply is still to come.
    pub(super) async fn delta(&mut self, agent: AgentId, text: &str) -> io::Result<()> {
        let Counts { turn, step, .. } = *self.counts(agent);
        let chunk = json!({ "type": "text-delta", "index": 0, "text": text });
        let data = json!({ "turn": turn, "step": step + 1, "chunk": chunk });
        self.event(agent, "assistant/chunk", data).await
    }

    pub(super) async fn turn_end(
        &mut self,
        agent: AgentId,
        kind: &str,
        cause: Option<&str>,
    ) -> io::Result<()> {
        let mut data = json!({ "turn": self.counts(agent).turn, "reason": { "kind": kind } });
        if let Some(cause) = cause {
            data["reason"]["error"] = json!({ "message": cause });
        }
        self.event(agent, "turn/end", data).await
    }

    pub(super) async fn logged(&mut self, logged: Logged) -> io::Result<()> {
        let Logged { seq, agent, parent, entry, .. } = logged;
        let parent = parent.map(|parent| self.session(parent));
        match entry {
            Entry::Started { .. } => {
                let pair = json!({ "parentSessionId": parent, "childSessionId": agent });
                notify("subagent.started", pair).await?;
                self.status(agent, "running").await
            }
            Entry::Ended { stop_reason } => self.finished(agent, parent, stop_reason).await,
            Entry::TurnStarted { mail } => {
                let counts = self.counts(agent);
                (counts.turn, counts.step) = (counts.turn + 1, 0);
                let data = json!({ "turn": counts.turn });
                self.event(agent, "turn/start", data).await?;
                self.mail(agent, mail).await
            }
            Entry::Input { mail } => self.mail(agent, mail).await,
            Entry::Reply { step, reply } => self.reply(agent, seq, step, reply).await,
            Entry::CallEnded(result) => {
                let block = json!({
                    "type": "tool-result",
                    "toolCallId": result.call.to_string(),
                    "content": [text_block(&result.text)],
                    "isError": result.is_error,
                });
                let data = json!({ "message": message(seq, "user", "tool", vec![block]) });
                self.in_step(agent, "tool/result", data).await
            }
            Entry::TurnEnded(outcome) => {
                let kind = outcome.stop_reason.to_string();
                self.turn_end(agent, &kind, outcome.error.as_deref()).await
            }
            _ => Ok(()),
        }
    }

    async fn mail(&mut self, agent: AgentId, mail: Vec<Mail>) -> io::Result<()> {
        for Mail { seq, from, status, text, .. } in mail {
            let is_user = matches!(from, Sender::Operator | Sender::Parent);
            let parts = [status, text].into_iter().filter(|part| !part.is_empty());
            let content = parts.map(|part| text_block(&part)).collect();
            let data = message(seq, "user", if is_user { "user" } else { "plugin" }, content);
            self.event(agent, "user/message", data).await?;
        }
        Ok(())
    }

    async fn reply(&mut self, agent: AgentId, seq: Seq, step: u32, reply: Reply) -> io::Result<()> {
        self.counts(agent).step += 1;
        let text = reply.text();
        let calls: Vec<_> = (0..)
            .zip(reply.calls())
            .map(|(index, call)| (CallId { step, index }.to_string(), &call.name, &call.arguments))
            .collect();
        let blocks = calls.iter().map(|(id, name, arguments)| {
            json!({ "type": "tool-call", "id": id, "name": name, "arguments": arguments })
        });
        let content = (!text.is_empty()).then(|| text_block(&text)).into_iter().chain(blocks);
        // DSH counts cached tokens beside the input, not within it.
        let rookery::Usage { input, output, cache_read, cache_write, .. } = reply.usage;
        let data = json!({
            "message": message(seq, "assistant", "model", content.collect()),
            "usage": {
                "inputTokens": input.saturating_sub(cache_read.saturating_add(cache_write)),
                "outputTokens": output,
                "cacheReadTokens": cache_read,
                "cacheWriteTokens": cache_write,
            },
        });
        self.in_step(agent, "assistant/message", data).await?;
        for (id, name, arguments) in calls {
            let data = json!({ "callId": id, "name": name, "arguments": arguments });
            self.in_step(agent, "tool/call", data).await?;
        }
        Ok(())
    }

    async fn finished(
        &mut self,
        agent: AgentId,
        parent: Option<String>,
        stop_reason: StopReason,
    ) -> io::Result<()> {
        self.status(agent, "idle").await?;
        let (info, outcome) = tokio::join!(self.runtime.agent(agent), self.runtime.outcome(agent));
        let params = json!({
            "provider": info.map(|info| info.provider).ok(),
            "agentId": agent,
            "parentSessionId": parent,
            "childSessionId": agent,
            "status": if stop_reason == StopReason::Completed { "ok" } else { "error" },
            "stopReason": stop_reason,
            "lastAssistantMessage": outcome.ok().flatten().map(|it| [text_block(&it.answer())]),
        });
        notify("subagent.finished", params).await
    }
}
