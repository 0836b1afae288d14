//! The endpoints that need no settings.

use crate::settings::{Settings, Wire};

pub(super) struct BuiltIn {
    pub name: &'static str,
    pub wire: Wire,
    pub base_url: &'static str,
    pub url_env: &'static str,
    pub key_env: &'static str,
    /// A model to show in a first command.
    pub example: &'static str,
}

macro_rules! built_in {
    ($name:literal, $wire:ident, $base_url:literal, $prefix:literal, $example:literal) => {
        BuiltIn {
            name: $name,
            wire: Wire::$wire,
            base_url: $base_url,
            url_env: concat!($prefix, "_BASE_URL"),
            key_env: concat!($prefix, "_API_KEY"),
            example: $example,
        }
    };
}

#[rustfmt::skip]
pub(super) const BUILT_IN: [BuiltIn; 7] = [
    built_in!("anthropic", Messages, "https://api.anthropic.com", "ANTHROPIC", "claude-sonnet-5-6"),
    built_in!("openai", Chat, "https://api.openai.com/v1", "OPENAI", "gpt-5.2"),
    built_in!("openai-responses", Responses, "https://api.openai.com/v1", "OPENAI", "gpt-6.2-sol"),
    built_in!("deepseek", Chat, "https://api.deepseek.com", "DEEPSEEK", "deepseek-flash"),
    built_in!("openrouter", Chat, "https://openrouter.ai/api/v1", "OPENROUTER", "openrouter/auto"),
    built_in!("gemini", Chat, "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI", "gemini-flash-latest"),
    built_in!("ollama", Chat, "http://127.0.0.1:11434/v1", "OLLAMA", "qwen3"),
];

/// Ollama needs no key, serves one request at a time, and silently drops the start of a prompt
/// that passes its window.
pub(super) const OLLAMA: &str = "ollama";
pub(super) const OLLAMA_WINDOW: u64 = 4096;

/// The error for a run with no model, with a command that would work here.
pub(super) fn no_model(settings: &Settings) -> String {
    let command = |known: &BuiltIn| {
        format!("rookery run --model {}/{} \"your task\"", known.name, known.example)
    };
    let ready: String = (BUILT_IN.iter())
        .filter(|known| settings.environment.get(known.key_env).is_some())
        .map(|known| format!("\n  {}    # uses {}", command(known), known.key_env))
        .collect();
    let fix = "no model is set. Pass --model ENDPOINT/NAME or set ROOKERY_MODEL";
    if !ready.is_empty() {
        return format!("{fix}. With the keys found here:{ready}");
    }
    let choices = BUILT_IN.iter().map(|known| match known.name {
        OLLAMA => format!("\n  {}", command(known)),
        _ => format!("\n  {}=... {}", known.key_env, command(known)),
    });
    format!("{fix}. No key was found; for example:{}", choices.collect::<String>())
}
