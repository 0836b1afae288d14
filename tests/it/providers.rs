//! A host's own providers: the registry, capabilities, publication and panics.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures::TryStreamExt;
use rookery::log::{Entry, LogQuery};
use rookery::provider::{
    Provider, ProviderInfo, Session, SessionContext, StartError, StartRequest,
};
use rookery::{
    CancellationToken, ChildRequest, ErrorKind, Outcome, Pause, Runtime, Settings, StopReason,
    TreeId, async_trait,
};
use serde_json::json;

use crate::support::{Gate, assert_has, soon, until};

/// A provider with no capabilities, whose sessions echo once their gates open.
#[derive(Clone)]
struct Echo {
    opens: Gate,
    answers: Gate,
    opening: Arc<AtomicU32>,
    /// How many more opens panic.
    panics: Arc<AtomicU32>,
}

impl Echo {
    fn new() -> Self {
        Self {
            opens: Gate::new(),
            answers: Gate::new(),
            opening: Arc::default(),
            panics: Arc::default(),
        }
    }

    fn request() -> ChildRequest {
        ChildRequest { provider: Some("echo".into()), ..ChildRequest::new("hello") }
    }
}

#[async_trait]
impl Provider for Echo {
    fn info(&self) -> ProviderInfo {
        ProviderInfo { name: "echo".into(), ..ProviderInfo::default() }
    }

    async fn open(&self, _: &StartRequest) -> Result<Box<dyn Session>, StartError> {
        self.opening.fetch_add(1, SeqCst);
        assert!(
            self.panics.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_err(),
            "echo broke"
        );
        self.opens.opened().await;
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Session for Echo {
    async fn turn(&mut self, prompt: &str, cx: SessionContext<'_>) -> Result<Outcome, Pause> {
        tokio::select! {
            () = self.answers.opened() => Ok(Outcome::completed(prompt)),
            () = cx.cancelled() => Ok(Outcome::ended(StopReason::Aborted, "told to").with_text("hel")),
        }
    }
}

async fn idle_root() -> (Runtime, TreeId) {
    let runtime = Runtime::builder(Settings::default()).build().await.unwrap();
    let tree = runtime.root("host").await.unwrap();
    (runtime, tree)
}

/// The start and end events that a tree's log holds.
async fn lifecycle(runtime: &Runtime, tree: TreeId) -> Vec<String> {
    let log: Vec<_> = runtime.entries(LogQuery::tree(tree)).try_collect().await.unwrap();
    let name = |entry| match entry {
        Entry::Started { provider, .. } => Some(format!("start {provider}")),
        Entry::Ended { stop_reason } => Some(format!("end {stop_reason}")),
        _ => None,
    };
    log.into_iter().filter_map(|logged| name(logged.entry)).collect()
}

#[tokio::test]
async fn removing_a_provider_blocks_new_starts_and_leaves_running_children() {
    let ((runtime, tree), echo, token) = (idle_root().await, Echo::new(), CancellationToken::new());
    echo.opens.open();
    let guard = runtime.register_provider(echo.clone()).unwrap();
    assert_eq!(
        runtime.register_provider(echo.clone()).err().unwrap().kind,
        ErrorKind::DuplicateProvider
    );
    let run = runtime.spawn(tree.root(), Echo::request(), &token).await.unwrap();
    drop(guard);
    let refused = runtime.spawn(tree.root(), Echo::request(), &token).await;
    assert_eq!(refused.err().unwrap().kind, ErrorKind::NoProvider);
    echo.answers.open();
    assert_eq!(soon(run.result()).await.unwrap(), Outcome::completed("hello"));
    assert_eq!(lifecycle(&runtime, tree).await, ["start echo", "end completed"]);
}

#[tokio::test]
async fn what_a_provider_lacks_is_refused_before_anything_exists() {
    let ((runtime, tree), echo) = (idle_root().await, Echo::new());
    runtime.register_provider(echo.clone()).unwrap().forever();
    let requests = [
        ChildRequest { model: Some("m".into()), ..Echo::request() },
        ChildRequest { output_schema: Some(json!({})), ..Echo::request() },
        ChildRequest { max_depth: Some(1), ..Echo::request() },
        ChildRequest { tools: Some(Default::default()), ..Echo::request() },
        ChildRequest { persona: Some("an owl".into()), ..Echo::request() },
    ];
    for request in requests {
        let error =
            runtime.spawn(tree.root(), request, &CancellationToken::new()).await.err().unwrap();
        assert_eq!(error.kind, ErrorKind::UnsupportedCapability);
    }
    let error = runtime.spawn_continuable(tree.root(), Echo::request()).await.unwrap_err();
    assert_has(&error.message, "UNSUPPORTED_CAPABILITY");
    assert_eq!((echo.opening.load(SeqCst), runtime.tree(tree).await.unwrap().agents), (0, 1));
}

#[tokio::test]
async fn a_cancel_before_publication_leaves_no_trace_and_after_it_aborts_the_run() {
    let ((runtime, tree), echo) = (idle_root().await, Echo::new());
    runtime.register_provider(echo.clone()).unwrap().forever();
    let (early, late) = (CancellationToken::new(), CancellationToken::new());
    let (refused, ()) = tokio::join!(runtime.spawn(tree.root(), Echo::request(), &early), async {
        until("the open", async || echo.opening.load(SeqCst) == 1).await;
        early.cancel();
    });
    assert_eq!(refused.err().unwrap().kind, ErrorKind::Cancelled);
    assert_eq!(lifecycle(&runtime, tree).await, [""; 0]);

    echo.opens.open();
    let run = runtime.spawn(tree.root(), Echo::request(), &late).await.unwrap();
    late.cancel();
    assert_eq!(soon(run.result()).await.unwrap().stop_reason, StopReason::Aborted);
    for _ in 0..2 {
        soon(run.dispose()).await.unwrap();
    }
    assert_eq!(lifecycle(&runtime, tree).await, ["start echo", "end aborted"]);
}

#[tokio::test]
async fn a_panicking_provider_is_tried_three_more_times() {
    let ((runtime, tree), echo, token) = (idle_root().await, Echo::new(), CancellationToken::new());
    echo.opens.open();
    echo.answers.open();
    runtime.register_provider(echo.clone()).unwrap().forever();
    echo.panics.store(7, SeqCst);
    let error = runtime.spawn(tree.root(), Echo::request(), &token).await.err().unwrap();
    assert_has(&error.message, "echo broke");
    let run = runtime.spawn(tree.root(), Echo::request(), &token).await.unwrap();
    assert!(soon(run.result()).await.unwrap().is_completed());
    assert_eq!(echo.opening.load(SeqCst), 8);
}
