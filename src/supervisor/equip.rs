//! Giving a tree what its agents share: its context, definitions and tools.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Forest;
use crate::agent::Services;
use crate::ports::{Meter, TreeContext};
use crate::process::{blocking, repository};
use crate::settings::Settings;
use crate::tool::definition;
use crate::types::{Result, Setup, TreeId, Usage};

impl Forest {
    /// What the agents of `tree` share, whether or not it is open.
    pub(crate) async fn services(&self, tree: TreeId) -> Result<Arc<Services>> {
        if let Some(services) = self.open_services(tree) {
            return Ok(services);
        }
        let (info, setup) = futures::try_join!(self.store.tree(tree), self.store.setup(tree))?;
        let settings = Arc::new(self.parts.settings.restore(setup.settings.clone())?);
        self.equip(tree, settings, info.workspace, &setup, info.usage).await
    }

    /// What the agents of a new tree would share. Nothing is stored.
    pub(crate) async fn rehearse(
        &self,
        settings: Settings,
        workspace: PathBuf,
    ) -> Result<Arc<Services>> {
        self.equip(
            TreeId::random(),
            settings.into(),
            workspace,
            &Setup::default(),
            Usage::default(),
        )
        .await
    }

    pub(super) async fn equip(
        &self,
        id: TreeId,
        settings: Arc<Settings>,
        workspace: PathBuf,
        setup: &Setup,
        spent: Usage,
    ) -> Result<Arc<Services>> {
        let parts = &self.parts;
        let (folder, user_folder) = (workspace.clone(), parts.user_folder.clone());
        let home = settings.environment.get("HOME").map(PathBuf::from);
        let (in_checkout, (definitions, broken_definitions)) = blocking(move || {
            let top = repository::top(&folder).unwrap_or(&folder);
            let load = |own: PathBuf| definition::load(&folder, &own, home.as_deref());
            (
                folder.iter().skip(top.iter().count()).collect(),
                user_folder.map(load).unwrap_or_default(),
            )
        })
        .await;
        broken_definitions.iter().for_each(|warning| tracing::warn!("{warning}"));
        let private: BTreeSet<_> =
            parts.private.iter().cloned().chain(setup.private.iter().map(Into::into)).collect();
        let context = TreeContext {
            settings,
            workspace,
            in_checkout,
            home: parts.homes.join(id.to_string()),
            private: private.into_iter().collect(),
            instructions: setup.instructions.clone(),
            definitions,
            broken_definitions,
            meter: Meter::new(spent),
            drain: CancellationToken::new(),
            events: self.events.clone(),
        };
        let (providers, mut tools) = (parts.providers.list(&context.settings), Vec::new());
        for toolset in &parts.toolsets {
            tools.extend(toolset.tools(&context, &providers).await?);
        }
        // A host's own tool replaces a built-in one of the same name.
        tools.retain(|tool| parts.tools.iter().all(|own| own.name() != tool.name()));
        tools.extend(parts.tools.iter().cloned());
        let (routes, providers) = (parts.routes.clone(), parts.providers.clone());
        Ok(Arc::new(Services::new(context, routes, providers, tools, parts.hooks.clone())))
    }
}
