//! The `write` and `edit` tools, which replace a file only if the agent knows its content.

use std::fs::{self, Metadata, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read as _, Write as _};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use memchr::memmem;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::access;
use super::read::{BOM, WHOLE_BYTES};
use crate::ports::{CallContext, Tool, ToolOutput, ToolSpec};
use crate::process::{Keys, blocking, worktree};
use crate::types::{Digest, Seen};

const WRITE: &str = "Create a file, with its folders, or replace one that you have read. \
    For a small change use edit.";
const EDIT: &str = "Replace exact text in a file that you have read. old_string must match once, \
    whitespace included and without line numbers, unless replace_all.";

/// A path's lock makes checking and replacing its file one step among this process's agents.
static LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];

pub(super) struct Write;

#[derive(Deserialize, JsonSchema)]
pub(super) struct WriteArgs {
    file_path: String,
    content: String,
}

#[async_trait]
impl Tool for Write {
    type Args = WriteArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<WriteArgs>("write", WRITE)
    }

    async fn call(&self, args: WriteArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let WriteArgs { file_path, content } = args;
        let keys = Keys::of(&cx.workspace().settings);
        change(cx, file_path, move |old| match old {
            Some(old) if keys.are_in(old) => {
                bail!("The file holds a key that read shows as asterisks. To keep it, use edit.")
            }
            Some(old) => Ok((in_style_of(old, &content), "Updated".into())),
            None => Ok((content.into_bytes(), "Created".into())),
        })
        .await
    }
}

pub(super) struct Edit;

#[derive(Deserialize, JsonSchema)]
pub(super) struct EditArgs {
    file_path: String,
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

#[async_trait]
impl Tool for Edit {
    type Args = EditArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<EditArgs>("edit", EDIT)
    }

    async fn call(&self, args: EditArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        ensure!(!args.old_string.is_empty(), "old_string is empty. To create a file, use write.");
        ensure!(args.old_string != args.new_string, "old_string and new_string are the same.");
        change(cx, args.file_path.clone(), move |old| {
            let old = old.context("The file does not exist. To create it, use write.")?;
            match replace(old, &args)? {
                (new, 1) => Ok((new, "Edited".into())),
                (new, count) => Ok((new, format!("Edited {count} places in"))),
            }
        })
        .await
    }
}

/// Replaces a file with what `make` makes of its content. `make` also says what it did.
async fn change(
    cx: CallContext<'_>,
    given: String,
    make: impl FnOnce(Option<&[u8]>) -> anyhow::Result<(Vec<u8>, String)> + Send + 'static,
) -> anyhow::Result<ToolOutput> {
    ensure!(!given.ends_with('/'), "{given} names a folder. Give a file's path.");
    let (workspace, name) = (cx.workspace().clone(), given.clone());
    let (path, policy) = blocking(move || {
        let path = access::locate(&workspace, &name)?;
        access::permit_write(&workspace, &path, &name).map(|policy| (path, policy))
    })
    .await?;
    let (workspace, known) = (cx.workspace().clone(), cx.seen.get(&path).cloned());
    blocking(move || {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&path);
        let _lock = LOCKS[hash as usize % LOCKS.len()].lock();
        let (old, metadata) = current(&path, &given, known)?.unzip();
        let (new, done) = make(old.as_deref())?;
        let store = || store(&path, &new, metadata.as_ref());
        worktree::note_written(&workspace, &path)
            .and_then(|()| policy.map_or_else(store, |policy| policy.confine(store)))
            .with_context(|| format!("Cannot write {given}"))?;
        let seen = Seen { path, digest: Digest::of(&new) };
        Ok(ToolOutput::with_seen(format!("{done} {given}."), seen))
    })
    .await
}

/// The file at `path`, if there is one. It must be as the agent knows it.
fn current(
    path: &Path,
    given: &str,
    known: Option<Digest>,
) -> anyhow::Result<Option<(Vec<u8>, Metadata)>> {
    let Some((mut file, metadata)) = access::open(path, given)? else { return Ok(None) };
    let limit = WHOLE_BYTES >> 20;
    ensure!(metadata.len() <= WHOLE_BYTES, "{given} is over {limit} MiB. Change it with bash.");
    let known = known.with_context(|| format!("{given} exists. Read it before you change it."))?;
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    ensure!(
        Digest::of(&content) == known,
        "{given} has changed since you read it. Read it again, then make your change on top."
    );
    Ok(Some((content, metadata)))
}

/// Writes beside `path` and renames, so that a reader or a crash finds the old file or the new.
fn store(path: &Path, content: &[u8], old: Option<&Metadata>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mode = old.map_or(Permissions::from_mode(0o666), Metadata::permissions);
    let mut file = tempfile::Builder::new()
        .prefix(".rookery-")
        .permissions(mode.clone())
        .tempfile_in(folder)?;
    file.write_all(content)?;
    if let Some(old) = old {
        // Only root can give a file away, and only root needs to.
        fchown(file.as_file(), Some(old.uid()), Some(old.gid())).ok();
        file.as_file().set_permissions(mode)?;
    }
    file.as_file().sync_all()?;
    file.persist(path)?;
    fs::File::open(folder)?.sync_all()
}

/// Whether most of the lines of `text` end in CRLF, if it has any line ends.
fn is_crlf(text: &[u8]) -> Option<bool> {
    let lines = memchr::memchr_iter(b'\n', text).count();
    (lines > 0).then(|| memmem::find_iter(text, "\r\n").count() * 2 > lines)
}

fn with_lf(text: &str) -> String {
    text.replace("\r\n", "\n")
}

fn with_crlf(text: &str) -> String {
    with_lf(text).replace('\n', "\r\n")
}

/// `content` with the byte order mark and line endings of `old`, which `read` does not show.
fn in_style_of(old: &[u8], content: &str) -> Vec<u8> {
    let bom = if old.starts_with(BOM) && !content.as_bytes().starts_with(BOM) { BOM } else { &[] };
    match is_crlf(old) {
        Some(true) => [bom, with_crlf(content).as_bytes()].concat(),
        Some(false) => [bom, with_lf(content).as_bytes()].concat(),
        None => [bom, content.as_bytes()].concat(),
    }
}

/// `old` after the edit, and how many places changed. Every other byte stays as it was.
fn replace(old: &[u8], args: &EditArgs) -> anyhow::Result<(Vec<u8>, usize)> {
    // The search runs on a copy with plain line feeds. `shortened` has those that lost a return.
    let (mut plain, mut shortened, mut copied) = (Vec::with_capacity(old.len()), Vec::new(), 0);
    for at in memmem::find_iter(old, "\r\n") {
        plain.extend(&old[copied..at]);
        shortened.push(plain.len());
        copied = at + 1;
    }
    plain.extend(&old[copied..]);
    let in_old = |at: usize| at + shortened.partition_point(|feed| *feed < at);

    let needle = with_lf(&args.old_string);
    let starts: Vec<_> = memmem::find_iter(&plain, &needle).collect();
    let Some(first) = starts.first() else {
        bail!("old_string is not in the file. Copy it exactly as read shows it, less the numbers.")
    };
    ensure!(
        args.replace_all == Some(true)
            || memmem::find(&plain[first + 1..], needle.as_bytes()).is_none(),
        "old_string matches {} places. Add surrounding lines to pick one, or set replace_all.",
        starts.len().max(2)
    );
    let mostly_crlf = is_crlf(old).unwrap_or(false);
    let (crlf, lf) = (with_crlf(&args.new_string), with_lf(&args.new_string));
    let (mut new, mut copied) = (Vec::with_capacity(old.len()), 0);
    for start in &starts {
        let (start, end) = (in_old(*start), in_old(start + needle.len()));
        let is_crlf = is_crlf(&old[start..end]).unwrap_or(mostly_crlf);
        new.extend(&old[copied..start]);
        new.extend(if is_crlf { &crlf } else { &lf }.as_bytes());
        copied = end;
    }
    new.extend(&old[copied..]);
    Ok((new, starts.len()))
}
