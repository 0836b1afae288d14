//! One interactive shell on a pseudo-terminal.

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use pty_process::{OwnedReadPty, OwnedWritePty, Size};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::screen::{PROMPT, Screen};
use crate::ports::Workspace;
use crate::process::shell::UNATTENDED;
use crate::process::{Keys, Launch, Process, describe};

/// How long a prompt must stand before it counts, since more typed lines may follow it.
const SETTLE: Duration = Duration::from_millis(100);
const TYPING_TIMEOUT: Duration = Duration::from_secs(30);

/// Dropping it ends the shell and all that it started.
pub(super) struct Terminal {
    pub(super) screen: watch::Receiver<Screen>,
    /// How far its owner has been shown the screen.
    shown: Mutex<usize>,
    keyboard: tokio::sync::Mutex<OwnedWritePty>,
    device: OwnedFd,
    closing: CancellationToken,
}

/// Why a wait on a terminal is over.
pub(super) enum Rest {
    Prompt,
    Exited(String),
    Silent,
}

impl fmt::Display for Rest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prompt => f.write_str("the shell is ready"),
            Self::Exited(status) => write!(f, "the shell has ended with {status}"),
            Self::Silent => f.write_str("still running, or waiting for input"),
        }
    }
}

impl Terminal {
    pub(super) async fn open(workspace: &Workspace, cwd: PathBuf) -> anyhow::Result<Self> {
        // A prompt in the environment would not get past the reaper, which is a shell too.
        let shell =
            [PROMPT, "HISTFILE=", "bash", "--noprofile", "--norc", "--noediting", "+H", "-i"];
        let launch = Launch::sandboxed(workspace, "env").args(shell).envs(UNATTENDED).cwd(cwd);
        let (process, pty) = launch.terminal(Size::new(40, 160)).await?;
        let device = pty.as_fd().try_clone_to_owned()?;
        let (display, keyboard) = pty.into_split();
        let ((painter, screen), closing) =
            (watch::channel(Screen::default()), CancellationToken::new());
        tokio::spawn(paint(
            process,
            display,
            painter,
            Keys::of(&workspace.settings),
            closing.clone(),
        ));
        Ok(Self { screen, shown: Mutex::new(0), keyboard: keyboard.into(), device, closing })
    }

    /// Types `text`, and gives the screen's position just before.
    pub(super) async fn send(&self, text: &str) -> anyhow::Result<usize> {
        let mut keyboard = self.keyboard.lock().await;
        let start = self.running()?;
        let typed = timeout(TYPING_TIMEOUT, keyboard.write_all(text.as_bytes())).await;
        typed
            .context("The program is not reading its input. Only part of the text was sent.")??;
        Ok(start)
    }

    /// The screen's position, unless the shell has ended.
    fn running(&self) -> anyhow::Result<usize> {
        let screen = self.screen.borrow();
        match &screen.exit {
            Some(status) => bail!("The shell has ended with {status}. Open another terminal."),
            None => Ok(screen.end()),
        }
    }

    /// Waits for a prompt after `start`, the shell's end, or `patience` without any output.
    pub(super) async fn rest(&self, start: usize, patience: Duration) -> Rest {
        let (mut screen, mut silence) = (self.screen.clone(), Duration::ZERO);
        loop {
            if let Ok(changed) = timeout(SETTLE, screen.changed()).await {
                if changed.is_err() {
                    return Rest::Exited(screen.borrow().exit.clone().unwrap_or_default());
                }
                silence = Duration::ZERO;
                continue;
            }
            let prompt = screen.borrow().prompt;
            if prompt.is_some_and(|(at, shell)| at >= start && self.foreground() == Some(shell)) {
                return Rest::Prompt;
            }
            silence += SETTLE;
            if silence >= patience {
                return Rest::Silent;
            }
        }
    }

    /// Where the output that its owner has not been shown starts. Each send reads on from there
    /// by itself, so that one in the background takes nothing from a later one.
    pub(super) fn unread(&self) -> usize {
        *self.shown.lock()
    }

    /// The output since `position`, which moves to its end.
    pub(super) fn news(&self, position: &mut usize) -> String {
        let news = self.screen.borrow().since(position);
        *self.shown.lock() = *position;
        news
    }

    fn foreground(&self) -> Option<Pid> {
        rustix::termios::tcgetpgrp(&self.device).ok()
    }

    /// Signals the program in the foreground.
    pub(super) fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        self.running()?;
        let group = self.foreground().context("Nothing is running in the terminal.")?;
        let is_shell = self.screen.borrow().prompt.is_none_or(|(_, shell)| shell == group);
        ensure!(
            !is_shell || signal != Signal::KILL,
            "Only the shell is running. Use terminal_close."
        );
        Ok(kill_process_group(group, signal)?)
    }

    /// Starts to end it. The screen's sender is dropped once all of its processes are gone.
    pub(super) fn close(&self) {
        self.closing.cancel();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.close();
    }
}

async fn paint(
    mut process: Process,
    mut display: OwnedReadPty,
    screen: watch::Sender<Screen>,
    keys: Keys,
    closing: CancellationToken,
) {
    let (mut parser, mut chunk) = (vte::Parser::<64>::new_with_size(), [0; 4096]);
    while let Some(Ok(length @ 1..)) = closing.run_until_cancelled(display.read(&mut chunk)).await {
        screen.send_modify(|screen| {
            let before = screen.end();
            parser.advance(screen, &chunk[..length]);
            screen.mask(before, &keys);
        });
    }
    // An interactive shell ignores SIGTERM, but leaves when its terminal hangs up.
    drop(display);
    if closing.is_cancelled() {
        process.kill();
    }
    let status = process.wait().await.map_or_else(|error| error.to_string(), describe);
    screen.send_modify(|screen| screen.exit = Some(status));
}
