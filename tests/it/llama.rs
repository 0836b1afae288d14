//! A real server: llama.cpp, at `ROOKERY_LLAMA_URL`. It tests protocol, not judgement, so a model
//! of 135M parameters will do if its chat template shows it how to call a tool named `subagent`.

use std::sync::{Arc, Mutex};

use futures::{FutureExt, StreamExt};
use rookery::log::{Entry, Event};
use rookery::model::Reply;
use rookery::tool::{CallContext, Tool, ToolOutput, ToolSpec};
use rookery::{Runtime, Settings, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::support::{scratch, soon};

const ENDPOINTS: [&str; 3] = ["openai", "anthropic", "openai-responses"];

/// Keeps the prompts that it is called with.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<String>>>);

#[derive(Deserialize, JsonSchema)]
struct Job {
    description: String,
    prompt: String,
}

#[async_trait]
impl Tool for Recorder {
    type Args = Job;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<Job>("subagent", "Does a job.")
    }

    async fn call(&self, job: Job, _: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        self.0.lock().unwrap().push(format!("{}: {}", job.description, job.prompt));
        Ok("banana".into())
    }
}

/// Runs `task` for two steps at most. Gives the stored replies and the text that streamed.
async fn run(endpoint: &str, task: &str, tool: Option<Recorder>) -> (Vec<Reply>, Vec<Arc<str>>) {
    let url = std::env::var("ROOKERY_LLAMA_URL").expect("set ROOKERY_LLAMA_URL");
    let version = if endpoint == "anthropic" { "" } else { "/v1" };
    let mut settings = Settings::default();
    for change in [
        format!("model.default={endpoint}/local"),
        format!("endpoints.{endpoint}.base_url={url}{version}"),
        format!(r#"models."{endpoint}/local".max_output_tokens=80"#),
        "model.retries=0".into(),
        "limits.max_steps=2".into(),
    ] {
        settings.set(&change).unwrap();
    }
    let workspace = scratch();
    let builder = Runtime::builder(settings).workspace(workspace.path());
    let runtime =
        tool.into_iter().fold(builder, |with, tool| with.tool(tool)).build().await.unwrap();
    let mut events = runtime.subscribe();
    let finish = soon(runtime.run(task)).await.unwrap();
    println!("{endpoint}: {:?} {:?}", finish.outcome, finish.tree.pause);
    let (mut replies, mut deltas) = (Vec::new(), Vec::new());
    while let Some(Some(event)) = tokio::task::unconstrained(events.next()).now_or_never() {
        match event.unwrap() {
            Event::Delta { text, .. } => deltas.push(text),
            Event::Logged(ref logged) if let Entry::Reply { reply, .. } = &logged.entry => {
                replies.push(reply.clone());
            }
            _ => {}
        }
    }
    (replies, deltas)
}

#[tokio::test]
#[ignore = "needs a llama.cpp server at ROOKERY_LLAMA_URL"]
async fn an_answer_streams_and_is_counted_on_every_wire() {
    for endpoint in ENDPOINTS {
        let (replies, deltas) = run(endpoint, "What is the capital of France?", None).await;
        let [reply] = &replies[..] else { panic!("{endpoint}: {replies:?}") };
        assert!(deltas.len() > 1 && deltas.concat() == reply.text(), "{deltas:?} {reply:?}");
        assert!(
            reply.usage.input > 0 && reply.usage.output > 0 && !reply.usage.estimated,
            "{reply:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs a llama.cpp server at ROOKERY_LLAMA_URL"]
async fn a_call_runs_and_its_result_is_accepted_on_every_wire() {
    for endpoint in ENDPOINTS {
        let tool = Recorder::default();
        let task = "Use the subagent tool to name a yellow fruit.";
        let (replies, _) = run(endpoint, task, Some(tool.clone())).await;
        let jobs = tool.0.lock().unwrap();
        assert!(jobs.first().is_some_and(|job| job.contains("yellow fruit")), "{replies:?}");
        assert_eq!(replies.len(), 2, "{endpoint}: {replies:?}");
    }
}
