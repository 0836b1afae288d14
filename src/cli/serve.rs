//! `serve`: the HTTP server's life, from recovery to draining.

use std::cell::RefCell;
use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use axum::serve::ListenerExt;
use rookery::{CancellationToken, Runtime};
use tokio::net::TcpListener;

use super::exit::usage;
use super::format::note;
use super::signals::Signals;
use super::site::Site;
use crate::serve::bounds;
use crate::serve::http::{Guard, Server, router};

/// How often the store is asked for trees whose server has died.
const RECOVER_EVERY: Duration = Duration::from_secs(1);
/// How long answers that are on their way may take once the trees have drained.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(super) struct Serve {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7665")]
    listen: String,
    /// A host name that clients use, beside localhost and IP addresses
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The most trees that this server starts or recovers at once
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_trees: usize,
    /// How long work in flight may go on after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    grace: u32,
}

pub(super) async fn serve(site: &Site, args: Serve) -> Result<()> {
    if site.flags.detached {
        return Err(usage("--detach is for one tree; run a server under a service manager"));
    }
    let signals = Signals::catch()?;
    if let Err(error) = site.builder().check_model() {
        note(format_args!("rookery: this server can show trees but not start agents: {error}"));
    }
    let runtime = site.runtime_from(|| site.builder().service("serve")).await?;
    listen(site, runtime, std::env::current_dir()?, args, signals).await
}

/// Serves `runtime`, whose trees work in `workspace`, until a signal, and then drains it.
pub(super) async fn listen(
    site: &Site,
    runtime: &Runtime,
    workspace: PathBuf,
    Serve { listen, allow_host, max_trees, grace }: Serve,
    mut signals: Signals,
) -> Result<()> {
    let given = site.settings.environment.get("ROOKERY_TOKEN").map(str::trim);
    if given.is_some_and(|token| token.is_empty() || !token.bytes().all(|b| b.is_ascii_graphic())) {
        return Err(usage("ROOKERY_TOKEN must be printable ASCII with no spaces"));
    }
    let token = given.map_or_else(new_token, |token| Ok(token.into()))?;
    let listener = (TcpListener::bind(&listen).await)
        .map_err(|error| usage(format!("cannot listen on {listen}: {error}; see --listen")))?;
    announce(listener.local_addr()?, given.is_none().then_some(&token));

    let closing = CancellationToken::new();
    let workspace = workspace.canonicalize()?;
    let server = Server {
        runtime: runtime.clone(),
        workspace: workspace.clone(),
        max_trees,
        closing: closing.clone(),
    };
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let serving = axum::serve(listener, router(server, Guard::new(&token, allow_host)))
        .with_graceful_shutdown(closing.clone().cancelled_owned());
    let serving = tokio::spawn(serving.into_future());
    tokio::select! {
        _ = signals.next() => closing.cancel(),
        () = recover(runtime, &workspace, max_trees) => {}
    }
    note("rookery: draining; unfinished trees go on at the next start (again to cut them off)");
    tokio::select! {
        () = runtime.shutdown(Duration::from_secs(grace.into())) => {}
        _ = signals.next() => {}
    }
    tokio::time::timeout(LAST_ANSWERS, serving).await.ok();
    Ok(())
}

fn new_token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// A token goes in the link's fragment, which a browser sends to no one. One that the user gave
/// stays out of the server's log.
fn announce(mut address: SocketAddr, token: Option<&String>) {
    note(format_args!("rookery: listening on http://{address}"));
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let fragment = token.map(|token| format!("#token={token}")).unwrap_or_default();
    note(format_args!("rookery: dashboard at http://{address}/{fragment}"));
}

/// Takes up the trees of servers that have gone: this one's last run, or another node.
async fn recover(runtime: &Runtime, workspace: &Path, most: usize) {
    let told = &RefCell::new(HashSet::new());
    let is_ours = |tree| async move {
        let verdict = bounds::may_direct(runtime, workspace, tree).await;
        if let Err(error) = &verdict
            && told.borrow_mut().insert(tree)
        {
            tracing::warn!("not recovered: {error}");
        }
        verdict.is_ok()
    };
    let mut was_failing = false;
    loop {
        let fault = runtime.recover_if(most, is_ours).await.err();
        if let Some(error) = fault.as_ref().filter(|_| !was_failing) {
            tracing::warn!("cannot look for trees to recover: {error}");
        }
        was_failing = fault.is_some();
        tokio::time::sleep(RECOVER_EVERY).await;
    }
}
