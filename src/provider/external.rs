//! Children that another agent product runs, each in a local process of its own.
//!
//! What the products share stands once: [`start`] launches one, [`link`] carries its lines, and
//! [`session`] runs its turns and reports its failures. Each product adds a [`Dialect`].

#[cfg(feature = "acp")]
mod acp;
mod claude;
mod codex;
mod dsh;
mod fault;
mod link;
mod session;
mod start;
mod turn;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::Value;

use self::fault::Fault;
use self::link::Link;
use self::session::Conversation;
use self::start::{Invocation, Site};
use self::turn::Turn;
use crate::ports::{
    Capabilities, Plan, Provider, ProviderInfo, Session, StartError, StartRequest, unsupported,
};
use crate::process::{blocking, is_installed};
use crate::settings::{ProviderKind, ProviderSettings, Settings};
use crate::types::{Error, Outcome, ToolFilter};

/// One product, as a tree's settings describe it.
#[derive(Clone, PartialEq)]
pub(super) struct External {
    pub(super) name: String,
    kind: ProviderKind,
    config: ProviderSettings,
}

/// How to run one kind of product.
#[async_trait]
trait Product: Sync {
    /// Its program's usual name, if it has one.
    fn program(&self) -> Option<&'static str>;

    fn capabilities(&self, provider: &External) -> Capabilities;

    /// The file that holds its login.
    fn login(&self, _provider: &External, _settings: &Settings) -> Option<PathBuf> {
        None
    }

    /// Names a thing in `request` that it cannot honour, though it has the capability.
    fn lacks(&self, _request: &StartRequest) -> Option<String> {
        None
    }

    /// What its program is started with. Blocks.
    fn invocation(&self, site: &Site) -> std::io::Result<Invocation>;

    /// Brings a program that has just started to where it takes a prompt.
    async fn greet(&self, link: &mut Link, site: &Site) -> Result<Box<dyn Dialect>, Fault>;
}

/// One product's side of a conversation. What it sends is queued, so only the session waits.
#[async_trait]
trait Dialect: Send {
    /// Begins a turn.
    fn prompt(&mut self, link: &mut Link, text: &str);

    /// Takes the next message of a turn.
    async fn hear(&mut self, message: Value, turn: &mut Turn<'_>) -> Result<Heard, Fault>;

    /// Asks for the turn to end, and says whether it is worth waiting for that.
    fn interrupt(&mut self, link: &mut Link) -> bool;

    /// Whether the product itself tells its model the output schema.
    fn has_schema(&self) -> bool {
        false
    }

    /// The last request of a session, if there is one to make.
    fn farewell(&self) -> Option<(&'static str, Value)> {
        None
    }
}

/// What a message meant for its turn.
enum Heard {
    /// Nothing: it does not hold off the deadline.
    Noise,
    Progress,
    /// The turn is over. An outcome with no text gets the agent's last message.
    End(Outcome),
}

impl External {
    pub(super) fn is_built_in(name: &str) -> bool {
        ProviderKind::ALL.iter().any(|(known, _)| *known == name)
    }

    /// The built-in providers and those that `settings` add.
    pub(super) fn all(settings: &Settings) -> impl Iterator<Item = Self> {
        let added = settings.providers.keys().filter(|name| !Self::is_built_in(name));
        let added = added.map(|name| (name.as_str(), ProviderKind::Acp));
        ProviderKind::ALL.into_iter().chain(added).filter_map(|(name, usual)| {
            let config = settings.providers.get(name).cloned().unwrap_or_default();
            let kind = config.kind.unwrap_or(usual);
            let is_compiled = cfg!(feature = "acp") || kind != ProviderKind::Acp;
            is_compiled.then(|| Self { name: name.to_owned(), kind, config })
        })
    }

    fn product(&self) -> &'static dyn Product {
        match self.kind {
            #[cfg(feature = "acp")]
            ProviderKind::Acp => &acp::Acp,
            #[cfg(not(feature = "acp"))]
            ProviderKind::Acp => unreachable!("`all` leaves it out"),
            ProviderKind::Codex => &codex::Codex,
            ProviderKind::ClaudeCode => &claude::ClaudeCode,
            ProviderKind::DshSdk => &dsh::Dsh,
        }
    }

    fn command(&self) -> Option<&str> {
        self.config.command.as_deref().or(self.product().program())
    }

    /// Its program's file name, by which a known product is told from a wrapper such as `ssh`.
    fn program_name(&self) -> &str {
        self.command().and_then(|command| command.rsplit('/').next()).unwrap_or_default()
    }

    /// A variable's value as the product will see it.
    fn variable<'a>(&'a self, settings: &'a Settings, name: &str) -> Option<&'a str> {
        self.config.env.get(name).or_else(|| settings.environment.get(name))
    }

    /// The folder that `variable` names, or else `usual` under the product's home folder.
    fn folder(&self, settings: &Settings, variable: &str, usual: &str) -> Option<PathBuf> {
        let usual = || Some(Path::new(self.variable(settings, "HOME")?).join(usual));
        self.variable(settings, variable).map(Into::into).or_else(usual)
    }

    /// Whether its program is sure not to be found. Blocks.
    fn is_missing(&self, settings: &Settings) -> bool {
        let named = self.command().filter(|command| !command.contains('/'));
        named
            .zip(self.variable(settings, "PATH"))
            .is_some_and(|(name, path)| !is_installed(name, path))
    }

    /// Whether the product is here and has a login in a file. Blocks.
    pub(super) fn has_login(&self, settings: &Settings) -> bool {
        self.product().login(self, settings).is_some_and(|file| file.exists())
            && !self.is_missing(settings)
    }

    /// Why its settings cannot serve a tree that has `settings`, if they cannot. Blocks.
    fn misconfiguration(&self, settings: &Settings) -> Option<String> {
        let Self { name, kind, config } = self;
        let has_route = config.model_provider.is_some()
            || config.reasoning_effort.is_some()
            || config.max_tokens.is_some();
        let is_priced = config.prices.is_some() || *kind == ProviderKind::ClaudeCode;
        if self.command().is_none() {
            Some(format!("set providers.{name}.command to the program of an ACP agent"))
        } else if self.is_missing(settings) {
            Some(format!(
                "`{}` is not on PATH. Install it, or set providers.{name}.command",
                self.program_name()
            ))
        } else if has_route && *kind != ProviderKind::DshSdk {
            Some("model_provider, reasoning_effort and max_tokens are for dsh-sdk only".into())
        } else if settings.limits.max_cost_usd.is_some() && !is_priced {
            Some(format!(
                "it reports no cost, so limits.max_cost_usd needs providers.{name}.prices"
            ))
        } else {
            None
        }
    }
}

/// Who a child is and the workspace's instructions, for a product that is kept from reading the
/// workspace's own settings.
fn briefing(request: &StartRequest) -> Option<String> {
    let parts = request.persona.iter().chain([&request.instructions]);
    let parts: Vec<_> = parts.map(String::as_str).filter(|part| !part.is_empty()).collect();
    (!parts.is_empty()).then(|| parts.join("\n\n"))
}

/// A field's text, or nothing.
fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

/// A field's items, or none.
fn items(field: &Value) -> &[Value] {
    field.as_array().map_or(&[], Vec::as_slice)
}

/// A field's count, or zero.
fn count(field: &Value) -> u64 {
    field.as_u64().unwrap_or_default()
}

#[async_trait]
impl Provider for External {
    fn info(&self) -> ProviderInfo {
        ProviderInfo {
            name: self.name.clone(),
            capabilities: self.product().capabilities(self),
            continuable: true,
            default_model: self.config.model.clone(),
            max_sessions: Some(self.config.max_running),
            ..ProviderInfo::default()
        }
    }

    async fn prepare(&self, request: &StartRequest) -> Result<Plan, StartError> {
        let (own, settings) = (self.clone(), request.workspace.settings.clone());
        if let Some(cause) = blocking(move || own.misconfiguration(&settings)).await {
            return Err(StartError::Refused(Error::invalid(format!(
                "provider `{}`: {cause}",
                self.name
            ))));
        }
        let product = self.product();
        let is_unfiltered =
            request.tools != ToolFilter::default() && !product.capabilities(self).tool_filter;
        let filter = is_unfiltered.then(|| "a toolFilter, nor tools.approve".to_owned());
        match filter.or_else(|| product.lacks(request)) {
            Some(what) => Err(StartError::Refused(unsupported(&self.name, &what))),
            None => Ok(Plan::External),
        }
    }

    async fn open(&self, request: &StartRequest) -> Result<Box<dyn Session>, StartError> {
        // A resumed tree may have other settings than it had when the child was prepared.
        self.prepare(request).await?;
        Ok(Box::new(Conversation::open(self, request).await?))
    }
}
