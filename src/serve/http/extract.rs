//! The parts of a request, each refused in the API's own words, and the shape of a page.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use rookery::log::Seq;
use rookery::{AgentId, ErrorKind, TreeId};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::MAX_BODY_BYTES;
use super::error::{Refusal, Result};

pub(super) const MAX_KEY_BYTES: usize = 255;
const MAX_PAGE: usize = 1000;
const BODY_PATIENCE: Duration = Duration::from_secs(60);

/// The agent that the path names.
pub(super) struct Agent(pub(super) AgentId);

impl<S: Send + Sync> FromRequestParts<S> for Agent {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Path(id) = (Path::<String>::from_request_parts(parts, state).await)
            .map_err(|fault| Refusal::new(ErrorKind::NotFound, fault.body_text()))?;
        Ok(Self(id.parse()?))
    }
}

/// The tree that the path names. A child's id does not stand for it: the request may be a delete.
pub(super) struct Tree(pub(super) TreeId);

impl<S: Send + Sync> FromRequestParts<S> for Tree {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        match Agent::from_request_parts(parts, state).await? {
            Agent(id) if id.is_root() => Ok(Self(id.tree())),
            Agent(id) => Err(Refusal::new(ErrorKind::NotFound, format!("there is no tree {id}"))),
        }
    }
}

/// The query string.
pub(super) struct Params<T>(pub(super) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|fault| Refusal::invalid(fault.body_text()))?.0))
    }
}

/// A JSON body, whatever its `Content-Type`: the token, which no form can send, is what keeps
/// other sites out. An empty one is `{}`.
pub(super) struct Body<T>(pub(super) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let late =
            |_| Refusal::invalid("the body did not come").status(StatusCode::REQUEST_TIMEOUT);
        let bytes = tokio::time::timeout(BODY_PATIENCE, Bytes::from_request(request, state)).await;
        let bytes = bytes.map_err(late)?.map_err(|fault| match fault.status() {
            large @ StatusCode::PAYLOAD_TOO_LARGE => {
                Refusal::invalid(format!("the body is over {} MiB", MAX_BODY_BYTES >> 20))
                    .status(large)
            }
            _ => Refusal::invalid(fault.body_text()),
        })?;
        let json = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii() {
            [] => b"{}",
            object @ [b'{', ..] => object,
            _ => return Err(Refusal::invalid("the body is not a JSON object")),
        };
        let body = axum::Json::from_bytes(json);
        Ok(Self(body.map_err(|fault| Refusal::invalid(fault.body_text()))?.0))
    }
}

/// The `Idempotency-Key` header, set apart from the keys that other front ends give.
pub(super) struct Key(pub(super) Option<String>);

impl<S: Sync> FromRequestParts<S> for Key {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        match parts.headers.get("idempotency-key").map(|key| key.to_str()) {
            None => Ok(Self(None)),
            Some(Ok(key)) if (1..=MAX_KEY_BYTES).contains(&key.len()) => {
                Ok(Self(Some(format!("http:{key}"))))
            }
            Some(_) => Err(Refusal::invalid(format!(
                "Idempotency-Key takes 1 to {MAX_KEY_BYTES} ASCII characters"
            ))),
        }
    }
}

/// The `Last-Event-ID` header.
pub(super) struct LastEvent(pub(super) Option<Seq>);

impl<S: Sync> FromRequestParts<S> for LastEvent {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Some(id) = parts.headers.get("last-event-id") else { return Ok(Self(None)) };
        let seq = id.to_str().ok().and_then(|id| id.parse().ok());
        Ok(Self(Some(Seq(seq.ok_or_else(|| Refusal::invalid("Last-Event-ID is no number"))?))))
    }
}

/// Which page of a list.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging<C> {
    /// The `next` of the page before.
    pub(super) after: Option<C>,
    /// The most items in the page. The default is 100.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
}

impl<C> Paging<C> {
    /// How many items to read: one more than the page holds, to learn whether another follows.
    pub(super) fn wanted(&self) -> Result<usize> {
        match self.limit.unwrap_or(100) {
            limit @ 1..=MAX_PAGE => Ok(limit + 1),
            _ => Err(Refusal::invalid(format!("limit goes from 1 to {MAX_PAGE}"))),
        }
    }
}

/// One page of a list.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub(super) struct Page<T, C> {
    items: Vec<T>,
    /// The `after` of the next page, or `null` on the last.
    next: Option<C>,
}

impl<T, C> Page<T, C> {
    /// The page for a read of [`Paging::wanted`] items.
    pub(super) fn new(mut items: Vec<T>, wanted: usize, cursor: impl Fn(&T) -> C) -> Self {
        let has_more = items.len() == wanted;
        items.truncate(wanted - 1);
        Self { next: items.last().filter(|_| has_more).map(cursor), items }
    }
}
