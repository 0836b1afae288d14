//! The environment that programs inherit.

use std::collections::BTreeMap;

use super::keys::{Keys, holds_key, looks_secret};
use crate::settings::Settings;

/// Set when the runtime runs in a git hook, these would point a worktree at the wrong index.
const MISLEADING: &[&str] = &["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];

pub(super) fn scrubbed(settings: &Settings) -> BTreeMap<String, String> {
    let keys = Keys::of(settings);
    let is_withheld = |name: &str, value: &str| {
        holds_key(settings, name)
            || keys.are_in(value.as_bytes())
            || looks_secret(name, value)
            || MISLEADING.contains(&name)
    };
    (settings.environment.0.iter())
        .filter(|(name, value)| {
            settings.sandbox.pass_env.contains(name) || !is_withheld(name, value)
        })
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Whether `program` is in one of the folders of `path`. Blocks.
pub(crate) fn is_installed(program: &str, path: &str) -> bool {
    std::env::split_paths(path).any(|folder| folder.join(program).exists())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::EndpointSettings;

    #[test]
    fn secrets_go_and_their_harmless_lookalikes_stay() {
        let kept = [
            ("GIT_CONFIG_KEY_0", "user.name"),
            ("KEYBOARD_LAYOUT", "dvorak"),
            ("MAX_TOKENS", "4096"),
            ("NPM_TOKEN", "asked for"),
            ("SSH_AUTH_SOCK", "/run/agent"),
            ("TOKENIZERS_PARALLELISM", "no"),
        ];
        let gone = [
            ("AWS_SECRET_ACCESS_KEY", "a"),
            ("COPY", "Bearer sk-0123456789"),
            ("GATEWAY", "sk-0123456789"),
            ("GH_TOKEN", "b"),
            ("OPENAI_API_KEY", "1"),
            ("PGPASSWORD", "c"),
            ("npm_config__authToken", "d"),
        ];
        let owned = |(name, value): &(&str, &str)| (name.to_string(), value.to_string());
        let mut settings = Settings::default();
        settings.environment.0 = kept.iter().chain(&gone).map(owned).collect();
        settings.sandbox.pass_env = vec!["NPM_TOKEN".into()];
        let endpoint = EndpointSettings { api_key_env: Some("GATEWAY".into()), ..<_>::default() };
        settings.endpoints.insert("gateway".into(), endpoint);
        assert_eq!(scrubbed(&settings), kept.iter().map(owned).collect());
    }
}
