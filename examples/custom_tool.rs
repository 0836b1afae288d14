//! A tool of your own, with typed arguments and a key that makes it safe to repeat.

use std::collections::HashMap;
use std::sync::Mutex;

use rookery::testing::{Say, ScriptedModel};
use rookery::tool::{CallContext, Effect, Tool, ToolOutput, ToolSpec};
use rookery::{Runtime, Settings, async_trait};
use serde_json::json;

#[derive(Default)]
struct Tickets(Mutex<HashMap<String, usize>>);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NewTicket {
    /// One line that says what is wrong
    title: String,
}

#[async_trait]
impl Tool for Tickets {
    type Args = NewTicket;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<NewTicket>("open_ticket", "Open a ticket.").effect(Effect::Idempotent)
    }

    async fn call(&self, args: NewTicket, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        anyhow::ensure!(!args.title.is_empty(), "The title is empty. Say what is wrong.");
        let mut tickets = self.0.lock().unwrap();
        // After a crash this call runs again with the same key, and finds its ticket.
        let next = tickets.len() + 1;
        let number = tickets.entry(cx.key()).or_insert(next);
        Ok(format!("Opened ticket {number}: {}", args.title).into())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let model = ScriptedModel::new(async |talk| match talk.step() {
        0 => Say::call("open_ticket", json!({ "title": talk.task() })),
        _ => Say::text(talk.fresh()),
    });
    let builder = Runtime::builder(Settings::default()).model("scripted", model);
    let runtime = builder.tool(Tickets::default()).build().await?;
    let answer = runtime.run("The nest is leaking").await?.outcome.unwrap_or_default().text;
    anyhow::ensure!(answer.starts_with("Opened ticket 1"), "{answer}");
    println!("{answer}");
    Ok(())
}
