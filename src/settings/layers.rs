//! Laying TOML and `KEY=VALUE` changes over settings.

use serde_json::{Value, json};

use super::Settings;
use crate::types::text::suggestion;
use crate::types::{Error, Result};

impl Settings {
    /// Lays a config file's text over these settings.
    pub fn merge_toml(&mut self, text: &str) -> Result<()> {
        self.merge(toml::from_str(text).map_err(Error::invalid)?)
    }

    /// Applies one `KEY=VALUE`. The value is read as TOML, else as text, else as a list of
    /// comma-separated words. An empty value restores the default.
    pub fn set(&mut self, assignment: &str) -> Result<()> {
        let (key, text) = assignment.split_once('=').ok_or_else(|| {
            Error::invalid(format!("`{assignment}` is no setting: write KEY=VALUE"))
        })?;
        let text = text.trim();
        let shape: Value = toml::from_str(&format!("{key} = 0"))
            .map_err(|_| Error::invalid(format!("`{key}` is not the name of a setting")))?;
        let readings = match toml::from_str::<Value>(&format!("value = {text}")) {
            _ if text.is_empty() => vec![Value::Null],
            Ok(mut table) => vec![table["value"].take(), json!(text)],
            Err(_) => vec![json!(text), text.split(',').map(str::trim).collect()],
        };
        let mut first_error = None;
        for value in readings {
            match self.merge(pinning(with_leaf(shape.clone(), value))) {
                Ok(()) => return Ok(()),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    /// The settings that a tree stored, with this process's secrets.
    pub(crate) fn restore(&self, stored: Value) -> Result<Self> {
        let mut restored = parse(stored)?;
        restored.adopt_secrets(self);
        Ok(restored)
    }

    pub(crate) fn to_stored(&self) -> Value {
        json!(self)
    }

    fn merge(&mut self, layer: Value) -> Result<()> {
        let mut all = self.to_stored();
        overlay(&mut all, layer);
        *self = self.restore(all)?;
        Ok(())
    }

    fn adopt_secrets(&mut self, from: &Self) {
        let fill = |ours: &mut super::Secrets, theirs: &super::Secrets| {
            ours.0 = theirs.0.clone().into_iter().chain(std::mem::take(&mut ours.0)).collect();
        };
        self.environment = from.environment.clone();
        for (name, provider) in &mut self.providers {
            from.providers.get(name).inspect(|known| fill(&mut provider.env, &known.env));
            provider.needs_env.extend(provider.env.0.keys().cloned());
        }
        for (name, server) in &mut self.mcp {
            if let Some(known) = from.mcp.get(name) {
                fill(&mut server.env, &known.env);
                fill(&mut server.headers, &known.headers);
            }
        }
    }
}

fn with_leaf(mut shape: Value, value: Value) -> Value {
    match shape.as_object_mut().and_then(|table| table.values_mut().next()) {
        Some(inner) => *inner = with_leaf(inner.take(), value),
        None => shape = value,
    }
    shape
}

/// `layer`, in which each address that is set wins over the environment's.
fn pinning(mut layer: Value) -> Value {
    let endpoints = layer.get_mut("endpoints").and_then(Value::as_object_mut);
    for endpoint in endpoints.into_iter().flat_map(|all| all.values_mut()) {
        if let Some(url) = endpoint.get("base_url") {
            endpoint["pinned"] = json!(!url.is_null());
        }
    }
    layer
}

/// A JSON merge patch: tables merge, `null` removes, anything else replaces.
fn overlay(base: &mut Value, layer: Value) {
    let Value::Object(layer) = layer else { return *base = layer };
    if !base.is_object() {
        *base = json!({});
    }
    for (key, value) in layer {
        match (value, base.as_object_mut()) {
            (Value::Null, Some(table)) if table.contains_key(&key) => drop(table.remove(&key)),
            (value, _) => overlay(&mut base[key], value),
        }
    }
}

fn parse(all: Value) -> Result<Settings> {
    let settings: Settings = serde_path_to_error::deserialize(all).map_err(|error| {
        let (key, cause) = (error.path(), error.inner().to_string());
        // Serde quotes the unknown name first, then the names that it expected.
        let mut names = cause.split('`').skip(1).step_by(2);
        Error::invalid(match names.next() {
            Some(unknown) if cause.starts_with("unknown field") => {
                let key = key.to_string();
                let section = key.strip_suffix(unknown).unwrap_or_default();
                let known: Vec<_> = names.collect();
                let hint = match (home_of(unknown), suggestion(unknown, known.iter().copied())) {
                    (Some(section), _) => format!("; did you mean `{section}.{unknown}`?"),
                    (None, none) if none.is_empty() => {
                        format!("; known here: {}", known.join(", "))
                    }
                    (None, nearest) => nearest.replacen('`', &format!("`{section}"), 1),
                };
                format!("unknown setting `{key}`{hint}")
            }
            _ => format!("setting `{key}`: {cause}"),
        })
    })?;
    settings.validate()?;
    Ok(settings)
}

/// The first section that has a key of this `name`.
fn home_of(name: &str) -> Option<String> {
    let Value::Object(sections) = Settings::default().to_stored() else { return None };
    sections.into_iter().find_map(|(section, keys)| keys.get(name).map(|_| section))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(assignment: &str) -> String {
        Settings::default().set(assignment).unwrap_err().message
    }

    #[test]
    fn later_layers_win_and_values_need_no_quotes() {
        let mut settings = Settings::default();
        settings.merge_toml("\u{feff}[limits]\r\nmax_depth = 5\r\nmax_tokens = 9").unwrap();
        for change in ["limits.max_depth=1", "limits.max_tokens=", "tools.approve=bash, write"] {
            settings.set(change).unwrap();
        }
        settings.set("model.default=openai/gpt-4.1").unwrap();
        assert_eq!((settings.limits.max_depth, settings.limits.max_tokens), (1, None));
        assert_eq!(settings.tools.approve, ["bash", "write"]);
        assert_eq!(settings.model.default.as_deref(), Some("openai/gpt-4.1"));
    }

    #[test]
    fn a_wrong_setting_is_named_with_its_fix() {
        assert_eq!(
            refusal("limits.max_dept=2"),
            "unknown setting `limits.max_dept`; did you mean `limits.max_depth`?"
        );
        assert_eq!(
            refusal("limits.max_running=0"),
            "limits.max_running is 0; it must be at least 1"
        );
        assert_eq!(
            refusal("jobs.max_steps=3"),
            "unknown setting `jobs.max_steps`; did you mean `limits.max_steps`?"
        );
        assert!(refusal("reports.delivery=loud").contains("`wakeup` or `quiet`"));
    }

    #[test]
    fn secrets_survive_layering_and_are_never_stored() {
        let mut settings = Settings::default();
        settings.set("providers.codex.env.KEY=hunter2").unwrap();
        settings.set("providers.codex.env.PIN=1234").unwrap();
        let stored = settings.to_stored();
        assert!(!format!("{stored} {settings:?}").contains("hunter2"));
        let restored = settings.restore(stored).unwrap();
        let env = &restored.providers["codex"].env;
        assert_eq!((env.get("KEY"), env.get("PIN")), (Some("hunter2"), Some("1234")));
    }
}
