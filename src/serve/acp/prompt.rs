//! One prompt, from its message until the whole tree is quiet.

use agent_client_protocol::Result;
use agent_client_protocol::v1::schema::{
    ContentBlock, EmbeddedResourceResource, PermissionOption, PermissionOptionKind, PromptResponse,
    RequestPermissionOutcome, RequestPermissionRequest, StopReason as Ending,
};
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use rookery::log::Entry;
use rookery::{
    AgentId, AgentQuery, AgentScope, Approval, CancellationToken, ErrorKind, Pause, PauseCause,
    StopReason, TreeId, TreeRequest, TreeStatus, Usage,
};
use serde_json::{Map, Value, json};

use super::updates::{Updates, tool_call};
use super::{Editor, Session, failed, invalid};
use crate::serve::feed::{Feed, News};

const ALLOW: &str = "allow-once";

pub(super) async fn run(
    session: &Session,
    prompt: &[ContentBlock],
    editor: Editor,
    cancel: &CancellationToken,
) -> Result<PromptResponse> {
    let (runtime, text) = (&session.runtime, text_of(prompt)?);
    let tree = tree_of(session, &text).await.map_err(failed)?;
    let before = runtime.tree(tree).await.map_err(failed)?;
    let mut feed = Feed::open(runtime, tree, before.seq);
    // Calls that were waiting when the session was last closed are asked about again.
    let waiting: Vec<_> = (runtime.all_agents(AgentQuery::new(tree.root(), AgentScope::Working)))
        .try_filter_map(async |agent| Ok(agent.approval.map(|approval| (agent.id, approval))))
        .try_collect()
        .await
        .map_err(failed)?;
    let sent = runtime.send(tree.root(), text).await.map_err(failed)?;

    let ask = |(agent, approval)| ask(session, &editor, agent, approval);
    let mut asking: FuturesUnordered<_> = waiting.into_iter().map(ask).collect();
    let mut updates = Updates::new(editor.clone(), session);
    let mut stopped = false;
    let pause = loop {
        let news = tokio::select! {
            biased;
            () = cancel.cancelled(), if !stopped => {
                stopped = true;
                asking.clear();
                runtime.stop(tree.root()).await.map_err(failed)?;
                continue;
            }
            Some(decided) = asking.next() => {
                decided?;
                continue;
            }
            news = feed.next() => news.map_err(failed)?,
        };
        updates.tell(&news)?;
        let News::Logged(logged) = news else { continue };
        match logged.entry {
            Entry::ApprovalAsked(approval) if !stopped => {
                asking.push(ask((logged.agent, approval)))
            }
            Entry::Status { status: TreeStatus::Running, .. } => {}
            Entry::Status { pause: Some(Pause { cause: PauseCause::Approval, .. }), .. } => {}
            Entry::Status { pause, .. } if logged.seq > sent.message => break pause,
            _ => {}
        }
    };
    let ending = match pause {
        _ if stopped => Ending::Cancelled,
        Some(pause) => return Err(failed(format!("{tree} is paused: {}", pause.message))),
        None => ending(session, tree).await?,
    };
    let after = runtime.tree(tree).await.map_err(failed)?;
    Ok(PromptResponse::new(ending).meta(spending(before.usage, after.usage)))
}

/// Usage is not yet a stable part of the protocol, so it goes where Gemini CLI puts it.
fn spending(before: Usage, after: Usage) -> Map<String, Value> {
    let (input, output) = (after.input - before.input, after.output - before.output);
    let count = json!({ "token_count": { "input_tokens": input, "output_tokens": output } });
    Map::from_iter([("quota".into(), count)])
}

fn text_of(prompt: &[ContentBlock]) -> Result<String> {
    let unsupported = || invalid("a prompt can hold text, links and text files only");
    let parts = prompt.iter().map(|block| match block {
        ContentBlock::Text(block) => Ok(block.text.clone()),
        ContentBlock::ResourceLink(link) => Ok(format!("[{}]({})", link.name, link.uri)),
        ContentBlock::Resource(embedded) => match &embedded.resource {
            EmbeddedResourceResource::TextResourceContents(file) => {
                Ok(format!("<context from={:?}>\n{}\n</context>", file.uri, file.text))
            }
            _ => Err(unsupported()),
        },
        _ => Err(unsupported()),
    });
    let text = parts.collect::<Result<Vec<_>>>()?.join("\n");
    if text.trim().is_empty() { Err(invalid("the prompt is empty")) } else { Ok(text) }
}

async fn tree_of(session: &Session, prompt: &str) -> rookery::Result<TreeId> {
    if let Some(tree) = session.tree {
        return Ok(tree);
    }
    let request = TreeRequest {
        key: Some(session.id.to_string()),
        label: Some(prompt.to_owned()),
        workspace: Some(session.workspace.clone()),
        ..TreeRequest::default()
    };
    session.runtime.start(request).await
}

/// Has the user decide on a call. Anything but a plain yes is a no.
async fn ask(session: &Session, editor: &Editor, agent: AgentId, asked: Approval) -> Result<()> {
    let mut call = tool_call(agent, asked.call, &asked.tool, &asked.arguments, &session.workspace);
    if !agent.is_root() {
        call.title = format!("{} (asked by {agent})", call.title);
    }
    let options = vec![
        PermissionOption::new(ALLOW, "Allow", PermissionOptionKind::AllowOnce),
        PermissionOption::new("reject-once", "Reject", PermissionOptionKind::RejectOnce),
    ];
    let request = RequestPermissionRequest::new(session.id.clone(), call.into(), options);
    let decided = match editor.send_request(request).block_task().await.map(|it| it.outcome) {
        Ok(RequestPermissionOutcome::Selected(choice)) if &*choice.option_id.0 == ALLOW => {
            session.runtime.approve(agent, asked.call).await
        }
        // The editor has closed with the question open, so it stays open.
        Err(error) if editor.is_incoming_closed() => return Err(error),
        _ => session.runtime.deny(agent, asked.call, "").await,
    };
    match decided {
        // Not found: it was decided from a terminal meanwhile, or its agent was stopped.
        Err(error) if error.kind != ErrorKind::NotFound => Err(failed(error)),
        _ => Ok(()),
    }
}

async fn ending(session: &Session, tree: TreeId) -> Result<Ending> {
    let outcome = session.runtime.outcome(tree.root()).await.map_err(failed)?.unwrap_or_default();
    match outcome.stop_reason {
        StopReason::Completed => Ok(Ending::EndTurn),
        StopReason::MaxTokens => Ok(Ending::MaxTokens),
        StopReason::Refusal => Ok(Ending::Refusal),
        StopReason::Aborted => Ok(Ending::Cancelled),
        StopReason::Error => Err(failed(outcome.error.unwrap_or_default())),
    }
}
