//! The `read` tool.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read as _};

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::access;
use crate::ports::{CallContext, Effect, Tool, ToolOutput, ToolSpec, Workspace};
use crate::process::{Masker, blocking};
use crate::settings::Settings;
use crate::types::{Digest, Seen};

const DESCRIPTION: &str = "Read a text file as numbered lines. A long file comes in pages, and \
    the last line says how to go on.";

/// The largest file that is held whole, and so the largest that can be edited.
pub(super) const WHOLE_BYTES: u64 = 32 << 20;
pub(super) const BOM: &[u8] = "\u{feff}".as_bytes();
const PAGE_LINES: usize = 2000;
/// Room in a page for a line's number and the footer.
const FOOTER_BYTES: usize = 120;
/// As in git, a NUL this early makes a file binary.
const SNIFF_BYTES: usize = 8000;

pub(super) struct Read;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Args {
    file_path: String,
    /// First line, from 1
    offset: Option<usize>,
    /// Most lines
    limit: Option<usize>,
    /// Bytes of the first line to skip
    skip: Option<u64>,
}

#[async_trait]
impl Tool for Read {
    type Args = Args;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<Args>("read", DESCRIPTION).effect(Effect::ReadOnly)
    }

    async fn call(&self, args: Args, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        let (workspace, cap) = (cx.workspace().clone(), cx.output_cap);
        blocking(move || read(&workspace, &args, cap)).await
    }
}

fn read(workspace: &Workspace, args: &Args, cap: usize) -> anyhow::Result<ToolOutput> {
    let given = &args.file_path;
    let path = access::locate(workspace, given)?;
    let (file, metadata) = access::open(&path, given)?
        .with_context(|| format!("{given} does not exist. Look for it with glob."))?;
    if metadata.len() > WHOLE_BYTES {
        return Ok(
            page(BufReader::with_capacity(64 << 10, file), args, cap, &workspace.settings)?.into()
        );
    }
    let mut content = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(WHOLE_BYTES).read_to_end(&mut content)?;
    let text = page(&content[..], args, cap, &workspace.settings)?;
    Ok(ToolOutput::with_seen(text, Seen { path, digest: Digest::of(&content) }))
}

fn page(
    mut file: impl BufRead,
    args: &Args,
    cap: usize,
    settings: &Settings,
) -> anyhow::Result<String> {
    let (given, start) = (&args.file_path, file.fill_buf()?);
    ensure!(
        memchr::memchr(0, &start[..start.len().min(SNIFF_BYTES)]).is_none(),
        "{given} is binary, or text that is not UTF-8. Inspect or convert it with bash."
    );
    if start.starts_with(BOM) {
        file.consume(BOM.len());
    }
    let first = args.offset.unwrap_or(1).max(1);
    let limit = args.limit.filter(|limit| *limit > 0).unwrap_or(PAGE_LINES).min(PAGE_LINES);
    let mut number = 1;
    while number < first && file.skip_until(b'\n')? > 0 {
        number += 1;
    }
    let skip = args.skip.unwrap_or(0);
    io::copy(&mut file.by_ref().take(skip), &mut io::sink())?;

    let room = cap.saturating_sub(FOOTER_BYTES).max(FOOTER_BYTES);
    let (mut page, mut line) = (String::new(), Vec::new());
    loop {
        line.clear();
        if file.by_ref().take(room as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if !page.is_empty() && (number - first == limit || page.len() + line.len() > room) {
            return Ok(page + &format!("[more follows: read on with offset={number}]"));
        }
        if line.len() > room && !line.ends_with(b"\n") {
            let part = Masker::new(settings).pass(&line);
            let (text, skip) = (String::from_utf8_lossy(&part), skip + part.len() as u64);
            let footer = format!("[the line goes on: read on with offset={number} skip={skip}]");
            return Ok(format!("{number}\t{text}\n{footer}"));
        }
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        writeln!(page, "{number}\t{}", String::from_utf8_lossy(text))?;
        number += 1;
    }
    match number - 1 {
        0 => Ok("[the file is empty]".into()),
        last if page.is_empty() => bail!("{given} ends at line {last}. Use a lower offset."),
        _ => Ok(page + "[end of file]"),
    }
}
