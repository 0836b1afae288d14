//! The command line. Results go to standard output, and nothing else does.

mod args;
mod attend;
mod control;
mod demo;
mod detach;
mod doctor;
mod exit;
mod format;
mod inspect;
mod progress;
mod run;
mod serve;
mod signals;
mod site;
mod stdio;
mod telemetry;
mod transcript;
mod workflow;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::args::{Args, Command};
use self::site::Site;
use self::telemetry::Telemetry;

pub(crate) fn main() -> ExitCode {
    let (args, name) = match Args::read() {
        Ok(read) => read,
        Err(error) => return exit::misread(&error),
    };
    let _telemetry = Telemetry::start(matches!(args.command, Command::Serve(_) | Command::Demo(_)));
    // Each request in flight is a socket, and the usual soft limit is 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: Some(most.unwrap_or(10_240)), maximum: most })
        .ok();

    let (json, help, db) = (args.global.json, name + " --help", args.global.db.clone());
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = tokio.map_err(Into::into).and_then(|tokio| {
        let result = tokio.block_on(dispatch(args));
        // A read of standard input may never return.
        tokio.shutdown_background();
        result
    });
    result.map_or_else(
        |error| exit::report(&error, json, &help, db.as_deref()),
        |()| ExitCode::SUCCESS,
    )
}

async fn dispatch(Args { global, command }: Args) -> Result<()> {
    if global.detach && !global.detached {
        return detach::hand_over();
    }
    let site = Site::new(global, command.provider())?;
    let result = match command {
        Command::Run(args) => run::run(&site, args).await,
        Command::Resume(args) => run::resume(&site, *args).await,
        Command::Workflow(args) => workflow::script(&site, args).await,
        Command::Ralph(args) => workflow::ralph(&site, args).await,
        Command::Map(args) => workflow::map(&site, args).await,
        Command::Results(args) => workflow::results(&site, args).await,
        Command::Ls(args) => inspect::ls(&site, args).await,
        Command::Tree(args) => inspect::tree(&site, args).await,
        Command::Log(args) => transcript::log(&site, args).await,
        Command::Send(args) => control::send(&site, args).await,
        Command::Interrupt(args) => control::interrupt(&site, args).await,
        Command::Stop(args) => control::stop(&site, args).await,
        Command::Approve(args) => control::approve(&site, args).await,
        Command::Deny(args) => control::deny(&site, args).await,
        Command::Rm(args) => control::rm(&site, args).await,
        Command::Demo(args) => demo::demo(&site, args).await,
        Command::Doctor => doctor::doctor(&site).await,
        Command::Mcp(args) => stdio::mcp(&site, args).await,
        Command::Acp(args) => stdio::acp(&site, args).await,
        Command::Sdk(args) => stdio::sdk(&site, args).await,
        Command::Serve(args) => serve::serve(&site, args).await,
        Command::Config(args) => inspect::config(&site, args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::grammar(), "rookery", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    };
    site.close().await;
    result
}
