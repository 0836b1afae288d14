//! Ways to run children: on Rookery's own loop, in another product, or in your code.
//!
//! Implement [`Provider`] and [`Session`], and add the provider with
//! [`Builder::provider`](crate::Builder::provider) or
//! [`Runtime::register_provider`](crate::Runtime::register_provider).

mod actor;
mod external;
mod in_process;

use std::sync::{Arc, Weak};

use actix::{Actor, ArbiterHandle};
use parking_lot::{Mutex, RwLock};

use self::actor::ProviderActor;
pub(crate) use self::actor::Registered;
use self::external::External;
pub(crate) use self::in_process::{FORK, InProcess, SPAWN};
pub use crate::ports::{
    Capabilities, Plan, Provider, ProviderInfo, Session, SessionContext, StartError, StartRequest,
};
use crate::settings::Settings;
use crate::types::text::suggestion;
use crate::types::{Error, ErrorKind, Result};

/// The providers of one runtime, in the order they were registered.
pub(crate) struct Providers {
    registered: Arc<RwLock<Vec<Registered>>>,
    /// The external providers that have been used, if the runtime has any. A tree's settings say
    /// which exist for it, and trees that agree on one share its actor and so its slots.
    external: Option<Mutex<Vec<(External, Registered)>>>,
    arbiter: ArbiterHandle,
}

/// Keeps a provider registered. Dropping it blocks new starts and leaves running children alone.
#[must_use = "the provider is removed when this is dropped"]
pub struct ProviderGuard {
    name: String,
    registered: Weak<RwLock<Vec<Registered>>>,
}

impl ProviderGuard {
    /// Keeps the provider for as long as the runtime lives.
    pub fn forever(mut self) {
        self.registered = Weak::new();
    }
}

impl Drop for ProviderGuard {
    fn drop(&mut self) {
        if let Some(registered) = self.registered.upgrade() {
            registered.write().retain(|provider| provider.info.name != self.name);
        }
    }
}

impl Providers {
    pub(crate) fn new(arbiter: ArbiterHandle, with_external: bool) -> Self {
        Self { registered: Arc::default(), external: with_external.then(Mutex::default), arbiter }
    }

    pub(crate) fn register(&self, provider: Arc<dyn Provider>) -> Result<ProviderGuard> {
        let info = provider.info();
        let name = info.name.clone();
        let mut registered = self.registered.write();
        if registered.iter().any(|known| known.info.name == canonical(&name))
            || (self.external.is_some() && External::is_built_in(&name))
        {
            let message = format!("a provider named `{name}` is registered already");
            return Err(Error::new(ErrorKind::DuplicateProvider, message));
        }
        registered.push(self.start(provider, info));
        Ok(ProviderGuard { name, registered: Arc::downgrade(&self.registered) })
    }

    fn start(&self, provider: Arc<dyn Provider>, info: ProviderInfo) -> Registered {
        let actor = ProviderActor::new(provider, info.max_sessions);
        let address = ProviderActor::start_in_arbiter(&self.arbiter, |_| actor);
        Registered { info: Arc::new(info), address }
    }

    /// The provider that `name` means to a tree with `settings`.
    pub(crate) fn get(&self, name: &str, settings: &Settings) -> Result<Registered> {
        let found =
            self.registered.read().iter().find(|it| it.info.name == canonical(name)).cloned();
        found.or_else(|| self.get_external(name, settings)).ok_or_else(|| {
            let all = self.list(settings);
            let names: Vec<_> = all.iter().map(|provider| &*provider.name).collect();
            let (known, hint) = (names.join(", "), suggestion(name, names));
            let message = format!("there is no provider `{name}` (there are {known}){hint}");
            Error::new(ErrorKind::NoProvider, message)
        })
    }

    fn get_external(&self, name: &str, settings: &Settings) -> Option<Registered> {
        let mut used = self.external.as_ref()?.lock();
        let wanted = External::all(settings).find(|provider| provider.name == name)?;
        if let Some((_, registered)) = used.iter().find(|(known, _)| *known == wanted) {
            return Some(registered.clone());
        }
        let registered = self.start(Arc::new(wanted.clone()), wanted.info());
        used.push((wanted, registered.clone()));
        Some(registered)
    }

    /// The providers of a tree with `settings`.
    pub(crate) fn list(&self, settings: &Settings) -> Vec<ProviderInfo> {
        let mut all: Vec<_> = self.registered.read().iter().map(|it| (*it.info).clone()).collect();
        for external in self.external.iter().flat_map(|_| External::all(settings)) {
            if all.iter().all(|known| known.name != external.name) {
                all.push(external.info());
            }
        }
        all
    }
}

/// The name that `name` is registered under.
pub(crate) fn canonical(name: &str) -> &str {
    match name {
        "spawn-in-process" => SPAWN,
        "fork-in-process" => FORK,
        name => name,
    }
}

/// The external providers whose product is installed and logged in. Blocks.
pub(crate) fn logins(settings: &Settings) -> Vec<String> {
    External::all(settings).filter(|it| it.has_login(settings)).map(|it| it.name).collect()
}
