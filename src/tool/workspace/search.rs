//! The `glob` and `grep` tools, on ripgrep's parallel walker and searcher.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use async_trait::async_trait;
use globset::{GlobBuilder, GlobSet};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use ignore::{DirEntry, WalkBuilder, WalkState};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::access;
use crate::ports::{CallContext, Effect, Tool, ToolOutput, ToolSpec, Workspace};
use crate::process::shell::note;
use crate::process::{Keys, blocking, make_private, repository};
use crate::types::Digest;

const GLOB: &str = "Find files by a pattern such as *.rs (any depth) or src/**/*.{ts,tsx}, newest \
    first. Skips what .gitignore lists.";
const GREP: &str = "Search file contents by ripgrep regex; (?i) ignores case. Skips binary files \
    and what .gitignore lists.";

const TIMEOUT: Duration = Duration::from_secs(60);
const SHOWN_FILES: usize = 100;
const SHOWN_MATCHES: usize = 250;
/// A search stops once it has found this much.
const FOUND_BYTES: usize = 16 << 20;
/// How much of a matching line is shown.
const LINE_BYTES: usize = 500;
/// A file is searched up to its first line that is longer than this.
const LONGEST_LINE: usize = 64 << 20;
const VERSION_CONTROL: [&str; 4] = [".git", ".hg", ".jj", ".svn"];

/// Each search takes every core, so more at once would only add threads.
static SEARCHES: Semaphore = Semaphore::const_new(4);

pub(super) struct Glob;

#[derive(Deserialize, JsonSchema)]
pub(super) struct GlobArgs {
    pattern: String,
    /// Folder to search
    path: Option<String>,
}

#[async_trait]
impl Tool for Glob {
    type Args = GlobArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<GlobArgs>("glob", GLOB).effect(Effect::ReadOnly)
    }

    async fn call(&self, args: GlobArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        Search::run(cx, args.path, Some(args.pattern), glob).await
    }
}

fn glob(search: &Search) -> anyhow::Result<String> {
    let mut files = search.walk(|| {
        |file: &DirEntry| {
            let name = search.name(file.path());
            search.found.fetch_add(name.len(), Relaxed);
            Some((Reverse(file.metadata().ok()?.modified().ok()), name))
        }
    });
    files.sort_unstable();
    let names: Vec<_> = files.into_iter().map(|(_, name)| name).collect();
    Ok(search.present(&names, SHOWN_FILES, "files"))
}

pub(super) struct Grep;

#[derive(Deserialize, JsonSchema)]
pub(super) struct GrepArgs {
    pattern: String,
    /// File or folder to search
    path: Option<String>,
    /// Glob of files, as *.rs
    include: Option<String>,
}

#[async_trait]
impl Tool for Grep {
    type Args = GrepArgs;

    fn spec(&self) -> ToolSpec {
        ToolSpec::new::<GrepArgs>("grep", GREP).effect(Effect::ReadOnly)
    }

    async fn call(&self, args: GrepArgs, cx: CallContext<'_>) -> anyhow::Result<ToolOutput> {
        Search::run(cx, args.path, args.include, move |search| grep(search, &args.pattern)).await
    }
}

fn grep(search: &Search, pattern: &str) -> anyhow::Result<String> {
    let matcher = (RegexMatcherBuilder::new().multi_line(true).crlf(true))
        .line_terminator(Some(b'\n'))
        .build(pattern)
        .map_err(|error| anyhow!("Invalid regex: {error}\nEscape literal ( [ {{ with \\."))?;
    let mut searcher = SearcherBuilder::new();
    searcher.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(LONGEST_LINE));
    let keys = &Keys::of(&search.workspace.settings);
    let mut files = search.walk(|| {
        let (mut searcher, matcher) = (searcher.build(), matcher.clone());
        move |file: &DirEntry| {
            let mut lines = Vec::new();
            let sink = sinks::Lossy(|number, line| {
                let line = line.trim_end_matches(['\r', '\n']);
                let line = format!("{number}:{}", excerpt(line, &matcher, keys));
                search.found.fetch_add(line.len() + size_of::<String>(), Relaxed);
                lines.push(line);
                Ok(!search.is_over())
            });
            if searcher.search_path(&matcher, file.path(), sink).is_err() {
                search.unreadable.fetch_add(1, Relaxed);
            }
            (!lines.is_empty()).then(|| (search.name(file.path()), lines))
        }
    });
    files.sort_unstable();
    let mut matches = Vec::new();
    for (name, mut lines) in files {
        lines[0] = format!("{name}\n{}", lines[0]);
        matches.append(&mut lines);
    }
    Ok(search.present(&matches, SHOWN_MATCHES, "matches"))
}

/// The part of a long `line` around its first match. Keys are masked first, so that none is cut.
fn excerpt<'a>(line: &'a str, matcher: &RegexMatcher, keys: &Keys) -> Cow<'a, str> {
    if line.len() <= LINE_BYTES {
        return line.into();
    }
    let at = matcher.find(line.as_bytes()).ok().flatten().map_or(0, |found| found.start());
    let line = keys.masked(line.into());
    let from = line.floor_char_boundary(at.saturating_sub(LINE_BYTES / 4));
    let to = line.floor_char_boundary(from + LINE_BYTES);
    let cut = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", cut(from > 0), &line[from..to], cut(to < line.len())).into()
}

/// One walk over the files under a path.
struct Search {
    workspace: Workspace,
    root: PathBuf,
    /// Matches paths relative to `root`.
    filter: Option<GlobSet>,
    cap: usize,
    stop: CancellationToken,
    found: AtomicUsize,
    unreadable: AtomicUsize,
}

impl Search {
    /// Gives `work` a search that stops when the call is dropped or has taken too long.
    async fn run(
        cx: CallContext<'_>,
        path: Option<String>,
        pattern: Option<String>,
        work: impl FnOnce(&Self) -> anyhow::Result<String> + Send + 'static,
    ) -> anyhow::Result<ToolOutput> {
        let _turn = SEARCHES.acquire().await?;
        let (workspace, cap, stop) =
            (cx.workspace().clone(), cx.output_cap, CancellationToken::new());
        let guard = stop.clone().drop_guard();
        let mut searching = std::pin::pin!(blocking(move || {
            let pattern = pattern.as_deref().filter(|pattern| !pattern.is_empty());
            let (root, filter) = target(&workspace, path.as_deref().unwrap_or("."), pattern)?;
            let (found, unreadable) = Default::default();
            work(&Self { workspace, root, filter, cap, stop, found, unreadable })
        }));
        if let Ok(text) = tokio::time::timeout(TIMEOUT, &mut searching).await {
            return Ok(text?.into());
        }
        drop(guard);
        Ok(searching.await?.into())
    }

    fn is_over(&self) -> bool {
        self.found.load(Relaxed) > FOUND_BYTES || self.stop.is_cancelled()
    }

    /// What the visitors make of each regular file, in no order. Links are not followed.
    fn walk<T: Send, V>(&self, visitor: impl Fn() -> V) -> Vec<T>
    where
        V: FnMut(&DirEntry) -> Option<T> + Send,
    {
        let results = Mutex::new(Vec::new());
        // Most searches have nothing private under them, and need not ask at each file.
        let private = self.workspace.private.iter().map(PathBuf::as_path);
        let is_wary = private.chain([Path::new("/proc")]).any(|it| it.starts_with(&self.root));
        let mut walker = WalkBuilder::new(&self.root);
        walker.hidden(false).require_git(repository::top(&self.root).is_some());
        walker.build_parallel().run(|| {
            let (mut visit, results) = (visitor(), &results);
            Box::new(move |entry| {
                if self.is_over() {
                    return WalkState::Quit;
                }
                let Ok(entry) = entry else {
                    self.unreadable.fetch_add(1, Relaxed);
                    return WalkState::Continue;
                };
                if (entry.depth() > 0 && VERSION_CONTROL.iter().any(|it| entry.file_name() == *it))
                    || (is_wary && access::is_private(&self.workspace, entry.path()))
                {
                    return WalkState::Skip;
                }
                if self.includes(&entry)
                    && let Some(result) = visit(&entry)
                {
                    results.lock().push(result);
                }
                WalkState::Continue
            })
        });
        results.into_inner()
    }

    fn includes(&self, entry: &DirEntry) -> bool {
        let relative = || entry.path().strip_prefix(&self.root).unwrap_or(entry.path());
        entry.file_type().is_some_and(|kind| kind.is_file())
            && (entry.depth() == 0 || self.filter.as_ref().is_none_or(|it| it.is_match(relative())))
    }

    /// `path` as the agent would pass it to `read`.
    fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.workspace.cwd).unwrap_or(path).to_string_lossy().into_owned()
    }

    /// The first of `results`, and where the rest are.
    fn present(&self, results: &[String], most: usize, noun: &str) -> String {
        let mut room = self.cap.saturating_sub(400 + self.workspace.spill.as_os_str().len());
        let mut fits =
            |result: &&String| room.checked_sub(result.len() + 1).map(|left| room = left);
        let shown = results.iter().take(most).take_while(|result| fits(result).is_some()).count();
        let mut text = results[..shown].join("\n");
        if results.is_empty() {
            note(&mut text, &format!("no {noun}"));
        } else if shown < results.len() {
            let saved = self.save(results).map(|path| format!("; all are in {}", path.display()));
            let (total, saved) = (results.len(), saved.unwrap_or_default());
            note(&mut text, &format!("{shown} of {total} {noun} shown{saved}"));
        }
        if self.is_over() {
            note(&mut text, "the search was too large to finish: narrow the pattern or the path");
        }
        if let count @ 1.. = self.unreadable.load(Relaxed) {
            note(&mut text, &format!("{count} files or folders could not be read"));
        }
        text
    }

    fn save(&self, results: &[String]) -> Option<PathBuf> {
        let text = Keys::of(&self.workspace.settings).masked(results.join("\n"));
        let path = self.workspace.spill.join(format!("search-{}.txt", Digest::of(&text).as_str()));
        make_private(&self.workspace.spill).and_then(|()| fs::write(&path, text)).ok()?;
        Some(path)
    }
}

/// Where to search, and for which names. A pattern that starts outside `path` moves the search.
fn target(
    workspace: &Workspace,
    path: &str,
    pattern: Option<&str>,
) -> anyhow::Result<(PathBuf, Option<GlobSet>)> {
    let is_list = |it: &str| it.starts_with('!') || it.contains(",*") && !it.contains('{');
    ensure!(!pattern.is_some_and(is_list), "Give one positive glob, such as *.{{ts,js}}.");
    let (path, pattern) = match pattern {
        Some(pattern) if ["/", "~/", "../"].iter().any(|start| pattern.starts_with(start)) => {
            let literal = &pattern[..pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len())];
            let (folder, rest) = pattern.split_at(literal.rfind('/').map_or(0, |at| at + 1));
            let base = if folder.starts_with('.') { path } else { "" };
            (Path::new(base).join(folder).to_string_lossy().into_owned(), Some(rest.to_owned()))
        }
        Some(pattern) if !pattern.contains('/') => (path.into(), Some(format!("**/{pattern}"))),
        pattern => (path.into(), pattern.map(|it| it.trim_start_matches("./").to_owned())),
    };
    let root = access::locate(workspace, &path)?;
    ensure!(root.exists(), "{path} does not exist.");
    let compile =
        |it: String| GlobSet::new([GlobBuilder::new(&it).literal_separator(true).build()?]);
    Ok((root, pattern.map(compile).transpose().context("Invalid glob")?))
}
