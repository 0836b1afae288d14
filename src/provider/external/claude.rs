//! Claude Code, through `claude -p` with streaming JSON.

use std::collections::BTreeSet;
use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::{Map, Value, json};

use super::start::shown;
use super::turn::call;
use super::{
    Dialect, External, Fault, Heard, Invocation, Link, Product, Site, Turn, briefing, count, items,
    text,
};
use crate::ports::{Capabilities, StartRequest};
use crate::process::sandbox;
use crate::settings::Settings;
use crate::types::{Outcome, StopReason, ToolFilter, Usage};

const PROTOCOL: &[&str] = &[
    "-p",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    "--permission-mode=default",
    "--permission-prompt-tool=stdio",
    // A workspace's settings could start programs, or send the login to another host.
    "--setting-sources=user",
];
/// Our tools and its own.
const TOOLS: &[(&str, &[&str])] = &[
    ("read", &["Read"]),
    ("write", &["Write"]),
    ("edit", &["Edit", "NotebookEdit"]),
    ("glob", &["Glob"]),
    ("grep", &["Grep"]),
    ("bash", &["Bash", "Monitor", "PowerShell"]),
];
/// These need a person, go on after the turn, or start agents that the tree's limits do not bind.
const NEVER: &str = "AskUserQuestion,Agent,Workflow,SendMessage,ListAgents,ScheduleWakeup";

/// Linux takes no argument of 128 KiB.
const ARGUMENT_BYTES: usize = 100 << 10;

pub(super) struct ClaudeCode;

#[async_trait]
impl Product for ClaudeCode {
    fn program(&self) -> Option<&'static str> {
        Some("claude")
    }

    fn login(&self, provider: &External, settings: &Settings) -> Option<PathBuf> {
        Some(provider.folder(settings, "CLAUDE_CONFIG_DIR", ".claude")?.join(".credentials.json"))
    }

    /// Its own subagents are off, so it keeps any depth limit.
    fn capabilities(&self, _: &External) -> Capabilities {
        Capabilities::ALL
    }

    fn invocation(&self, site: &Site) -> std::io::Result<Invocation> {
        let request = &site.request;
        let mut args: Vec<_> = PROTOCOL.iter().map(|word| word.to_string()).collect();
        args.extend(filter(&request.tools));
        let flags =
            options(request).filter_map(|(flag, _, value)| Some([flag.into(), argument(&value)?]));
        args.extend(flags.flatten());
        args.extend(
            request
                .model
                .iter()
                .map(|it| format!("--model={}", it.trim_start_matches("anthropic/"))),
        );
        args.extend(request.conversation.iter().map(|id| format!("--resume={id}")));
        args.extend((!request.continuable).then(|| "--no-session-persistence".into()));
        let env = vec![
            ("CLAUDE_CODE_TMPDIR", shown(site.scratch())),
            // Work in the background would give a first result before it is done.
            ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1".into()),
            // Set when Rookery itself runs under Claude Code.
            ("CLAUDECODE", String::new()),
        ];
        let state = site.folder("CLAUDE_CONFIG_DIR", ".claude").into_iter().collect();
        Ok(Invocation { args, env, state, ..Invocation::default() })
    }

    /// It needs no handshake, and takes its input in order. So nothing is waited for.
    async fn greet(&self, link: &mut Link, site: &Site) -> Result<Box<dyn Dialect>, Fault> {
        let mut long: Map<_, _> = (options(&site.request))
            .filter(|(.., value)| argument(value).is_none())
            .map(|(_, field, value)| (field.into(), value))
            .collect();
        if !long.is_empty() {
            long.insert("subtype".into(), "initialize".into());
            control(link, long.into());
        }
        if site.request.conversation.is_some() {
            control(link, json!({ "subtype": "get_usage", "skip_behaviors": true }));
        }
        let has_schema = native_schema(&site.request).is_some();
        Ok(Box::new(Stream { has_schema, ..Stream::default() }))
    }
}

/// The persona and the schema: each one's flag, its field in `initialize`, and its value.
fn options(request: &StartRequest) -> impl Iterator<Item = (&'static str, &'static str, Value)> {
    let persona =
        briefing(request).map(|it| ("--append-system-prompt", "appendSystemPrompt", it.into()));
    let schema = native_schema(request).map(|it| ("--json-schema", "jsonSchema", it.clone()));
    persona.into_iter().chain(schema)
}

/// `value` as an argument, if it fits in one.
fn argument(value: &Value) -> Option<String> {
    let word = value.as_str().map_or_else(|| value.to_string(), Into::into);
    (word.len() <= ARGUMENT_BYTES && !word.contains('\0')).then_some(word)
}

/// The schema, if it can be a tool's parameters and is in the draft that Claude Code reads.
fn native_schema(request: &StartRequest) -> Option<&Value> {
    let schema = request.output_schema.as_ref()?;
    let is_plain = ["$schema", "oneOf", "anyOf", "allOf"].iter().all(|key| schema[key].is_null());
    (schema["type"] == "object" && is_plain).then_some(schema)
}

/// The arguments that hide what `tools` does not permit. A name with a capital is its own.
fn filter(tools: &ToolFilter) -> Vec<String> {
    let theirs = |names: &BTreeSet<String>| {
        let listed = TOOLS.iter().filter(|(ours, _)| ToolFilter::lists(names, ours));
        let own = names.iter().map(String::as_str).filter(|it| it.starts_with(char::is_uppercase));
        listed
            .flat_map(|(_, theirs)| theirs.iter().copied())
            .chain(own)
            .collect::<Vec<_>>()
            .join(",")
    };
    let mut args = vec![format!("--disallowedTools={NEVER},{}", theirs(&tools.deny))];
    args.extend(tools.allow.iter().map(|allow| format!("--tools={}", theirs(allow))));
    // Neither list binds the tools of its MCP servers.
    if tools.allow.is_some() || tools.deny.iter().any(|name| name.starts_with("mcp")) {
        args.push("--strict-mcp-config".into());
    }
    args
}

fn control(link: &mut Link, request: Value) {
    let id = request["subtype"].clone();
    link.send(&json!({ "type": "control_request", "request_id": id, "request": request }));
}

#[derive(Default)]
struct Stream {
    has_schema: bool,
    /// The cost so far. A result names that of the whole conversation, earlier sessions included.
    cost_usd: f64,
    /// Whether an error in this turn was the account's.
    is_account_at_fault: bool,
    /// The tool of each request in this turn that is listed as declined.
    declined: Vec<String>,
}

#[async_trait]
impl Dialect for Stream {
    fn prompt(&mut self, link: &mut Link, text: &str) {
        self.is_account_at_fault = false;
        self.declined.clear();
        link.send(&json!({ "type": "user", "message": { "role": "user", "content": text } }));
    }

    async fn hear(&mut self, message: Value, turn: &mut Turn<'_>) -> Result<Heard, Fault> {
        match (text(&message["type"]), text(&message["subtype"])) {
            ("system", "init") => turn.keep(text(&message["session_id"])).await,
            ("system", "permission_denied") => {
                let tool = text(&message["tool_name"]);
                self.declined.push(tool.to_owned());
                turn.decline(tool).await;
            }
            ("control_request", _) => self.declined.extend(answer(&message, turn).await),
            ("control_response", _) => return self.responded(&message["response"]),
            ("stream_event", _) => return streamed(&message["event"], turn),
            // Its own account of an error comes as a message from the model.
            ("assistant", _) if message["error"].is_string() => {
                let kind = text(&message["error"]);
                self.is_account_at_fault =
                    matches!(kind, "authentication_failed" | "billing_error" | "rate_limit");
            }
            ("assistant", _) => {
                for block in items(&message["message"]["content"]) {
                    match text(&block["type"]) {
                        "text" => turn.message(text(&block["text"]))?,
                        // This call is the answer, and no request follows it.
                        "tool_use" if block["name"] == "StructuredOutput" => {}
                        "tool_use" => turn.tool(&call(text(&block["name"]), &block["input"])).await,
                        _ => {}
                    }
                }
            }
            ("result", _) => {
                self.list_denials(&message, turn).await;
                return self.ending(message, turn).map(Heard::End);
            }
            ("user" | "tool_progress", _) => {}
            _ => return Ok(Heard::Noise),
        }
        Ok(Heard::Progress)
    }

    fn interrupt(&mut self, link: &mut Link) -> bool {
        control(link, json!({ "subtype": "interrupt" }));
        true
    }

    fn has_schema(&self) -> bool {
        self.has_schema
    }
}

impl Stream {
    /// Takes the response to one of our control requests.
    fn responded(&mut self, response: &Value) -> Result<Heard, Fault> {
        match (text(&response["request_id"]), response["error"].as_str()) {
            ("initialize", Some(error)) => return Err(Fault::reported(None, error.into())),
            ("get_usage", None) => {
                let cost = &response["response"]["session"]["total_cost_usd"];
                self.cost_usd = cost.as_f64().unwrap_or_default();
            }
            _ => {}
        }
        Ok(Heard::Noise)
    }

    /// Lists the denials that only the result tells of.
    async fn list_denials(&mut self, result: &Value, turn: &mut Turn<'_>) {
        for denial in items(&result["permission_denials"]) {
            let tool = text(&denial["tool_name"]);
            match self.declined.iter().position(|seen| seen == tool) {
                Some(seen) => drop(self.declined.swap_remove(seen)),
                None => turn.list_declined(&call(tool, &denial["tool_input"])).await,
            }
        }
    }

    fn ending(&mut self, mut result: Value, turn: &mut Turn<'_>) -> Result<Outcome, Fault> {
        // The stream leaves out the cost, and any request that was not streamed.
        let (all, seen) = (usage(&result["usage"]), turn.spent());
        let cost_usd = result["total_cost_usd"].as_f64().unwrap_or_default();
        turn.charge(Usage {
            input: all.input.saturating_sub(seen.input),
            output: all.output.saturating_sub(seen.output),
            cache_read: all.cache_read.saturating_sub(seen.cache_read),
            cache_write: all.cache_write.saturating_sub(seen.cache_write),
            cost_usd: (cost_usd - std::mem::replace(&mut self.cost_usd, cost_usd)).max(0.0),
            estimated: false,
        });

        // `subtype` is `success` even after an API error.
        let failed = result["is_error"] == true || result["subtype"] != "success";
        let cause = cause(&result);
        if result["stop_reason"] == "refusal" {
            Ok(Outcome::ended(StopReason::Refusal, "its model declined"))
        } else if !failed {
            let answer = text(&result["result"]);
            if !answer.is_empty() && answer != turn.said() {
                turn.message(answer)?;
            }
            let value = result.get_mut("structured_output").map(Value::take);
            Ok(Outcome { value: value.filter(|value| !value.is_null()), ..Outcome::default() })
        } else if result["terminal_reason"] == "prompt_too_long" || cause.contains("output token") {
            Ok(Outcome::ended(StopReason::MaxTokens, cause))
        } else if self.is_account_at_fault {
            Err(Fault::Account(cause))
        } else {
            Err(Fault::reported(result["api_error_status"].as_u64(), cause))
        }
    }
}

fn cause(result: &Value) -> String {
    let errors = items(&result["errors"]).iter().chain([&result["result"], &result["subtype"]]);
    errors.map(text).find(|cause| !cause.is_empty()).unwrap_or("it failed").to_owned()
}

fn streamed(event: &Value, turn: &mut Turn<'_>) -> Result<Heard, Fault> {
    match text(&event["type"]) {
        "ping" => return Ok(Heard::Noise),
        "message_start" => turn.step(Usage { output: 0, ..usage(&event["message"]["usage"]) }),
        "message_delta" => {
            turn.charge(Usage { output: usage(&event["usage"]).output, ..Usage::default() });
        }
        _ => turn.delta(text(&event["delta"]["text"]))?,
    }
    Ok(Heard::Progress)
}

fn usage(tokens: &Value) -> Usage {
    let cache_read = count(&tokens["cache_read_input_tokens"]);
    let cache_write = count(&tokens["cache_creation_input_tokens"]);
    Usage {
        input: count(&tokens["input_tokens"])
            .saturating_add(cache_read)
            .saturating_add(cache_write),
        output: count(&tokens["output_tokens"]),
        cache_read,
        cache_write,
        ..Usage::default()
    }
}

/// Whether `tools` permits its tool `theirs`, which goes by our name for it too.
fn is_permitted(tools: &ToolFilter, ours: Option<&str>, theirs: &str) -> bool {
    let lists = |names| ours.into_iter().chain([theirs]).any(|it| ToolFilter::lists(names, it));
    tools.allow.as_ref().is_none_or(lists) && !lists(&tools.deny)
}

/// Allows what the filter permits and the sandbox holds in check. Gives the tool if it declines.
async fn answer(message: &Value, turn: &mut Turn<'_>) -> Option<String> {
    let mut declined = None;
    let (id, request) = (&message["request_id"], &message["request"]);
    let response = if request["subtype"] == "can_use_tool" {
        let (tool, input) = (text(&request["tool_name"]), &request["input"]);
        let paths = ["file_path", "notebook_path", "path"].map(|name| input[name].as_str());
        let paths = paths.into_iter().flatten().map(str::to_owned).collect();
        let ours = TOOLS.iter().find(|(_, theirs)| theirs.contains(&tool)).map(|(ours, _)| *ours);
        let is_allowed = (ours.is_some() || matches!(tool, "WebFetch" | "WebSearch"))
            && is_permitted(&turn.site.request.tools, ours, tool)
            && turn.permits(paths, matches!(ours, Some("write" | "edit"))).await;
        let decision = if is_allowed {
            json!({ "behavior": "allow", "updatedInput": input })
        } else {
            declined = Some(tool.to_owned());
            turn.decline(&call(tool, input)).await;
            let rule = sandbox::rule(turn.site.request.workspace.sandbox).unwrap_or_default();
            let message = format!("Declined, and no one is there to ask. Go on without it. {rule}");
            json!({ "behavior": "deny", "message": message })
        };
        json!({ "subtype": "success", "request_id": id, "response": decision })
    } else {
        json!({ "subtype": "error", "request_id": id, "error": "no one is there to answer" })
    };
    turn.link.send(&json!({ "type": "control_response", "response": response }));
    declined
}
