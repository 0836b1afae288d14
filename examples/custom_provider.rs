//! A provider of your own: children that run somewhere other than Rookery's model loop.

use rookery::provider::{
    Capabilities, Provider, ProviderInfo, Session, SessionContext, StartError, StartRequest,
};
use rookery::{
    CancellationToken, ChildRequest, ErrorKind, Outcome, Pause, Runtime, Settings, async_trait,
};

struct Crier;

#[async_trait]
impl Provider for Crier {
    fn info(&self) -> ProviderInfo {
        // State only what you honour. The runtime refuses any request for more.
        let capabilities = Capabilities { persona: true, ..Capabilities::default() };
        ProviderInfo { name: "crier".into(), capabilities, ..ProviderInfo::default() }
    }

    async fn open(&self, request: &StartRequest) -> Result<Box<dyn Session>, StartError> {
        Ok(Box::new(Cry(request.persona.clone().unwrap_or_else(|| "Someone".into()))))
    }
}

struct Cry(String);

#[async_trait]
impl Session for Cry {
    async fn turn(&mut self, prompt: &str, cx: SessionContext<'_>) -> Result<Outcome, Pause> {
        cx.activity("drawing breath");
        Ok(Outcome::completed(format!("{} cries: {}", self.0, prompt.to_uppercase())))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let runtime = Runtime::builder(Settings::default()).build().await?;
    let _registered = runtime.register_provider(Crier)?;
    let (root, cancel) = (runtime.root("square").await?.root(), CancellationToken::new());

    let request = ChildRequest {
        provider: Some("crier".into()),
        persona: Some("The rook".into()),
        ..ChildRequest::new("hear ye")
    };
    let outcome = runtime.spawn(root, request.clone(), &cancel).await?.result().await?;
    anyhow::ensure!(outcome.text == "The rook cries: HEAR YE", "{outcome:?}");
    println!("{}", outcome.text);

    let too_much = ChildRequest { max_depth: Some(1), ..request };
    match runtime.spawn(root, too_much, &cancel).await {
        Err(error) if error.kind == ErrorKind::UnsupportedCapability => println!("{error}"),
        _ => anyhow::bail!("the request should have been refused"),
    }
    Ok(())
}
