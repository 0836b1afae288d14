//! Telling secrets from other values, and masking the keys in what programs print.

use std::path::Path;

use memchr::memmem;

use super::capture::whole_characters;
use crate::settings::{Secrets, Settings};

/// A name is a secret's if one of its words ends in one of these, as in `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] =
    &["TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "CREDENTIALS"];

/// Or is one of these, which also end harmless words such as `MONKEY`.
const SECRET_WORDS: &[&str] =
    &["KEY", "KEYS", "PASS", "PAT", "AUTH", "AUTHORIZATION", "COOKIE", "HEADERS"];

/// Unless its last word says that it holds a secret's place, as in `SSH_AUTH_SOCK`.
const PLACES: &[&str] = &["FILE", "PATH", "DIR", "SOCK"];

/// Last words that name something about a secret, and not the secret.
const DETAILS: &[&str] = &[
    "URL", "URI", "ENDPOINT", "HOST", "MODE", "METHOD", "TYPE", "ID", "NAME", "USER", "DOMAIN",
    "AUDIENCE", "ISSUER", "REGION",
];

/// A shorter key is a placeholder such as `lm-studio`, and may well be part of a path.
const SHORTEST_KEY: usize = 12;

/// The runtime's own keys and those configured for other programs, which reach no command and no
/// result.
pub(crate) struct Keys(Vec<String>);

impl Keys {
    pub(crate) fn of(settings: &Settings) -> Self {
        let own = settings.environment.0.iter().filter(|(name, _)| holds_key(settings, name));
        let own = own.map(|(_, value)| value.trim());
        let servers = settings.mcp.values().flat_map(|server| [&server.env, &server.headers]);
        let tables = settings.providers.values().map(|provider| &provider.env).chain(servers);
        let keys = own.chain(tables.flat_map(given));
        let mut keys: Vec<_> =
            keys.filter(|key| key.len() >= SHORTEST_KEY).map(str::to_owned).collect();
        keys.dedup();
        Self(keys)
    }

    pub(crate) fn longest(&self) -> usize {
        self.0.iter().map(String::len).max().unwrap_or(0)
    }

    pub(crate) fn are_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|key| memmem::find(bytes, key.as_bytes()).is_some())
    }

    /// Overwrites each key with asterisks. A key can turn up in any file, such as `.env`.
    fn mask(&self, bytes: &mut [u8]) {
        for key in &self.0 {
            let mut from = 0;
            while let Some(at) = memmem::find(&bytes[from..], key.as_bytes()) {
                from += at + key.len();
                bytes[from - key.len()..from].fill(b'*');
            }
        }
    }

    /// `text` with each key [masked](Self::mask).
    pub(crate) fn masked(&self, text: String) -> String {
        let mut bytes = text.into_bytes();
        self.mask(&mut bytes);
        // Whole characters became ASCII, so the text is still UTF-8.
        String::from_utf8(bytes).unwrap_or_default()
    }
}

/// Masks the keys in a stream, wherever its pieces end.
pub(crate) struct Masker {
    keys: Keys,
    /// What may be the start of a key, or of a character.
    held: Vec<u8>,
}

impl Masker {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { keys: Keys::of(settings), held: Vec::new() }
    }

    /// Takes the next piece, and gives all that no later piece can change.
    pub(crate) fn pass(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.held, piece].concat();
        self.keys.mask(&mut bytes);
        let begun = self.keys.0.iter().filter_map(|key| {
            (1..key.len()).rfind(|length| bytes.ends_with(&key.as_bytes()[..*length]))
        });
        let settled = whole_characters(&bytes[..bytes.len() - begun.max().unwrap_or(0)]);
        self.held = bytes.split_off(settled);
        bytes
    }

    /// What is left at the stream's end.
    pub(crate) fn rest(&self) -> &[u8] {
        &self.held
    }
}

/// The keys in a table of the config. Masking spoils ordinary text, so `AUTH_URL` is none.
fn given(table: &Secrets) -> impl Iterator<Item = &str> {
    let keys = table.0.iter().filter_map(|(name, value)| {
        let last_word = name.rsplit(['_', '-']).next()?.to_ascii_uppercase();
        let is_file = || value.starts_with('/') && Path::new(value).exists();
        let is_key = looks_secret(name, value) && !DETAILS.contains(&&*last_word) && !is_file();
        is_key.then(|| value.trim())
    });
    // A token also turns up without its scheme, such as `Bearer`.
    keys.flat_map(|key| [key, key.rsplit(' ').next().unwrap_or(key)])
}

pub(super) fn holds_key(settings: &Settings, name: &str) -> bool {
    let mut endpoints = settings.endpoints.values();
    let is_url = || settings.environment.get(name).is_some_and(|store| store.contains("://"));
    name.ends_with("_API_KEY")
        || matches!(name, "PGPASSWORD" | "ROOKERY_TOKEN")
        || name == "ROOKERY_DB" && is_url()
        || endpoints.any(|it| it.api_key_env.as_deref() == Some(name))
}

pub(crate) fn looks_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let mut words = name.split(|letter: char| !letter.is_ascii_alphabetic());
    let is_harmless = matches!(value, "" | "0" | "1" | "true" | "false")
        || name.starts_with("GIT_CONFIG_KEY_")
        || words.clone().next_back().is_some_and(|last| PLACES.contains(&last));
    let is_secret = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    };
    !is_harmless && words.any(is_secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_however_the_stream_is_split() {
        let text = "sk-sk-0123456789 é sk-0123456789sk-01";
        for size in 1..=text.len() {
            let mut masker = Masker { keys: Keys(vec!["sk-0123456789".into()]), held: Vec::new() };
            let pieces = text.as_bytes().chunks(size).map(|piece| masker.pass(piece));
            let passed: String = pieces.map(|piece| String::from_utf8(piece).unwrap()).collect();
            assert_eq!(
                (&*passed, masker.rest()),
                ("sk-************* é *************", &b"sk-01"[..])
            );
        }
    }

    #[test]
    fn the_secrets_that_are_configured_for_other_programs_are_keys_too() {
        let mut settings = Settings::default();
        settings.environment.0.insert("PGPASSWORD".into(), "correct horse".into());
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        for change in [
            "providers.codex.env.CODEX_API_KEY=codex-0123456",
            "providers.codex.env.AUTH_MODE=client_secret",
            "mcp.git.env.GITHUB_TOKEN_2=/ithub-012345",
            "mcp.git.env.PASSPHRASE=battery and staple",
            "mcp.git.env.AUTH0_DOMAIN=login.example.com",
            &format!("mcp.git.env.TLS_KEY={file}"),
            "mcp.web.headers.Authorization=Bearer bearer-012345",
            "mcp.app.headers.Authorization=token token-0123456",
        ] {
            settings.set(change).unwrap();
        }
        let masked = |text: &str| Keys::of(&settings).masked(text.into());
        let tokens = ["codex-0123456", "/ithub-012345", "bearer-012345", "token-0123456"];
        for key in tokens.into_iter().chain(["correct horse", "battery and staple"]) {
            assert_eq!(masked(key), "*".repeat(key.len()));
        }
        for text in ["client_secret", "login.example.com", file, "staple"] {
            assert_eq!(masked(text), text);
        }
    }
}
