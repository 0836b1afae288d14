//! Research and synthesis: two background children report, and a fork drafts with all they found.
//!
//! The model is scripted, so this needs no key. For a real one, drop `.model(…)`, and set
//! `settings.model.default` and `settings.environment = Secrets::from_env()`.

use futures::StreamExt;
use rookery::log::{Entry, Event};
use rookery::testing::{Say, ScriptedModel, Talk};
use rookery::{Hook, Runtime, Settings, Step, StepDecision, async_trait};
use serde_json::json;

/// Orchestration of the host's own goes in a hook like this one.
struct Deadline;

#[async_trait]
impl Hook for Deadline {
    async fn before_step(&self, step: Step<'_>) -> StepDecision {
        match step.number {
            20 => StepDecision::Remind("Time is short: answer with what you have.".into()),
            _ => StepDecision::Proceed,
        }
    }
}

async fn script(talk: Talk) -> Say {
    let (heard, fresh) = (talk.heard(), talk.fresh());
    let findings: Vec<_> = heard.lines().filter(|line| line.starts_with("Finding:")).collect();
    match (talk.task().strip_prefix("Research "), talk.step()) {
        (Some(topic), 0) => {
            Say::call("report", json!({ "output": format!("Finding: {topic} matters.") }))
        }
        (Some(_), _) => Say::text("Reported."),
        (None, 0) => Say::calls(["roosting", "foraging"].map(|topic| {
            ("subagent", json!({ "description": topic, "prompt": format!("Research {topic}") }))
        })),
        _ if fresh.starts_with("Draft") => Say::text(format!("On rooks. {}", findings.join(" "))),
        _ if fresh.contains("Write it up") => Say::call(
            "subagent_fork",
            json!({ "description": "draft", "prompt": "Draft the note." }),
        ),
        _ => Say::text(fresh.lines().find(|line| line.starts_with("On rooks")).unwrap_or("Noted.")),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let runtime = Runtime::builder(Settings::default())
        .model("scripted", ScriptedModel::new(script))
        .agent_tools()
        .hook(Deadline)
        .build()
        .await?;

    let mut events = runtime.subscribe();
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            if let Ok(Event::Logged(logged)) = event
                && let Entry::Started { provider, label, .. } = &logged.entry
            {
                eprintln!("{provider} started {}: {label}", logged.agent);
            }
        }
    });

    let tree = runtime.run("Find out how rooks live.").await?.tree.id;
    // A fork inherits completed turns, so the draft is asked for in a turn of its own.
    let note = runtime.answer(runtime.send(tree.root(), "Write it up.").await?).await?;
    anyhow::ensure!(note.text.matches("Finding:").count() == 2, "a finding is missing: {note:?}");
    println!("{}", note.text);
    Ok(())
}
