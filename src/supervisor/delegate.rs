//! From a request to a child that is ready to be published. Authority only narrows here.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::authority::{bounded, known_tools};
use crate::agent::{Services, start_request};
use crate::ports::{
    ChildRequest, NewChild, Plan, ProviderInfo, Session, StartError, StartRequest, Workspace,
    unsupported,
};
use crate::process::worktree;
use crate::provider::{Registered, SPAWN};
use crate::types::text::{headline, suggestion};
use crate::types::{
    AgentKind, Descriptor, Error, Link, Profile, Result, SandboxMode, SharedProfile, ToolFilter,
    TreeId,
};

const LABEL_CHARS: usize = 80;

/// The agent that a child is started under.
#[derive(Clone, Copy)]
pub(crate) struct Parent<'a> {
    pub(crate) descriptor: &'a Descriptor,
    pub(crate) profile: &'a Profile,
}

/// A child, and the session that has been opened for it.
type Prepared = (NewChild, Option<Box<dyn Session>>);

/// Checks `request` and has its provider prepare it. Nothing is stored, so dropping the future or
/// its value undoes it all.
pub(crate) async fn prepare(
    services: &Services,
    parent: Parent<'_>,
    mut request: ChildRequest,
    continuable: bool,
) -> Result<Prepared, StartError> {
    let (provider, profile, start) = offer(services, parent, &mut request, continuable).await?;
    let plan = provider.prepare(start.clone()).await?;
    // A continuable child opens a session for each turn, and an isolated one has no folder yet.
    let opens_now = plan == Plan::External && !continuable && !request.isolated;
    let session = if opens_now { Some(provider.open(start.clone()).await?) } else { None };
    let base =
        if request.isolated { Box::pin(worktree::head(&start.workspace)).await } else { None };
    let kind = if plan == Plan::External { AgentKind::External } else { AgentKind::Agent };
    let child = NewChild {
        provider: provider.info.name.clone(),
        phase: request.phase,
        continuable,
        forked: plan == Plan::Forked,
        isolated: request.isolated,
        base,
        check_env: request.check_env,
        counted: true,
        ..NewChild::new(kind, &start.label, request.prompt, profile, Link::Notice)
    };
    Ok((child, session))
}

/// Says whether a new root with `tools` could start `request`, and starts nothing.
pub(crate) async fn try_child(
    services: &Services,
    tools: ToolFilter,
    mut request: ChildRequest,
) -> Result<()> {
    let root = Profile { grant: tools, sandbox: SandboxMode::FullAccess, ..Profile::default() };
    let profile = bounded(&root.into(), TreeId::random().root(), &services.context.settings);
    let parent = Parent { descriptor: &Descriptor::default(), profile: &profile };
    let (provider, _, start) = offer(services, parent, &mut request, false).await?;
    Ok(provider.prepare(start).await.map(drop)?)
}

/// The provider that `request` names, the child's profile, and what the provider is to be asked.
async fn offer(
    services: &Services,
    parent: Parent<'_>,
    request: &mut ChildRequest,
    continuable: bool,
) -> Result<(Registered, SharedProfile, Arc<StartRequest>)> {
    let name = request.provider.as_deref().unwrap_or(SPAWN);
    let provider = services.providers.get(name, &services.context.settings)?;
    admit(services, &provider.info, parent, request, continuable)?;
    let profile = profile(services, &provider.info, parent, request).await?;
    services.check_schema(&profile)?;
    let label = headline(request.label.as_deref().unwrap_or(&request.prompt), LABEL_CHARS);
    let worktree = parent.descriptor.worktree_owner();
    let start = start_request(&services.context, &label, worktree, &profile, continuable, None);
    Ok((provider, profile, start))
}

/// Completes `request`, and refuses it if `provider` cannot honour all of it.
fn admit(
    services: &Services,
    provider: &ProviderInfo,
    parent: Parent<'_>,
    request: &mut ChildRequest,
    continuable: bool,
) -> Result<()> {
    if request.prompt.trim().is_empty() {
        return Err(Error::invalid("the prompt is empty"));
    }
    if provider.in_process {
        let filters = request.tools.iter().chain(&request.grant);
        let names = filters.flat_map(|filter| filter.allow.iter().flatten().chain(&filter.deny));
        known_tools(services, names)?;
    }
    apply_definition(services, provider, request)?;
    // A provider that cannot filter tools cannot honour a parent's narrow grant either.
    if parent.profile.grant != ToolFilter::default() {
        request.tools.get_or_insert_default();
    }
    provider.supports(request, continuable)?;
    if !provider.in_process
        && !provider.capabilities.tool_filter
        && let Some(tool) = services.context.settings.tools.unattended().deny.first()
    {
        let what =
            format!("tools.approve: it can neither wait for approval of `{tool}` nor hide it");
        return Err(unsupported(&provider.name, &what));
    }
    Ok(())
}

/// Takes out of `request` what the child is and may do, within its parent's own authority.
async fn profile(
    services: &Services,
    provider: &ProviderInfo,
    Parent { descriptor, profile: above }: Parent<'_>,
    request: &mut ChildRequest,
) -> Result<SharedProfile> {
    let cwd = match &request.cwd {
        Some(cwd) => {
            inside(&services.context.workspace(descriptor.worktree_owner(), above), cwd).await?
        }
        None => above.cwd.clone(),
    };
    let narrowed = |filter: &ToolFilter| filter.and(&above.grant);
    let tools = request.tools.as_ref().map_or_else(|| above.grant.clone(), narrowed);
    Ok(SharedProfile::from(Profile {
        model: model(services, provider, above, request.model.take())?,
        persona: request.persona.take(),
        grant: request.grant.as_ref().map_or_else(|| tools.clone(), narrowed),
        tools,
        schema: request.output_schema.take(),
        max_output_bytes: request.max_output_bytes,
        sandbox: request.sandbox.map_or(above.sandbox, |mode| mode.min(above.sandbox)),
        cwd,
        max_depth: request.max_depth.into_iter().chain(above.max_depth).min(),
        check: request.check.take(),

        timeout_s: request.timeout_s,
    }))
}

/// Fills in `request` from the definition that it names.
fn apply_definition(
    services: &Services,
    provider: &ProviderInfo,
    request: &mut ChildRequest,
) -> Result<()> {
    let Some(name) = &request.definition else { return Ok(()) };
    let (definitions, settings) = (&services.context.definitions, &services.context.settings);
    let definition =
        definitions.iter().find(|definition| definition.name == *name).ok_or_else(|| {
            let hint = suggestion(name, definitions.iter().map(|definition| &*definition.name));
            Error::invalid(format!("there is no agent definition named `{name}`{hint}"))
        })?;
    request.persona.get_or_insert_with(|| definition.persona.clone());
    // A definition comes from the workspace, so its grant stays within the caller's allow list.
    let within = |grant: &ToolFilter| {
        request.tools.iter().fold(grant.clone(), |grant, list| grant.and(list))
    };
    request.grant = request.grant.take().or_else(|| definition.grant.as_ref().map(within));
    request.tools = [request.tools.take(), definition.tools.clone()]
        .into_iter()
        .flatten()
        .reduce(|a, b| a.and(&b));
    request.isolated |= definition.isolated;
    let is_known = |model: &String| model.contains('/') || settings.has_alias(model);
    let usable = definition.model.clone().filter(|model| provider.in_process && is_known(model));
    if let (None, Some(model)) = (&request.model, usable) {
        services.routes.check_chosen(settings, &model)?;
        request.model = Some(model);
    }
    Ok(())
}

/// The child's model. A bare name that is no alias means that model on the parent's endpoint.
fn model(
    services: &Services,
    provider: &ProviderInfo,
    parent: &Profile,
    asked: Option<String>,
) -> Result<Option<String>> {
    let asked = asked.or_else(|| provider.default_model.clone());
    let (Some(name), true) = (&asked, provider.in_process) else {
        return Ok(if provider.in_process { parent.model.clone() } else { asked });
    };
    let settings = &services.context.settings;
    let is_alias = settings.has_alias(name);
    let inherited = parent.model.as_ref().or(settings.model.default.as_ref());
    let name = match inherited.and_then(|model| model.split_once('/')) {
        Some((endpoint, _)) if !is_alias && !name.contains('/') => format!("{endpoint}/{name}"),
        _ => name.clone(),
    };
    Ok(Some(services.routes.route(settings, Some(&name))?.name().to_owned()))
}

/// `cwd`, as a path from the workspace's root.
async fn inside(workspace: &Workspace, cwd: &Path) -> Result<PathBuf> {
    let folder = tokio::fs::canonicalize(workspace.cwd.join(cwd).join(".")).await;
    let folder =
        folder.map_err(|error| Error::invalid(format!("cwd {}: {error}", cwd.display())))?;
    let relative =
        folder.strip_prefix(&workspace.root).ok().and_then(Path::to_str).map(PathBuf::from);
    relative
        .ok_or_else(|| Error::invalid(format!("cwd {} is outside the workspace", cwd.display())))
}
