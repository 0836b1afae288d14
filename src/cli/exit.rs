//! Exit codes. Every exit but 0 prints its cause and what to type next.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use rookery::ErrorKind;
use serde_json::json;

use super::format::{printable, quoted};

pub(super) const FAILED: u8 = 1;
pub(super) const USAGE: u8 = 2;
pub(super) const PAUSED: u8 = 3;

/// An ending with an exit code of its own.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct Exit {
    pub(super) code: u8,
    pub(super) cause: String,
    /// The command to type next.
    pub(super) next: Option<String>,
}

pub(super) fn usage(cause: impl Display) -> anyhow::Error {
    Exit { code: USAGE, cause: format!("{cause:#}"), next: None }.into()
}

/// The command that does `what`, with the `--db` flag that this one was given.
pub(super) fn suggest(what: impl Display, db: Option<&Path>) -> String {
    match db.map(rookery::without_password) {
        Some(db) => format!("rookery {what} --db {}", quoted(&db.to_string_lossy())),
        None => format!("rookery {what}"),
    }
}

/// Reports arguments that cannot be read, or prints the help that they ask for.
pub(super) fn misread(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || std::env::args_os().all(|word| word != "--json") {
        error.exit();
    }
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    report(&usage(cause), true, "--help", None)
}

/// Reports why a command failed. `help` is the arguments that show its help.
pub(super) fn report(error: &anyhow::Error, json: bool, help: &str, db: Option<&Path>) -> ExitCode {
    // The reader of our output has all that it wanted.
    if error
        .downcast_ref()
        .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let kind = error.downcast_ref::<rookery::Error>().map(|error| error.kind);
    let help = || suggest(help, None);
    let (code, next) = match (error.downcast_ref::<Exit>(), kind) {
        (Some(exit), _) if exit.cause.is_empty() => return exit.code.into(),
        (Some(exit), _) => (exit.code, exit.next.clone().unwrap_or_else(help)),
        (_, Some(ErrorKind::NotFound)) => (USAGE, suggest("ls", db)),
        (_, Some(ErrorKind::Owned)) => (USAGE, suggest("tree", db)),
        (_, Some(ErrorKind::BadStore)) => (USAGE, suggest("doctor", db)),
        (_, Some(ErrorKind::Store | ErrorKind::Draining | ErrorKind::StartFailed) | None) => {
            (FAILED, suggest("doctor", db))
        }
        (_, Some(_)) => (USAGE, help()),
    };
    let cause = format!("{error:#}");
    let report = match json {
        true => {
            json!({ "error": cause, "kind": kind, "exit_code": code, "next": next }).to_string()
        }
        false => format!("rookery: {}\nnext: {next}", printable(&cause)),
    };
    writeln!(io::stderr(), "{report}").ok();
    code.into()
}
