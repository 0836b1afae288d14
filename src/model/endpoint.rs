//! What the settings make of a model's name.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::Model;
use super::built_in::{BUILT_IN, BuiltIn, OLLAMA, OLLAMA_WINDOW, no_model};
use crate::settings::{EndpointSettings, Prices, Settings, Wire};
use crate::types::text::suggestion;
use crate::types::{Error, Result};

/// Whose slots the model `name`, or the default model, takes: its own or its endpoint's.
pub(crate) fn pool<'a>(settings: &'a Settings, name: Option<&'a str>) -> &'a str {
    match full_name(settings, name) {
        name if settings.models.get(name).is_some_and(|model| model.slots.is_some()) => name,
        name => endpoint_of(name),
    }
}

/// How many requests a [`pool`] may have in flight.
pub(crate) fn slots(settings: &Settings, pool: &str) -> usize {
    (settings.models.get(pool).and_then(|model| model.slots))
        .or_else(|| settings.endpoints.get(pool)?.slots)
        .or((pool == OLLAMA).then_some(1))
        .unwrap_or(settings.limits.max_running)
}

/// Whether the user has done more to choose the endpoint of the model `name` than to have a key.
pub(super) fn is_chosen(settings: &Settings, name: &str) -> bool {
    let endpoint = endpoint_of(full_name(settings, Some(name)));
    let mut models = settings.models.keys().map(String::as_str).chain([full_name(settings, None)]);
    models.any(|model| endpoint_of(model) == endpoint)
        || settings.endpoints.contains_key(endpoint)
        || BUILT_IN.iter().any(|it| it.name == endpoint && url_from_env(settings, it).is_some())
}

/// `settings` as a tree stores them, so that resuming it without a `*_BASE_URL` variable sends
/// nothing to another host. An address may hold a secret, so only the default model's is kept,
/// and only a plain one. Any other is written `$VARIABLE`, and must be given again.
pub(crate) fn with_addresses(settings: &Settings) -> Settings {
    let (mut all, default) = (settings.clone(), endpoint_of(full_name(settings, None)));
    for known in &BUILT_IN {
        let Some(url) = url_from_env(settings, known) else { continue };
        let is_kept = known.name == default && !url.contains(['@', '?']);
        let stored = if is_kept { url.into() } else { format!("${}", known.url_env) };
        all.endpoints.entry(known.name.into()).or_default().base_url = Some(stored);
    }
    all
}

fn url_from_env<'a>(settings: &'a Settings, known: &BuiltIn) -> Option<&'a str> {
    let is_pinned =
        settings.endpoints.get(known.name).is_some_and(|own| own.pinned && own.base_url.is_some());
    settings.environment.get(known.url_env).filter(|_| !is_pinned).map(str::trim)
}

fn full_name<'a>(settings: &'a Settings, name: Option<&'a str>) -> &'a str {
    unalias(settings, name.or(settings.model.default.as_deref()).unwrap_or_default())
}

fn endpoint_of(model: &str) -> &str {
    model.split('/').next().unwrap_or_default()
}

/// The context window that the settings give the model `name`, or the default model.
pub(crate) fn window(settings: &Settings, name: Option<&str>) -> u64 {
    let name = full_name(settings, name);
    let endpoint = endpoint_of(name);
    (settings.models.get(name).and_then(|model| model.context_window))
        .or_else(|| settings.endpoints.get(endpoint)?.context_window)
        .or((endpoint == OLLAMA).then_some(OLLAMA_WINDOW))
        .unwrap_or(settings.model.context_window)
}

/// Where requests go. Routes whose endpoints are equal share a gate.
#[derive(PartialEq)]
pub(super) struct Endpoint {
    pub name: String,
    pub pool: String,
    pub slots: usize,
    /// A host's own model has none.
    pub address: Option<Address>,
}

/// How to reach a server. It holds a key, so it has no `Debug`.
#[derive(PartialEq)]
pub(super) struct Address {
    pub wire: Wire,
    pub base_url: String,
    pub key_env: Option<String>,
    pub key: Option<String>,
}

/// All that the settings say about one model.
#[derive(PartialEq)]
pub(super) struct Spec {
    /// `ENDPOINT/NAME`.
    pub name: String,
    pub endpoint: Endpoint,
    pub is_default: bool,
    pub window: u64,
    pub max_output: Option<u64>,
    pub effort: Option<String>,
    pub prices: Option<Prices>,
    pub first_token: Duration,
    pub idle: Duration,
    pub retries: u32,
}

impl Spec {
    pub(super) fn resolve(
        settings: &Settings,
        name: Option<&str>,
        hosted: &HashMap<String, Arc<dyn Model>>,
    ) -> Result<Self> {
        let default = settings.model.default.as_deref().map(|name| unalias(settings, name));
        let name = (name.map(|name| unalias(settings, name)).or(default))
            .ok_or_else(|| Error::invalid(no_model(settings)))?;
        let Some((endpoint, _)) = name.split_once('/').filter(|(_, model)| !model.is_empty())
        else {
            let aliases = settings.models.values().filter_map(|model| model.alias.as_deref());
            return Err(Error::invalid(format!(
                "`{name}` is no model: write ENDPOINT/NAME, such as anthropic/{}{}",
                BUILT_IN[0].example,
                suggestion(name, aliases)
            )));
        };
        let own = settings.endpoints.get(endpoint);
        let address = match hosted.contains_key(endpoint) {
            true => None,
            false => Some(address(settings, endpoint, own, hosted)?),
        };
        let (model, pool) = (settings.models.get(name), pool(settings, Some(name)));
        let prices = model.and_then(|model| model.prices).or(own.and_then(|own| own.prices));
        if prices.is_none() && settings.limits.max_cost_usd.is_some() {
            return Err(Error::invalid(format!(
                "limits.max_cost_usd is set, but {name} has no price. Give one in US dollars per \
                 million tokens: --set 'models.\"{name}\".prices={{input=3,output=15}}'"
            )));
        }
        let seconds = |value| Duration::try_from_secs_f64(value).map_err(Error::invalid);
        Ok(Self {
            name: name.into(),
            endpoint: Endpoint {
                name: endpoint.into(),
                pool: pool.into(),
                slots: slots(settings, pool),
                address,
            },
            is_default: default == Some(name),
            window: window(settings, Some(name)),
            max_output: model.and_then(|model| model.max_output_tokens),
            effort: model.and_then(|model| model.reasoning_effort.clone()),
            prices,
            first_token: seconds(settings.model.first_token_timeout_s)?,
            idle: seconds(settings.model.idle_timeout_s)?,
            retries: settings.model.retries,
        })
    }

    /// The name that the endpoint knows the model by.
    pub(super) fn model(&self) -> &str {
        &self.name[self.endpoint.name.len() + 1..]
    }
}

fn unalias<'a>(settings: &'a Settings, name: &'a str) -> &'a str {
    let name = name.trim();
    let aliased = settings.models.iter().find(|(_, model)| model.alias.as_deref() == Some(name));
    aliased.map_or(name, |(full, _)| full)
}

fn address(
    settings: &Settings,
    name: &str,
    own: Option<&EndpointSettings>,
    hosted: &HashMap<String, Arc<dyn Model>>,
) -> Result<Address> {
    let built_in = BUILT_IN.iter().find(|known| known.name == name);
    let chosen_url = (built_in.and_then(|known| url_from_env(settings, known)))
        .or(own.and_then(|own| own.base_url.as_deref()));
    let Some(base_url) = chosen_url.or(built_in.map(|known| known.base_url)) else {
        let others = settings.endpoints.keys().chain(hosted.keys()).map(String::as_str);
        let names = BUILT_IN.iter().map(|known| known.name).chain(others);
        let names: Vec<_> = names.filter(|other| *other != name).collect();
        return Err(Error::invalid(format!(
            "unknown endpoint `{name}`: use one of {}, or set endpoints.{name}.base_url{}",
            names.join(", "),
            suggestion(name, names.iter().copied())
        )));
    };
    if let Some(variable) = built_in
        .map(|known| known.url_env)
        .filter(|variable| base_url.strip_prefix('$') == Some(variable))
    {
        return Err(Error::invalid(format!("the tree was started with {variable}; set it again")));
    }
    let chosen_env = own.and_then(|own| own.api_key_env.as_deref());
    let key_env = chosen_env.or(built_in.map(|known| known.key_env));
    let key = key_env.and_then(|name| settings.environment.get(name)).map(str::trim);
    // A server of the user's own choosing may well want no key.
    let needs_key = chosen_env.is_some() || (chosen_url.is_none() && name != OLLAMA);
    if let (Some(key_env), None, true) = (key_env, key, needs_key) {
        return Err(Error::invalid(format!("the endpoint `{name}` needs a key: set {key_env}")));
    }
    let wire = own.and_then(|own| own.wire).or(built_in.map(|known| known.wire));
    Ok(Address {
        wire: wire.unwrap_or(Wire::Chat),
        base_url: base_url.into(),
        key_env: key_env.map(Into::into),
        key: key.map(Into::into),
    })
}
