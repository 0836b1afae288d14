//! A tool call that waits for a person. The wait is in the store, so it may take days.

use anyhow::Context;
use rookery::testing::{Say, ScriptedModel};
use rookery::tool::{CallContext, Tool, ToolOutput, ToolSpec};
use rookery::{AgentQuery, AgentScope, Runtime, Settings, async_trait};
use serde_json::json;

struct Refund;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Amount {
    cents: u64,
}

#[async_trait]
impl Tool for Refund {
    type Args = Amount;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<Amount>("refund", "Pay money back to the customer.")
    }

    async fn call(&self, amount: Amount, _: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        Ok(format!("Refunded {} cents.", amount.cents).into())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let model = ScriptedModel::new(async |talk| match talk.step() {
        0 => Say::call("refund", json!({ "cents": 1250 })),
        _ => Say::text(talk.fresh()),
    });
    let mut settings = Settings::default();
    settings.tools.approve = vec!["refund".into()];
    let runtime = Runtime::builder(settings).model("scripted", model).tool(Refund).build().await?;

    let tree = runtime.run("My parcel never came.").await?.tree;
    println!("{}: {}", tree.status, tree.pause.context("it should be paused")?.message);
    for agent in runtime.agents(AgentQuery::new(tree.id.root(), AgentScope::Working)).await? {
        if let Some(asked) = agent.approval {
            println!("approving {} {}", asked.tool, asked.arguments);
            runtime.approve(agent.id, asked.call).await?;
        }
    }
    let outcome = runtime.wait(tree.id).await?.outcome.context("it should have finished")?;
    println!("{}", outcome.text);
    Ok(())
}
