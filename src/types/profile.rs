use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Digest;

/// What commands and file tools may write. Narrower modes sort first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxMode {
    /// Nothing.
    ReadOnly,
    /// The workspace, temporary folders and package caches.
    #[default]
    WorkspaceWrite,
    /// Whatever the user may.
    FullAccess,
}

impl SandboxMode {
    /// The mode in `workspace` when the settings name none. Both paths must be real ones.
    pub fn usual(workspace: &Path, user_folder: &Path) -> Self {
        // An agent that could write the user's config could widen its own next sandbox.
        if user_folder.starts_with(workspace) { Self::ReadOnly } else { Self::default() }
    }
}

/// A set of tools. A name that ends in `*` stands for every tool that starts that way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolFilter {
    /// Only these; `None` is every tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<BTreeSet<String>>,
    /// Never these.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub deny: BTreeSet<String>,
}

impl ToolFilter {
    /// Just the tools in `names`.
    pub fn only(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { allow: Some(names.into_iter().map(Into::into).collect()), ..Self::default() }
    }

    /// Whether `tool` is in the set.
    pub fn permits(&self, tool: &str) -> bool {
        self.allow.as_ref().is_none_or(|allow| Self::lists(allow, tool))
            && !Self::lists(&self.deny, tool)
    }

    /// The tools that are in both sets.
    pub fn and(&self, other: &Self) -> Self {
        let allow = match (&self.allow, &other.allow) {
            (Some(ours), Some(theirs)) => {
                let in_both = |name: &&String| Self::lists(ours, name) && Self::lists(theirs, name);
                Some(ours.union(theirs).filter(in_both).cloned().collect())
            }
            (ours, theirs) => ours.clone().or_else(|| theirs.clone()),
        };
        Self { allow, deny: &self.deny | &other.deny }
    }

    /// Whether one of `patterns` names `tool`.
    pub(crate) fn lists<'a>(patterns: impl IntoIterator<Item = &'a String>, tool: &str) -> bool {
        patterns.into_iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => tool.starts_with(start),
            None => pattern == tool,
        })
    }
}

/// What an agent is and may do, fixed when it is created. Siblings usually share one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Profile {
    /// `ENDPOINT/NAME`, or an external product's own name for a model. `None` is the default.
    pub(crate) model: Option<String>,
    pub(crate) persona: Option<String>,
    /// The tools that it may use.
    pub(crate) tools: ToolFilter,
    /// The tools that it may give its children.
    pub(crate) grant: ToolFilter,
    pub(crate) schema: Option<Value>,
    /// The most that an answer to `schema` may take as JSON.
    pub(crate) max_output_bytes: Option<usize>,
    pub(crate) sandbox: SandboxMode,
    /// The working directory, relative to the workspace.
    pub(crate) cwd: PathBuf,
    /// A depth cap for its subtree, beside the tree's own.
    pub(crate) max_depth: Option<u32>,
    /// A command that must exit 0 before an answer counts.
    pub(crate) check: Option<String>,
    /// How long a turn may work.
    pub(crate) timeout_s: Option<u64>,
}

impl Profile {
    /// The profile of this agent's background commands and workflows: its authority, and no more.
    pub(crate) fn for_job(&self) -> SharedProfile {
        let Self { model, tools, grant, sandbox, cwd, max_depth, .. } = self.clone();
        Self { model, tools, grant, sandbox, cwd, max_depth, ..Self::default() }.into()
    }
}

/// A [`Profile`] and its hash, under which it is stored once.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SharedProfile(Arc<(Digest, Profile)>);

impl SharedProfile {
    pub(crate) fn digest(&self) -> &Digest {
        &self.0.0
    }
}

impl From<Profile> for SharedProfile {
    fn from(profile: Profile) -> Self {
        let json = serde_json::to_vec(&profile).unwrap_or_default();
        Self(Arc::new((Digest::of(json), profile)))
    }
}

impl Deref for SharedProfile {
    type Target = Profile;

    fn deref(&self) -> &Profile {
        &self.0.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_filters_together_permit_only_what_both_do() {
        let parent = ToolFilter::only(["read", "mcp__git__*", "terminal_open"]);
        let child = ToolFilter::only(["read", "write", "mcp__git__log", "terminal_*"]);
        assert_eq!(
            parent.and(&child),
            ToolFilter::only(["read", "mcp__git__log", "terminal_open"])
        );
    }
}
