//! The sandbox on Linux.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use anyhow::Context;
use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs};
use tokio::process::Command;

pub(super) const NAME: &str = "Landlock";
pub(super) const NEEDS: &str = "Linux 5.13 or later with Landlock enabled";

/// The capabilities with which root could read the runtime's memory or get around Landlock.
const DROPPED: CapabilitySet = (CapabilitySet::SYS_MODULE.union(CapabilitySet::SYS_RAWIO))
    .union(CapabilitySet::SYS_PTRACE)
    .union(CapabilitySet::SYS_ADMIN)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::BPF);

pub(super) fn probe() -> anyhow::Result<()> {
    ruleset(&[]).map(drop)
}

pub(super) fn enforce(writable: &[PathBuf], command: &mut Command) -> anyhow::Result<()> {
    let ruleset = ruleset(writable)?;
    // SAFETY: the closure only makes system calls, which is safe between fork and exec.
    unsafe { command.pre_exec(move || restrict(&ruleset).and_then(|()| drop_capabilities())) };
    Ok(())
}

pub(super) fn confine<T: Send>(writable: &[PathBuf], work: impl FnOnce() -> T + Send) -> T {
    // A restriction is for life, so it gets a thread of its own.
    let confined = || {
        if let Ok(ruleset) = ruleset(writable) {
            restrict(&ruleset).ok();
        }
        work()
    };
    std::thread::scope(|scope| scope.spawn(confined).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Closes `/proc/PID/environ` and `mem` of this process to programs that run with no sandbox.
/// Landlock does that for the others.
pub(crate) fn hide_runtime() {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).ok();
}

fn ruleset(writable: &[PathBuf]) -> anyhow::Result<OwnedFd> {
    // Later versions add device control and sockets, which are not writes to files.
    let writes = AccessFs::from_write(ABI::V3);
    let ruleset = Ruleset::default().handle_access(writes)?.create()?;
    let ruleset = ruleset.add_rules(path_beneath_rules(writable, writes))?;
    // On a kernel without Landlock the crate succeeds, and gives no descriptor.
    Option::from(ruleset).context("this kernel has no Landlock")
}

/// The crate's own `restrict_self` is not promised to be safe after a fork.
fn restrict(ruleset: &OwnedFd) -> io::Result<()> {
    set_no_new_privs(true)?;
    // SAFETY: the call takes plain numbers.
    let result = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn drop_capabilities() -> io::Result<()> {
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        set.remove(DROPPED);
    }
    Ok(set_capabilities(None, sets)?)
}
