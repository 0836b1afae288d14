//! One attempt over HTTP.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::error::Error as _;
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Client, Method, Request, Response, Url};

use super::attempt::Attempt;
use super::built_in::OLLAMA;
use super::endpoint::{Address, Spec};
use super::gate::Gate;
use super::sse::MAX_ERROR_BYTES;
use super::wire::{Decoder, Dialect};
use super::{ModelError, Prompt, RUN_BYTES};
use crate::settings::Wire;
use crate::types::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the end of a body may lag its last event before the connection is given up.
const LINGER: Duration = Duration::from_millis(250);

/// A model's address, ready to send to.
pub(super) struct Remote {
    pub dialect: Dialect,
    url: Url,
    headers: HeaderMap,
    secure: bool,
    local: bool,
}

impl Remote {
    pub(super) fn new(spec: &Spec, address: &Address) -> Result<Self> {
        let endpoint = &spec.endpoint.name;
        // The URL is not shown, since it may hold a password.
        let mut url = (Url::parse(&address.base_url).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| {
                Error::invalid(format!(
                    "the base URL of the endpoint `{endpoint}` is no URL: write it as \
                     https://HOST/PATH or http://HOST:PORT/PATH"
                ))
            })?;
        let base = url.path().trim_end_matches('/');
        let (versioned, leaf) = match address.wire {
            Wire::Chat => (endpoint == OLLAMA, "/chat/completions"),
            Wire::Messages => (true, "/messages"),
            Wire::Responses => (endpoint == OLLAMA, "/responses"),
        };
        let base = base.trim_end_matches(leaf);
        let version = if versioned && !base.ends_with("/v1") { "/v1" } else { "" };
        url.set_path(&format!("{base}{version}{leaf}"));
        let host = url.host_str().unwrap_or_default();
        let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
        Ok(Self {
            dialect: Dialect::new(address.wire, spec, host),
            headers: headers(address, &url)?,
            secure: url.scheme() == "https",
            local: host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback()),
            url,
        })
    }

    pub(super) async fn ask(
        &self,
        prompt: Prompt<'_>,
        max_output: Option<u64>,
        gate: &Gate,
        attempt: &mut Attempt<'_>,
    ) -> Result<(), ModelError> {
        let sending = {
            let mut request = Request::new(Method::POST, self.url.clone());
            let body = Pieces::new(prompt.preamble.clone(), self.dialect.rest(prompt, max_output));
            *request.headers_mut() = self.headers.clone();
            if let Some(beta) = self.dialect.beta() {
                request.headers_mut().insert("anthropic-beta", HeaderValue::from_static(beta));
            }
            *request.body_mut() = Some(reqwest::Body::wrap(body));
            self.client()?.execute(request)
        };
        let response = sending.await.map_err(|error| self.broken(error))?;
        gate.note_answer();
        // Boxed, so that a request that still waits for its answer holds no room for reading it.
        Box::pin(self.receive(response, attempt)).await
    }

    async fn receive(
        &self,
        mut response: Response,
        attempt: &mut Attempt<'_>,
    ) -> Result<(), ModelError> {
        if !response.status().is_success() {
            attempt.retry_after = retry_after(response.headers());
            let mut body = Vec::new();
            let reading = async {
                while body.len() < MAX_ERROR_BYTES
                    && let Ok(Some(chunk)) = response.chunk().await
                {
                    body.extend_from_slice(&chunk);
                }
            };
            tokio::time::timeout(CONNECT_TIMEOUT, reading).await.ok();
            let (status, body) = (response.status().as_u16(), String::from_utf8_lossy(&body));
            return Err(ModelError::from_http(status, &body, attempt.retry_after));
        }
        let mut decoder = Decoder::new(self.dialect.wire);
        let draft = &mut attempt.draft;
        while !draft.closed {
            let before = draft.size;
            let chunk = match response.chunk().await {
                Err(error) if draft.stop.is_none() => return Err(self.broken(error)),
                chunk => chunk.ok().flatten(),
            };
            match &chunk {
                Some(chunk) => decoder.feed(chunk, draft)?,
                None => decoder.end(draft)?,
            }
            if draft.size > before {
                attempt.pulse.beat(&draft.unsent);
                draft.unsent.clear();
                if draft.is_musing() {
                    attempt.pulse.hush();
                }
            }
            if chunk.is_none() {
                return Ok(());
            }
        }
        // Only a body that was read to its end leaves a connection fit for the next request.
        tokio::time::timeout(LINGER, response.chunk()).await.ok();
        Ok(())
    }

    /// A connection is driven by the runtime that opened it, so each thread pools its own.
    fn client(&self) -> Result<Client, ModelError> {
        thread_local! {
            static CLIENTS: [[OnceCell<Client>; 2]; 2] = Default::default();
        }
        CLIENTS.with(|clients| {
            let cell = &clients[usize::from(self.secure)][usize::from(self.local)];
            if let Some(client) = cell.get() {
                return Ok(client.clone());
            }
            // HTTP/2 would queue, unseen, whatever passes the server's limit on streams. A
            // redirect would carry the key to another host.
            let mut builder = (Client::builder().http1_only())
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .connect_timeout(CONNECT_TIMEOUT);
            if self.local {
                builder = builder.no_proxy();
            }
            if !self.secure {
                // Loading the system's roots takes longer than all the rest of start-up.
                builder = builder.tls_certs_only([]);
            }
            let client = builder.build().map_err(|error| ModelError::Denied(causes(error)))?;
            Ok(cell.get_or_init(|| client).clone())
        })
    }

    fn broken(&self, error: reqwest::Error) -> ModelError {
        let host = self.url.origin().ascii_serialization();
        match error.is_connect() {
            true => ModelError::Unreachable(format!("cannot reach {host}: {}", causes(error))),
            false => {
                ModelError::Transient(format!("the connection to {host} broke: {}", causes(error)))
            }
        }
    }
}

fn headers(address: &Address, url: &Url) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    let agent = concat!("rookery/", env!("CARGO_PKG_VERSION"));
    headers.insert(header::USER_AGENT, HeaderValue::from_static(agent));
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if address.wire == Wire::Messages {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    }
    if url.password().is_some() {
        return Err(Error::invalid(
            "a base URL may not hold a password: put the key in a variable, and name that in \
             the endpoint's api_key_env",
        ));
    }
    if let Some(key) = &address.key {
        let (name, value) = match address.wire {
            Wire::Messages => ("x-api-key", key.clone()),
            _ => ("authorization", format!("Bearer {key}")),
        };
        let mut value = HeaderValue::try_from(value).map_err(|_| {
            let variable = address.key_env.as_deref().unwrap_or_default();
            Error::invalid(format!("{variable} holds a control character, so it is no key"))
        })?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

/// The innermost cause: the layers above it only repeat that a request failed.
fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    innermost.map_or_else(|| error.to_string(), ToString::to_string)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let until = |text| {
        let date = httpdate::parse_http_date(text).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    };
    (text("retry-after-ms").and_then(seconds).map(|thousandfold| thousandfold / 1000))
        .or_else(|| text("retry-after").and_then(|text| seconds(text).or_else(|| until(text))))
}

/// A request's body. The preamble and large messages go out from the buffers that agents share.
struct Pieces {
    preamble: Option<Bytes>,
    rest: std::vec::IntoIter<Bytes>,
    left: usize,
}

impl Pieces {
    fn new(preamble: Bytes, rest: Vec<Bytes>) -> Self {
        let left = preamble.len() + rest.iter().map(Bytes::len).sum::<usize>();
        Self { preamble: Some(preamble), rest: rest.into_iter(), left }
    }

    fn next_run(&mut self) -> Option<Bytes> {
        let mut size = 0;
        let small = self.rest.as_slice().iter().take_while(|piece| {
            size += piece.len();
            size <= RUN_BYTES
        });
        match small.count() {
            0 | 1 => self.rest.next(),
            count => {
                let run = self.rest.as_slice()[..count].concat();
                self.rest.nth(count - 1);
                Some(run.into())
            }
        }
    }
}

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = self.preamble.take().or_else(|| self.next_run());
        self.left -= next.as_ref().map_or(0, Bytes::len);
        Poll::Ready(next.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left as u64)
    }
}
