//! Why an attempt failed, and how to tell from what a server says.
//!
//! Servers agree on little beyond the status, and not always on that, so the words decide too.

use std::time::Duration;

use serde_json::Value;

/// Why a model gave no reply. The variant decides what the runtime does next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// A passing fault. The request is retried `model.retries` times, then the turn fails.
    #[error("{0}")]
    Transient(String),
    /// The endpoint is asked too much, and perhaps says how long to wait. All its requests wait
    /// and fewer run at once. No retry is used up.
    #[error("{0}")]
    RateLimited(String, Option<Duration>),
    /// The host cannot be reached. One that has answered before is waited for; else the tree
    /// pauses.
    #[error("{0}")]
    Unreachable(String),
    /// The prompt is too long. The history is compacted, to the window that the text names if any.
    #[error("{0}")]
    Overflow(String),
    /// The key, the balance or the quota would fail every agent. The tree pauses.
    #[error("{0}")]
    Denied(String),
    /// There is no such model. The tree pauses if it is the default one; else the turn fails.
    #[error("{0}")]
    UnknownModel(String),
    /// This request cannot succeed. The turn fails at once.
    #[error("{0}")]
    Rejected(String),
}

const OVERFLOW: &[&str] = &[
    "context length",
    "context_length",
    "context window",
    "context size",
    "context_size",
    "context limit",
    "prompt is too long",
    "input is too long",
    "maximum prompt length",
    "maximum model length",
    "maximum number of tokens allowed",
    "exceeded model token limit",
    "reduce the length of the messages",
    // OpenAI and Groq, when one request alone passes a per-minute limit: waiting cannot help.
    "request too large",
    "\"input_tokens\"",
    // Ollama, once it has dropped every user message to make the prompt fit.
    "no user query",
];
const SPENT: &[&str] = &[
    "insufficient_quota",
    "billing",
    "credit",
    "balance",
    "usage limit",
    "usage_limit",
    "spend limit",
    "spend_limit",
    "monthly",
    "current quota",
];
const BAD_ACCOUNT: &[&str] =
    &["credit balance", "usage limits", "valid api key", "api key not valid"];
const NO_MODEL: &[&str] =
    &["model_not_found", "not a valid model", "model not exist", "invalid model", "unknown model"];

impl ModelError {
    /// Classifies an HTTP error by its status, its body and its `Retry-After`.
    pub fn from_http(status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let words = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let message = format!("HTTP {status}: {}", readable(body));
        // Gemini speaks of quota and billing for a limit per minute too, but then names a delay.
        let delay = retry_after.or_else(|| named_delay(&words));
        match status {
            // OpenRouter reserves each request's cost, and refuses more until some have settled.
            402 if says(&["in_flight_budget_exhausted"]) => Self::RateLimited(message, delay),
            401 | 402 | 407 | 300..=399 => Self::Denied(message),
            // OpenRouter's moderation and OpenAI's monitors refuse one conversation, not the key.
            403 if !says(&["flagged", "moderation", "policy_violation"]) => Self::Denied(message),
            429 if says(&["request too large"]) => Self::Overflow(message),
            // Gemini names a delay of seconds even when the quota is the day's.
            429 if says(&["insufficient_quota", "perdayperproject"]) => Self::Denied(message),
            429 if delay.is_none() && says(SPENT) && !says(&["balancer"]) => Self::Denied(message),
            429 => Self::RateLimited(message, delay),
            413 => Self::Overflow(message),
            _ if says(OVERFLOW) => Self::Overflow(message),
            404 | 405 => Self::UnknownModel(message),
            408 | 409 | 500.. => Self::Transient(message),
            _ if says(BAD_ACCOUNT) => Self::Denied(message),
            _ if says(NO_MODEL) => Self::UnknownModel(message),
            _ => Self::Rejected(message),
        }
    }

    /// A reply that stopped for a `reason` that makes it no answer.
    pub(super) fn unfinished(reason: &str) -> Self {
        Self::Transient(format!("the reply ended with `{reason}`"))
    }

    /// Classifies an error object that came inside an HTTP 200.
    pub(super) fn in_band(error: &Value) -> Self {
        let code = &error["code"];
        let number = code.as_u64().or_else(|| code.as_str()?.parse().ok());
        let status =
            number.filter(|status| (400..600).contains(status)).map(|status| status as u16);
        let named = [code, &error["type"]].into_iter().find_map(|name| match name.as_str()? {
            "invalid_request_error" | "invalid_prompt" | "data_residency_mismatch" => Some(400),
            "bio_policy" | "cyber_policy" | "misalignment_policy_violation" => Some(400),
            "authentication_error" => Some(401),
            "billing_error" => Some(402),
            "permission_error" => Some(403),
            "not_found_error" => Some(404),
            "rate_limit_error" | "rate_limit_exceeded" | "insufficient_quota" => Some(429),
            "slow_down" | "credit_balance_exhausted" => Some(429),
            name if name.contains("spend_limit") || name.contains("usage_limit") => Some(429),
            _ => None,
        });
        Self::from_http(status.or(named).unwrap_or(502), &error.to_string(), None)
    }
}

/// The message within an error body, in any of the shapes that servers send.
fn readable(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    // Gemini wraps its error in an array.
    let outer = json.get(0).unwrap_or(&json);
    let error = outer.get("error").unwrap_or(outer);
    let message = [&error["message"], error, &outer["detail"]].into_iter().find_map(Value::as_str);
    // OpenRouter says only "Provider returned error", and keeps the cause apart.
    match (message.unwrap_or(body).trim(), error["metadata"]["raw"].as_str()) {
        (message, Some(cause)) => format!("{message}: {cause}"),
        ("", None) => "no message".into(),
        (message, None) => message.into(),
    }
}

fn named_delay(words: &str) -> Option<Duration> {
    let (_, rest) =
        ["try again in ", "retry in "].iter().find_map(|lead| words.split_once(lead))?;
    let (number, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let units =
        [("ms", 0.001), ("mi", 60.0), ("mo", 2.6e6), ("m", 60.0), ("s", 1.0), ("h", 3600.0)];
    let (_, scale) = units.into_iter().find(|(name, _)| unit.trim_start().starts_with(name))?;
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * scale).ok()
}

/// The context window that an overflow error names.
pub(super) fn stated_window(message: &str) -> Option<u64> {
    let leads = [
        "context length is ",
        "context length of ",
        "context length is only ",
        "context size (",
        "prompt length is ",
        "model length of ",
        "limit of ",
        "token limit: ",
        "allowed (",
        " > ",
        ": Limit ",
    ];
    leads.into_iter().find_map(|lead| number_after(message, lead))
}

/// The size of the prompt alone, as an overflow error names it.
pub(super) fn stated_prompt(message: &str) -> Option<u64> {
    let tails = [" in the messages", " input tokens", " + ", " tokens >", " tokens) exceeds"];
    tails.into_iter().find_map(|tail| {
        let (before, _) = message.split_once(tail)?;
        before.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    })
}

/// The most output that a model allows, as Anthropic names it when asked for more.
pub(super) fn stated_output_cap(message: &str) -> Option<u64> {
    message.contains("number of output tokens").then(|| number_after(message, "> "))?
}

fn number_after(text: &str, lead: &str) -> Option<u64> {
    let (_, after) = text.split_once(lead)?;
    let digits = after.split(|c: char| !c.is_ascii_digit() && c != ',').next()?;
    digits.replace(',', "").parse().ok()
}
