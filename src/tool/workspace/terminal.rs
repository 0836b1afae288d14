//! The `terminal_*` tools: shells that last from call to call, each known only to its opener.

mod screen;
mod send;
mod shell;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use rustix::process::Signal;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use self::send::{Job, Pending};
use self::shell::{Rest, Terminal};
use super::access;
use crate::ports::{AnyTool, CallContext, Effect, Tool, ToolOutput, ToolSpec};
use crate::process::shell::{denial, note};
use crate::types::{AgentId, Link};

const OPEN: &str = "Open a lasting shell on a terminal, for REPLs and programs that ask for input. \
    It closes when you finish. Otherwise use bash.";
const SEND: &str = "Type into a terminal. Gives the new output at the next prompt, after 3 s of \
    silence or after 30 s; with run_in_background, a job that ends at the prompt.";
const READ: &str = "Read a terminal's latest lines.";
const SIGNAL: &str = "Signal the program running in a terminal.";
const CLOSE: &str = "Close a terminal and end its programs.";
const LIST: &str = "List your terminals.";

const MAX_TERMINALS: usize = 8;
const SILENCE: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(30);
const READ_LINES: usize = 500;
/// The kernel silently drops the rest of a longer line.
const LINE_BYTES: usize = if cfg!(target_os = "linux") { 4095 } else { 1023 };

pub(super) fn tools() -> [AnyTool; 6] {
    let all = Terminals::default();
    [
        Open(all.clone()).into(),
        Type(all.clone()).into(),
        Read(all.clone()).into(),
        Interrupt(all.clone()).into(),
        Close(all.clone()).into(),
        List(all).into(),
    ]
}

/// The open terminals of one tree, by owner.
#[derive(Clone, Default)]
struct Terminals(Arc<Mutex<HashMap<AgentId, Owned>>>);

#[derive(Default)]
struct Owned {
    opened: u32,
    open: Vec<Named>,
}

#[derive(Clone)]
struct Named {
    id: String,
    name: Option<String>,
    terminal: Arc<Terminal>,
}

impl Terminals {
    fn of(&self, owner: AgentId) -> Vec<Named> {
        self.0.lock().get(&owner).map(|owned| owned.open.clone()).unwrap_or_default()
    }

    fn get(&self, owner: AgentId, id: &str) -> anyhow::Result<Arc<Terminal>> {
        let is_it = |named: &Named| named.id == id || named.name.as_deref() == Some(id);
        self.of(owner).into_iter().find(is_it).map(|named| named.terminal).with_context(|| {
            format!("You have no terminal {id}. They close when you finish and on a restart.")
        })
    }
}

struct Open(Terminals);

#[derive(Deserialize, JsonSchema)]
struct OpenArgs {
    name: Option<String>,
    cwd: Option<String>,
}

#[async_trait]
impl Tool for Open {
    type Args = OpenArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<OpenArgs>("terminal_open", OPEN)
    }

    async fn call(&self, args: OpenArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let (OpenArgs { name, cwd }, open) = (args, self.0.of(cx.agent()));
        ensure!(open.len() < MAX_TERMINALS, "You have {MAX_TERMINALS} terminals. Close one first.");
        let is_taken = name.is_some() && open.iter().any(|named| named.name == name);
        ensure!(!is_taken, "You have a terminal of that name. Use it, or pick another name.");
        let cwd = access::absolute(cx.workspace(), cwd.as_deref().unwrap_or("."));
        let terminal = Arc::new(Terminal::open(cx.workspace(), cwd).await?);
        if let rest @ Rest::Exited(_) = terminal.rest(0, TIMEOUT).await {
            bail!("Cannot open a terminal: {rest}. {}", terminal.news(&mut 0));
        }
        let mut all = self.0.0.lock();
        let owned = all.entry(cx.agent()).or_default();
        owned.opened += 1;
        let id = format!("pty-{}", owned.opened);
        owned.open.push(Named { id: id.clone(), name, terminal });
        Ok(format!("Opened a terminal with sessionId {id}.").into())
    }

    fn release(&self, agent: AgentId) {
        self.0.0.lock().remove(&agent);
    }
}

struct Type(Terminals);

#[derive(Deserialize, JsonSchema)]
struct TypeArgs {
    #[serde(rename = "sessionId")]
    id: String,
    text: String,
    /// Press Enter; default true
    submit: Option<bool>,
    run_in_background: Option<bool>,
}

#[async_trait]
impl Tool for Type {
    type Args = TypeArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<TypeArgs>("terminal_send", SEND)
    }

    async fn call(&self, args: TypeArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let TypeArgs { id, mut text, submit, run_in_background } = args;
        let terminal = self.0.get(cx.agent(), &id)?;
        ensure!(
            text.lines().all(|line| line.len() <= LINE_BYTES),
            "A terminal takes lines of {LINE_BYTES} bytes at most. Put the text in a file."
        );
        if submit != Some(false) && !text.ends_with('\n') {
            text.push('\n');
        }
        if run_in_background == Some(true) {
            let (label, job) = (format!("{id}: {text}"), Some(Box::new(Job(terminal)) as _));
            return Ok(cx.scope.start_job(cx.call, Link::Notice, &label, text, job).await?.into());
        }
        let (pending, mut position) = (Pending(Some(&terminal)), terminal.unread());
        let start = terminal.send(&text).await?;
        let rest = timeout(TIMEOUT, terminal.rest(start, SILENCE)).await.unwrap_or(Rest::Silent);
        pending.finish();
        let mut output = terminal.news(&mut position);
        if let Some(denial) = denial(cx.workspace(), &output) {
            note(&mut output, &denial);
        }
        note(&mut output, &rest.to_string());
        Ok(output.into())
    }
}

struct Read(Terminals);

#[derive(Deserialize, JsonSchema)]
struct ReadArgs {
    #[serde(rename = "sessionId")]
    id: String,
    /// Lines back from the end
    offset: Option<usize>,
    count: Option<usize>,
}

#[async_trait]
impl Tool for Read {
    type Args = ReadArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<ReadArgs>("terminal_read", READ).effect(Effect::ReadOnly)
    }

    async fn call(&self, args: ReadArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let terminal = self.0.get(cx.agent(), &args.id)?;
        let screen = terminal.screen.borrow();
        let lines: Vec<_> = screen.text.lines().collect();
        let end = lines.len().saturating_sub(args.offset.unwrap_or(0));
        let start = end.saturating_sub(args.count.unwrap_or(READ_LINES));
        let mut text = lines[start..end].join("\n");
        note(
            &mut text,
            &format!("{start} lines come before these, and {} after", lines.len() - end),
        );
        Ok(text.into())
    }
}

struct Interrupt(Terminals);

#[derive(Deserialize, JsonSchema)]
struct SignalArgs {
    #[serde(rename = "sessionId")]
    id: String,
    signal: SignalName,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum SignalName {
    Sigint,
    Sigterm,
    Sigkill,
    Sigtstp,
    Sighup,
}

#[async_trait]
impl Tool for Interrupt {
    type Args = SignalArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<SignalArgs>("terminal_signal", SIGNAL)
    }

    async fn call(&self, args: SignalArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        self.0.get(cx.agent(), &args.id)?.signal(match args.signal {
            SignalName::Sigint => Signal::INT,
            SignalName::Sigterm => Signal::TERM,
            SignalName::Sigkill => Signal::KILL,
            SignalName::Sigtstp => Signal::TSTP,
            SignalName::Sighup => Signal::HUP,
        })?;
        Ok("Delivered.".into())
    }
}

struct Close(Terminals);

#[derive(Deserialize, JsonSchema)]
struct CloseArgs {
    #[serde(rename = "sessionId")]
    id: String,
}

#[async_trait]
impl Tool for Close {
    type Args = CloseArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<CloseArgs>("terminal_close", CLOSE)
    }

    async fn call(&self, args: CloseArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let terminal = self.0.get(cx.agent(), &args.id)?;
        if let Some(owned) = self.0.0.lock().get_mut(&cx.agent()) {
            owned.open.retain(|named| !Arc::ptr_eq(&named.terminal, &terminal));
        }
        let mut screen = terminal.screen.clone();
        terminal.close();
        drop(terminal);
        screen.wait_for(|screen| screen.exit.is_some()).await.ok();
        Ok("Closed.".into())
    }
}

struct List(Terminals);

#[derive(Deserialize, JsonSchema)]
struct NoArgs {}

#[async_trait]
impl Tool for List {
    type Args = NoArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<NoArgs>("terminal_list", LIST).effect(Effect::ReadOnly)
    }

    async fn call(&self, _: NoArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let line = |Named { id, name, terminal }| {
            let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
            match &terminal.screen.borrow().exit {
                Some(status) => format!("{id}{name}: ended with {status}"),
                None => format!("{id}{name}: running"),
            }
        };
        let lines: Vec<_> = self.0.of(cx.agent()).into_iter().map(line).collect();
        Ok(if lines.is_empty() { "You have no terminals.".into() } else { lines.join("\n").into() })
    }
}
