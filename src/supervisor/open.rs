//! Opening a tree: taking it from the store, or making it.

use std::sync::Arc;

use super::authority::{check_names, known_tools};
use super::{Forest, Ownership};
use crate::agent::Services;
use crate::model;
use crate::ports::NewChild;
use crate::settings::Settings;
use crate::store::{Claim, NewTree};
use crate::tree::Tree;
use crate::types::{Result, Setup, Timestamp, TreeId, Usage};

/// How a supervisor comes by its tree.
pub(crate) enum Opening {
    New {
        tree: NewTree,
        root: Box<NewChild>,
        settings: Arc<Settings>,
        setup: Box<Setup>,
    },
    /// From the store, perhaps with new settings.
    Stored(Option<Arc<Settings>>),
}

pub(super) struct Opened {
    pub(super) tree: Tree,
    pub(super) services: Arc<Services>,
    pub(super) ownership: Ownership,
    /// What the first commit must store.
    pub(super) setup: Option<Setup>,
}

pub(super) async fn open(forest: Arc<Forest>, id: TreeId, opening: Opening) -> Result<Opened> {
    match opening {
        Opening::New { tree: new, root, settings, setup } => {
            let setup = forest.revised(*setup, &settings);
            let workspace = new.workspace.clone();
            let services =
                forest.equip(id, settings.clone(), workspace, &setup, Usage::default()).await?;
            services.check_schema(&root.profile)?;
            known_tools(&services, root.profile.tools.allow.iter().flatten())?;
            check_names(&services)?;
            let tree = Tree::create(id, settings, *root, Timestamp::now())?;
            Ok(Opened {
                tree,
                services,
                ownership: Ownership::Unborn(Some(new)),
                setup: Some(setup),
            })
        }
        Opening::Stored(changed) => {
            let claim = forest.store.claim(id).await?;
            let lease = claim.lease;
            let opened = reopen(&forest, id, claim, changed).await;
            if opened.is_err() {
                forest.store.abandon(lease).await.ok();
            }
            opened
        }
    }
}

async fn reopen(
    forest: &Forest,
    id: TreeId,
    claim: Claim,
    changed: Option<Arc<Settings>>,
) -> Result<Opened> {
    let Claim { lease, workspace, setup, tally, nodes } = claim;
    let (settings, is_changed) = match changed {
        Some(settings) => (settings, true),
        None => (Arc::new(forest.parts.settings.restore(setup.settings.clone())?), false),
    };
    let services = forest.equip(id, settings.clone(), workspace, &setup, tally.usage).await?;
    let setup = is_changed.then(|| forest.revised(setup, &settings));
    if setup.is_some() {
        check_names(&services)?;
    }
    let tree = Tree::load(id, settings, tally, nodes, Timestamp::now());
    Ok(Opened { tree, services, ownership: Ownership::Leased(lease), setup })
}

impl Forest {
    /// `setup`, for a tree that this process gives `settings`.
    fn revised(&self, mut setup: Setup, settings: &Settings) -> Setup {
        setup
            .private
            .extend(self.parts.private.iter().filter_map(|path| path.to_str().map(Into::into)));
        Setup { settings: model::with_addresses(settings).to_stored(), ..setup }
    }
}
