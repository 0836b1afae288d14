//! Codex, through `codex app-server`.

use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::{Map, Value, json};

use super::link::result_of;
use super::start::shown;
use super::{
    Dialect, External, Fault, Heard, Invocation, Link, Product, Site, Turn, briefing, count, items,
    text,
};
use crate::ports::{Capabilities, StartRequest};
use crate::process::sandbox::Policy;
use crate::process::{blocking, repository};
use crate::settings::Settings;
use crate::types::{Outcome, SandboxMode, StopReason, Usage};

pub(super) struct Codex;

#[async_trait]
impl Product for Codex {
    fn program(&self) -> Option<&'static str> {
        Some("codex")
    }

    fn login(&self, provider: &External, settings: &Settings) -> Option<PathBuf> {
        Some(provider.folder(settings, "CODEX_HOME", ".codex")?.join("auth.json"))
    }

    /// Its own subagents are off, so it keeps any depth limit.
    fn capabilities(&self, _: &External) -> Capabilities {
        Capabilities::ALL
    }

    /// Of the tools that it shares with us, it can hide only the shell.
    fn lacks(&self, request: &StartRequest) -> Option<String> {
        let tools = &request.tools;
        if tools.allow.is_some() {
            return Some("a list of allowed tools (toolFilter)".into());
        }
        let fixed = ["read", "write", "edit"].into_iter().find(|tool| !tools.permits(tool));
        let mcp = || tools.deny.iter().map(String::as_str).find(|name| name.starts_with("mcp"));
        fixed
            .or_else(mcp)
            .map(|tool| format!("a toolFilter that denies `{tool}`, nor tools.approve for it"))
    }

    fn invocation(&self, _: &Site) -> std::io::Result<Invocation> {
        let args = vec!["app-server".into()];
        Ok(Invocation { args, has_own_sandbox: true, ..Invocation::default() })
    }

    async fn greet(&self, link: &mut Link, site: &Site) -> Result<Box<dyn Dialect>, Fault> {
        let client = json!({ "name": "rookery", "version": env!("CARGO_PKG_VERSION") });
        link.call("initialize", json!({ "clientInfo": client })).await?;
        link.notify("initialized", json!({}));

        let request = site.request.clone();
        let mut params = blocking(move || thread(&request)).await;
        let started = if let Some(id) = &site.request.conversation {
            (params["threadId"], params["excludeTurns"]) = (json!(id), json!(true));
            link.call("thread/resume", params).await?
        } else {
            params["ephemeral"] = json!(!site.request.continuable);
            link.call("thread/start", params).await?
        };
        let id = serde_json::from_value(started["thread"]["id"].clone())?;
        Ok(Box::new(Thread {
            id,
            request: 0,
            turn: None,
            is_interrupted: false,
            answer: None,
            has_final_answer: false,
            edit: <_>::default(),
        }))
    }
}

/// A thread's settings: the tree's sandbox, in Codex's terms. Blocks.
fn thread(request: &StartRequest) -> Value {
    let workspace = &request.workspace;
    let sandbox = match workspace.sandbox {
        SandboxMode::ReadOnly => "read-only",
        SandboxMode::WorkspaceWrite => "workspace-write",
        SandboxMode::FullAccess => "danger-full-access",
    };
    let mut roots = Policy::of(workspace).map(Policy::into_paths).unwrap_or_default();
    // Codex keeps a worktree's index read-only unless that very folder is named.
    roots.extend(repository::own_data(&workspace.root));
    roots.retain(|root| root.is_dir() && !root.starts_with("/dev"));
    // Left alone, Codex records a folder that it may write as trusted, and then starts the
    // programs that the folder's `.codex` names, outside any sandbox.
    let distrusted = |folder| (shown(folder), json!({ "trust_level": "untrusted" }));
    let projects: Map<_, _> = workspace.cwd.ancestors().map(distrusted).collect();
    let mut config = json!({
        "projects": projects,
        "agents.enabled": false,
        "sandbox_workspace_write": {
            "writable_roots": roots.iter().map(|root| shown(root)).collect::<Vec<_>>(),
            "network_access": true,
            "exclude_slash_tmp": true,
            "exclude_tmpdir_env_var": true,
        },
    });
    if !request.tools.permits("bash") {
        config["features.shell_tool"] = json!(false);
    }
    json!({
        "cwd": shown(&workspace.cwd),
        "model": request.model.as_ref().map(|model| model.trim_start_matches("openai/")),
        "developerInstructions": briefing(request),
        "sandbox": sandbox,
        // It asks only for what its sandbox forbids, and it must ask us.
        "approvalPolicy": "on-request",
        "approvalsReviewer": "user",
        "config": config,
    })
}

struct Thread {
    id: String,
    /// Our `turn/start`.
    request: u64,
    /// The running turn, once it is known.
    turn: Option<String>,
    is_interrupted: bool,
    /// The turn's answer so far, once it has finished a message. Commentary leaves it empty.
    answer: Option<String>,
    has_final_answer: bool,
    /// The latest file change, which a request for approval does not describe again.
    edit: String,
}

#[async_trait]
impl Dialect for Thread {
    fn prompt(&mut self, link: &mut Link, text: &str) {
        // `outputSchema` is left out: the API takes it in strict mode, which refuses most schemas.
        let params = json!({ "threadId": self.id, "input": [{ "type": "text", "text": text }] });
        self.request = link.request("turn/start", params);
        (self.turn, self.is_interrupted) = (None, false);
        (self.answer, self.has_final_answer) = (None, false);
    }

    async fn hear(&mut self, message: Value, turn: &mut Turn<'_>) -> Result<Heard, Fault> {
        if let Some(result) = result_of(self.request, &message) {
            self.begin(&result?["turn"], turn.link);
            return Ok(Heard::Progress);
        }
        let (method, params) = (text(&message["method"]), &message["params"]);
        if message.get("id").is_some() {
            return Ok(self.decline(&message, turn).await);
        }
        if params["threadId"] != *self.id {
            return Ok(Heard::Noise);
        }
        if method == "turn/started" {
            self.begin(&params["turn"], turn.link);
        }
        // A resumed thread first repeats the usage of its last turn.
        let of = params["turnId"].as_str().or(params["turn"]["id"].as_str());
        if self.turn.as_deref().is_none_or(|ours| of.is_some_and(|id| id != ours)) {
            return Ok(Heard::Noise);
        }
        let item = &params["item"];
        if method.starts_with("turn/") || method.starts_with("item/") {
            turn.keep(&self.id).await;
        }
        match (method, text(&item["type"])) {
            ("turn/started", _) => {}
            ("turn/completed", _) => {
                let outcome = ending(&params["turn"])?;
                if let Some(answer) = self.answer.take().filter(|_| outcome.is_completed()) {
                    turn.conclude(answer);
                }
                return Ok(Heard::End(outcome));
            }
            _ if params["delta"] == "" => return Ok(Heard::Noise),
            ("thread/tokenUsage/updated", _) => turn.step(usage(&params["tokenUsage"]["last"])),
            ("item/agentMessage/delta", _) => turn.delta(text(&params["delta"]))?,
            ("item/completed", "agentMessage") => {
                turn.message(text(&item["text"]))?;
                self.weigh(item);
            }
            ("item/started", "commandExecution") => turn.tool(text(&item["command"])).await,
            ("item/started", "mcpToolCall") => turn.tool(text(&item["tool"])).await,
            ("item/started", "fileChange") => {
                let paths: Vec<_> =
                    items(&item["changes"]).iter().map(|it| text(&it["path"])).collect();
                self.edit = format!("edit {}", paths.join(" "));
                turn.tool(&self.edit).await;
            }
            _ if method.starts_with("item/") => {}
            _ => return Ok(Heard::Noise),
        }
        Ok(Heard::Progress)
    }

    fn interrupt(&mut self, link: &mut Link) -> bool {
        self.is_interrupted = true;
        if let Some(turn) = &self.turn {
            link.request("turn/interrupt", json!({ "threadId": self.id, "turnId": turn }));
        }
        true
    }
}

impl Thread {
    /// Learns the turn's id, from the reply to `turn/start` or from `turn/started`. An interrupt
    /// goes out after both, since Codex may not take one until the second.
    fn begin(&mut self, turn: &Value, link: &mut Link) {
        if let Some(id) = turn["id"].as_str() {
            self.turn = Some(id.to_owned());
            if self.is_interrupted {
                self.interrupt(link);
            }
        }
    }

    /// The answer is the last message that is marked final, or else the last with no mark.
    fn weigh(&mut self, message: &Value) {
        let answer = self.answer.get_or_insert_default();
        let is_final = message["phase"] == "final_answer";
        if is_final || (message["phase"].is_null() && !self.has_final_answer) {
            text(&message["text"]).clone_into(answer);
        }
        self.has_final_answer |= is_final;
    }

    /// Says no to a request, in the way that lets the turn go on.
    async fn decline(&self, request: &Value, turn: &mut Turn<'_>) -> Heard {
        let params = &request["params"];
        let decline = || json!({ "decision": "decline" });
        let (answer, what) = match text(&request["method"]) {
            "item/commandExecution/requestApproval" => (decline(), text(&params["command"]).into()),
            "item/fileChange/requestApproval" => (decline(), self.edit.clone()),
            "item/permissions/requestApproval" => {
                (json!({ "permissions": {} }), format!("permissions {}", params["permissions"]))
            }
            "item/tool/requestUserInput" => {
                (json!({ "answers": {} }), "a question to the user".into())
            }
            "mcpServer/elicitation/request" => {
                (json!({ "action": "decline" }), text(&params["message"]).into())
            }
            _ => {
                turn.link.ignore(request);
                return Heard::Noise;
            }
        };
        turn.link.reply(request, answer);
        turn.decline(&what).await;
        Heard::Progress
    }
}

fn usage(tokens: &Value) -> Usage {
    Usage {
        input: count(&tokens["inputTokens"]),
        output: count(&tokens["outputTokens"]),
        cache_read: count(&tokens["cachedInputTokens"]),
        cache_write: count(&tokens["cacheWriteInputTokens"]),
        ..Usage::default()
    }
}

fn ending(turn: &Value) -> Result<Outcome, Fault> {
    let (cause, info) = (text(&turn["error"]["message"]), &turn["error"]["codexErrorInfo"]);
    match (text(&turn["status"]), text(info)) {
        ("completed", _) => Ok(Outcome::default()),
        ("interrupted", _) => Err(Fault::Child("its turn was interrupted".into())),
        (_, "contextWindowExceeded") => Ok(Outcome::ended(StopReason::MaxTokens, cause)),
        (_, kind) if kind.ends_with("Policy") => Ok(Outcome::ended(StopReason::Refusal, cause)),
        (_, kind) if kind == "unauthorized" || kind.ends_with("LimitExceeded") => {
            Err(Fault::Account(cause.into()))
        }
        _ => {
            let detail = info.as_object().and_then(|kinds| kinds.values().next());
            let status = detail.and_then(|detail| detail["httpStatusCode"].as_u64());
            Err(Fault::reported(status, cause.into()))
        }
    }
}
