//! The demo's model. It knows nothing but what its tools tell it.

use std::time::Duration;

use rookery::testing::{Say, Talk};
use serde_json::json;

pub(super) const TASK: &str = "Survey the files in this folder, with one child for each.";
/// How far down the root looks for files.
pub(super) const DEPTH: usize = 2;
const MAX_FILES: usize = 12;
/// Each child thinks this much longer than the one before, so that they end one by one.
const STAGGER: Duration = Duration::from_millis(350);
const FOUND: &str = "Found ";

pub(super) async fn answer(talk: Talk) -> Say {
    match talk.task().strip_prefix("Survey file ").and_then(|task| task.split_once(": ")) {
        Some((number, file)) => child(&talk, number.parse().unwrap_or(1), file).await,
        None => root(&talk),
    }
}

fn root(talk: &Talk) -> Say {
    let is_shown = |line: &&str| !line.starts_with(['[', '.']) && !line.contains("/.");
    let files: Vec<_> =
        talk.results().into_iter().take(DEPTH).flat_map(str::lines).filter(is_shown).collect();
    match talk.step() {
        0 => Say::calls(["./*", "*/*"].map(|pattern| ("glob", json!({ "pattern": pattern })))),
        1 => Say::calls(files.iter().take(MAX_FILES).zip(1..).map(|(file, number)| {
            let prompt = format!("Survey file {number}: {file}");
            ("subagent", json!({ "description": file, "prompt": prompt }))
        })),
        _ => {
            let heard = talk.heard();
            let mut findings: Vec<_> =
                heard.lines().filter_map(|line| line.strip_prefix(FOUND)).collect();
            findings.sort_unstable();
            Say::text(format!("{} files surveyed:\n  {}", findings.len(), findings.join("\n  ")))
        }
    }
}

async fn child(talk: &Talk, number: u32, file: &str) -> Say {
    let Some(page) = talk.results().pop() else {
        return Say::call("read", json!({ "file_path": file }));
    };
    tokio::time::sleep(STAGGER * number).await;
    let lines: Vec<_> = page.lines().filter_map(|line| Some(line.split_once('\t')?.1)).collect();
    let words: usize = lines.iter().map(|line| line.split_whitespace().count()).sum();
    let finding = match (lines.len(), page.ends_with("[end of file]")) {
        (0, _) => page.lines().next().unwrap_or_default().to_owned(),
        (count, true) => format!("{count} lines, {words} words"),
        (count, false) => format!("over {count} lines"),
    };
    Say::text(format!("{FOUND}{file}: {finding}"))
}
