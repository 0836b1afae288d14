//! Agent definitions: Markdown files with front matter, in our form or Claude Code's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use ignore::WalkBuilder;
use yaml_serde::Value;

use crate::ports::Definition;
use crate::types::ToolFilter;

const FILE_BYTES: u64 = 1 << 20;
/// The keys that end a description which is not valid YAML. Any other line continues it.
const KEYS: &[&str] = &[
    "name",
    "description",
    "tools",
    "disallowedTools",
    "grant",
    "model",
    "color",
    "permissionMode",
    "skills",
    "hooks",
    "mcpServers",
    "memory",
    "maxTurns",
    "effort",
    "background",
    "isolation",
];
/// Claude Code's tools and ours. A name that is not here stands for itself.
const CLAUDE_TOOLS: &[(&[&str], &[&str])] = &[
    (&["Read", "NotebookRead"], &["read"]),
    (&["Write"], &["write"]),
    (&["Edit", "MultiEdit", "NotebookEdit"], &["edit"]),
    (&["Glob", "LS"], &["glob"]),
    (&["Grep"], &["grep"]),
    (&["Bash"], &["bash", "terminal_*"]),
    (&["BashOutput", "TaskOutput"], &["job_list", "job_output"]),
    (&["KillBash", "KillShell", "TaskStop"], &["job_kill"]),
    (&["Task", "Agent"], &["subagent*", "send_message", "interrupt_agent", "list_agents"]),
    (&["SendMessage"], &["send_message"]),
    (&["Workflow"], &["workflow"]),
];

type FrontMatter = BTreeMap<String, Value>;

/// The definitions of `workspace` and of the user, by name, and a warning for each broken file.
/// The workspace's win over the user's, and ours over Claude Code's. Blocks.
pub(crate) fn load(
    workspace: &Path,
    user_folder: &Path,
    home: Option<&Path>,
) -> (Vec<Definition>, Vec<String>) {
    let mut folders =
        vec![workspace.join(".rookery"), workspace.join(".claude"), user_folder.into()];
    folders.extend(home.map(|home| home.join(".claude")));
    let (mut definitions, mut warnings) = (BTreeMap::new(), Vec::new());
    for folder in folders.iter().map(|folder| folder.join("agents")).filter(|it| it.is_dir()) {
        let mut files = WalkBuilder::new(folder);
        files.standard_filters(false).hidden(true).follow_links(true).max_depth(Some(4));
        for file in files.sort_by_file_name(Ord::cmp).build().flatten() {
            let path = file.path();
            if path.extension().is_none_or(|it| it != "md") || path.ends_with("README.md") {
                continue;
            }
            match read(path) {
                Ok(it) => _ = definitions.entry(it.name.clone()).or_insert(it),
                Err(error) => warnings
                    .push(format!("the agent definition {} is skipped: {error:#}", path.display())),
            }
        }
    }
    (definitions.into_values().collect(), warnings)
}

fn read(path: &Path) -> anyhow::Result<Definition> {
    let metadata = path.metadata()?;
    ensure!(
        metadata.is_file() && metadata.len() <= FILE_BYTES,
        "it is not a file of 1 MiB or less"
    );
    parse(&fs::read_to_string(path)?, &path.file_stem().unwrap_or_default().to_string_lossy())
}

fn parse(file: &str, file_name: &str) -> anyhow::Result<Definition> {
    let lines: Vec<_> = file.trim_start_matches('\u{feff}').trim_start().lines().collect();
    let mut parts = lines.splitn(3, |line| line.trim_end() == "---");
    let (Some([]), Some(front), Some(body)) = (parts.next(), parts.next(), parts.next()) else {
        bail!("it must start with front matter between two `---` lines");
    };
    let front = yaml_serde::from_str(&front.join("\n")).or_else(|_| loosely(front))?;
    let text = |key: &str| match front.get(key) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.trim().to_owned()).filter(|it| !it.is_empty())),
        Some(_) => bail!("`{key}` must be text; put it in quotes"),
    };

    let mut deny = names(&front, "disallowedTools")?.unwrap_or_default();
    if text("permissionMode")?.as_deref() == Some("plan") {
        deny.extend(["Write", "Edit", "Bash"].into_iter().flat_map(ours));
    }
    let tools = ToolFilter { allow: names(&front, "tools")?.map(with_job_tools), deny };
    let isolation = text("isolation")?;
    ensure!(isolation.iter().all(|it| it == "worktree"), "`isolation` can only be `worktree`");
    Ok(Definition {
        isolated: isolation.is_some(),
        name: text("name")?.unwrap_or_else(|| file_name.into()),
        description: text("description")?.context("it has no `description`")?,
        persona: body.join("\n").trim().into(),
        tools: (tools != ToolFilter::default()).then_some(tools),
        grant: names(&front, "grant")?.map(with_job_tools).map(ToolFilter::only),
        model: text("model")?.filter(|model| model != "inherit"),
    })
}

/// Claude Code writes descriptions full of bare colons, so each key is read by itself, and a
/// value that is not YAML is taken as it stands.
fn loosely(lines: &[&str]) -> anyhow::Result<FrontMatter> {
    let has_key = |line: &str| line.split_once(':').is_some_and(|(key, _)| KEYS.contains(&key));
    let mut front = FrontMatter::new();
    for entry in lines.chunk_by(|_, next| !has_key(next)).filter(|entry| has_key(entry[0])) {
        let entry = entry.join("\n");
        let (key, raw) = entry.split_once(':').unwrap_or_default();
        let parsed = yaml_serde::from_str::<FrontMatter>(&entry).ok();
        let parsed = parsed.filter(|parsed| key != "description" || parsed.len() == 1);
        let value = parsed.and_then(|mut parsed| parsed.remove(key));
        let earlier = front.insert(key.into(), value.unwrap_or_else(|| raw.into()));
        ensure!(earlier.is_none(), "`{key}` is set twice");
    }
    Ok(front)
}

/// The tools that `key` lists, in a YAML list or with commas, by our names.
fn names(front: &FrontMatter, key: &str) -> anyhow::Result<Option<BTreeSet<String>>> {
    let list = match front.get(key) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::Sequence(items)) => {
            items.iter().map(Value::as_str).collect::<Option<Vec<_>>>().map(|it| it.join(","))
        }
        Some(other) => other.as_str().map(str::to_owned),
    };
    let list = list.with_context(|| format!("`{key}` must be a list of tool names"))?;
    // Claude Code's list of agents words it so.
    if list.trim().eq_ignore_ascii_case("all tools") {
        return Ok(None);
    }
    // `Bash(git log:*)` names the tool `Bash`.
    let outside = list.split(')').map(|part| part.split('(').next().unwrap_or_default());
    let mut names = BTreeSet::new();
    for name in outside.flat_map(|part| part.split([',', ' ', '\t', '\n'])) {
        let is_name = name.chars().all(|it| it.is_alphanumeric() || "_-.*".contains(it));
        ensure!(is_name, "`{key}` has `{name}`, which is not a tool's name");
        names.extend(ours(name).into_iter().filter(|name| !name.is_empty()));
    }
    Ok(Some(names))
}

fn ours(name: &str) -> Vec<String> {
    let is_server = |rest: &str| !rest.contains("__") && !rest.ends_with('*');
    match CLAUDE_TOOLS.iter().find(|(theirs, _)| theirs.contains(&name)) {
        Some((_, ours)) => ours.iter().map(|name| name.to_string()).collect(),
        None if name.strip_prefix("mcp__").is_some_and(is_server) => vec![format!("{name}__*")],
        None => vec![name.into()],
    }
}

/// An agent that can start background commands must be able to read and kill them.
fn with_job_tools(mut names: BTreeSet<String>) -> BTreeSet<String> {
    if names.contains("bash") {
        names.insert("job_*".into());
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    const REVIEWER: &str = "---\nname: reviewer\ndescription: Use it after edits. Examples: \
        <example>\nuser: \"check this\"\n</example>\ntools: Read, Bash(git diff:*, git log), \
        mcp__docs, WebFetch\nmodel: haiku\ncolor: red\n---\n\nYou review.\n---\nBe brief.\n";

    #[test]
    fn a_claude_code_file_reads_the_same_however_it_was_saved() {
        let tools = ["read", "bash", "terminal_*", "job_*", "mcp__docs__*", "WebFetch"];
        let expected = Definition {
            name: "reviewer".into(),
            description:
                "Use it after edits. Examples: <example>\nuser: \"check this\"\n</example>".into(),
            persona: "You review.\n---\nBe brief.".into(),
            tools: Some(ToolFilter::only(tools)),
            grant: None,
            isolated: false,
            model: Some("haiku".into()),
        };
        let from_windows = format!("\u{feff}{}", REVIEWER.replace('\n', "\r\n"));
        assert_eq!(parse(REVIEWER, "file").unwrap(), expected);
        assert_eq!(parse(&from_windows, "file").unwrap(), expected);
    }

    #[test]
    fn yaml_lists_blocks_grants_and_denials_are_read() {
        let file = "---\ndescription: >\n  Leads\n  others.\ndisallowedTools: [Write]\n\
            grant:\n  - Edit\n  - read\nmodel: inherit\n---\n";
        let expected = Definition {
            name: "lead".into(),
            description: "Leads others.".into(),
            tools: Some(ToolFilter { allow: None, deny: ["write".into()].into() }),
            grant: Some(ToolFilter::only(["edit", "read"])),
            ..Definition::default()
        };
        assert_eq!(parse(file, "lead").unwrap(), expected);
    }

    #[test]
    fn a_broken_file_is_a_warning_and_our_own_folder_wins() {
        let workspace = tempfile::tempdir().unwrap();
        for (path, text) in [
            (".rookery/agents/a.md", "---\ndescription: ours\n---\n"),
            (".claude/agents/team/a.md", "---\ndescription: theirs\n---\n"),
            (".claude/agents/README.md", "Our agents."),
            (".claude/agents/b.md", "---\ndescription: unclosed\n"),
            (".claude/agents/c.md", "---\ndescription: x\ntools: [Read\n---\n"),
        ] {
            let path = workspace.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let (definitions, warnings) =
            load(workspace.path(), &workspace.path().join("config"), None);
        let ours = Definition { name: "a".into(), description: "ours".into(), ..<_>::default() };
        assert_eq!(definitions, [ours]);
        let warnings: Vec<_> = warnings.iter().filter_map(|it| it.rsplit('/').next()).collect();
        assert_eq!(
            warnings,
            [
                "b.md is skipped: it must start with front matter between two `---` lines",
                "c.md is skipped: `tools` has `[Read`, which is not a tool's name",
            ]
        );
    }
}
