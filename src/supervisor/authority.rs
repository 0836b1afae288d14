//! What a tree's settings allow its agents, and whether they name tools that exist.

use crate::agent::Services;
use crate::settings::Settings;
use crate::types::text::suggestion;
use crate::types::{AgentId, Error, Profile, Result, SharedProfile, ToolFilter};

/// A stored profile, within what the tree's settings allow now. A root stores no authority of
/// its own, so new settings can widen it; a child's is fixed, and they can only narrow it.
pub(crate) fn bounded(
    stored: &SharedProfile,
    agent: AgentId,
    settings: &Settings,
) -> SharedProfile {
    let (tools, mode) = (&settings.tools, settings.sandbox.mode.unwrap_or_default());
    let is_denied = |filter: &ToolFilter| tools.deny.iter().all(|name| filter.deny.contains(name));
    if !agent.is_root()
        && stored.sandbox <= mode
        && is_denied(&stored.tools)
        && is_denied(&stored.grant)
    {
        return stored.clone();
    }
    let allowed = |more: &[String]| ToolFilter {
        allow: tools
            .allow
            .as_ref()
            .filter(|_| agent.is_root())
            .map(|own| own.iter().chain(more).cloned().collect()),
        deny: tools.deny.iter().cloned().collect(),
    };
    SharedProfile::from(Profile {
        sandbox: stored.sandbox.min(mode),
        tools: stored.tools.and(&allowed(&[])),
        grant: stored.grant.and(&allowed(&tools.grant)),
        ..(**stored).clone()
    })
}

/// A misspelt name in `tools.approve` or `tools.deny` would quietly guard nothing.
pub(super) fn check_names(services: &Services) -> Result<()> {
    let settings = &services.context.settings;
    for (tool, provider) in settings
        .delegation
        .iter()
        .filter_map(|(tool, config)| Some((tool, config.provider.as_ref()?)))
    {
        let found = services.providers.get(provider, settings);
        found.map_err(|error| Error::new(error.kind, format!("delegation.{tool}: {error}")))?;
    }
    let tools = &settings.tools;
    let lists =
        [tools.allow.as_deref().unwrap_or_default(), &tools.deny, &tools.grant, &tools.approve];
    known_tools(services, lists.into_iter().flatten())
        .map_err(|error| Error::invalid(format!("in the `tools` settings, {error}")))
}

/// Refuses a name that is no tool of this tree. An MCP server may be down, so its tools pass.
pub(super) fn known_tools<'a>(
    services: &Services,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let known =
        || services.tools.iter().map(|tool| tool.name()).chain(["report", "structured_output"]);
    let is_unknown = |name: &&String| {
        !name.starts_with("mcp__") && !known().any(|tool| ToolFilter::lists([*name], tool))
    };
    names.into_iter().find(is_unknown).map_or(Ok(()), |name| {
        Err(Error::invalid(format!("there is no tool named `{name}`{}", suggestion(name, known()))))
    })
}
