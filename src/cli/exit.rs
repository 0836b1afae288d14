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

/// What makes a suggested command fit the one that was typed.
#[derive(Default)]
pub(super) struct Hints {
    command: String,
    /// The `--db` flag, if there was one.
    db: String,
}

impl Hints {
    pub(super) fn new(command: String, db: Option<&Path>) -> Self {
        let flag =
            |db| format!(" --db {}", quoted(&rookery::without_password(db).to_string_lossy()));
        Self { command: command + " ", db: db.map(flag).unwrap_or_default() }
    }

    /// The command that does `what` on the same store.
    pub(super) fn command(&self, what: impl Display) -> String {
        format!("rookery {what}{}", self.db)
    }
}

/// Reports arguments that cannot be read, or prints the help that they ask for.
pub(super) fn misread(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || std::env::args_os().all(|word| word != "--json") {
        error.exit();
    }
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    report(&usage(cause), true, &Hints::default())
}

pub(super) fn report(error: &anyhow::Error, json: bool, hints: &Hints) -> ExitCode {
    // The reader of our output has all that it wanted.
    if error
        .downcast_ref()
        .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let kind = error.downcast_ref::<rookery::Error>().map(|error| error.kind);
    let help = || format!("rookery {}--help", hints.command);
    let (code, next) = match (error.downcast_ref::<Exit>(), kind) {
        (Some(exit), _) if exit.cause.is_empty() => return exit.code.into(),
        (Some(exit), _) => (exit.code, exit.next.clone().unwrap_or_else(help)),
        (_, Some(ErrorKind::NotFound)) => (USAGE, hints.command("ls")),
        (_, Some(ErrorKind::Owned)) => (USAGE, hints.command("tree")),
        (_, Some(ErrorKind::BadStore)) => (USAGE, hints.command("doctor")),
        (_, Some(ErrorKind::Store | ErrorKind::Draining | ErrorKind::StartFailed) | None) => {
            (FAILED, hints.command("doctor"))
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
