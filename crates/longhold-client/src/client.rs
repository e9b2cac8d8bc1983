//! Calls to one gateway, with retries.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use longhold_protocol::{After, Channel, Cursor, Key, NewEvent, Pattern, quoted};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{RequestBuilder, Url, redirect};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::answer::Answer;
use crate::{Error, Follower, Watcher, pinned, retry};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a hold, and than the gateway waits for its store.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(40);
/// However little patience there is, one attempt at a publish gets this long.
const ATTEMPT_MIN: Duration = Duration::from_secs(5);
/// Just over the most that a gateway can be set to send.
const REPLY_BYTES_MAX: usize = 257 << 20;
/// Inside the day for which a gateway remembers an idempotency key.
const PUBLISH_PATIENCE_MAX: Duration = Duration::from_secs(23 * 3600);

type OnRetry = dyn Fn(&Error, Duration) + Send + Sync;

/// A gateway's address, and how to call it. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<Arc<dyn Fn() -> String + Send + Sync>>,
    on_retry: Option<Arc<OnRetry>>,
    patience: Duration,
}

impl Client {
    /// `url` is the gateway's base address, with its path prefix if it has one.
    pub fn new(url: &str) -> Result<Self, Error> {
        Self::build(url, reqwest::Client::builder())
    }

    /// Trusts the first certificate in a PEM file, and no other. For a self-signed one, or for
    /// reaching a gateway by an address that its certificate does not name.
    pub fn pinned(url: &str, certificate: &Path) -> Result<Self, Error> {
        let tls = pinned::config(certificate)?;
        if parse_base(url)?.scheme() != "https" {
            return Err(Error::Invalid(
                "a certificate needs a URL that starts with https://".into(),
            ));
        }
        Self::build(url, reqwest::Client::builder().tls_backend_preconfigured(tls))
    }

    fn build(url: &str, http: reqwest::ClientBuilder) -> Result<Self, Error> {
        let base = parse_base(url)?;
        let mut http = http
            .user_agent(concat!("longhold/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT)
            // Following one would turn a POST into a GET.
            .redirect(redirect::Policy::none());
        if base.scheme() == "http" {
            // A machine without certificates can still speak plain HTTP.
            http = http.tls_certs_only([]);
        }
        if is_loopback(&base) {
            http = http.no_proxy();
        }
        let http = http.build().map_err(|fault| Error::Invalid(root_cause(&fault)))?;
        Ok(Self { http, base, token: None, on_retry: None, patience: Duration::MAX })
    }

    /// Sends a bearer token. `token` is called for every request, so it can renew one.
    #[must_use]
    pub fn with_token(mut self, token: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.token = Some(Arc::new(token));
        self
    }

    /// Gives up on a call that is still failing after this long. By default, reads never give
    /// up, and a publish does after 23 hours.
    #[must_use]
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Calls `notify` with each failure that will be retried, and the pause before that.
    #[must_use]
    pub fn on_retry(mut self, notify: impl Fn(&Error, Duration) + Send + Sync + 'static) -> Self {
        self.on_retry = Some(Arc::new(notify));
        self
    }

    /// Publishes all of the events or none, and returns their ids.
    ///
    /// Every attempt carries the same idempotency key, so a retry never stores an event twice.
    /// Without a key of yours, a random one is used.
    pub async fn publish(
        &self,
        events: &[NewEvent],
        idempotency_key: Option<&str>,
    ) -> Result<Vec<Cursor>, Error> {
        #[derive(Serialize)]
        struct Batch<'a> {
            events: &'a [NewEvent],
        }
        #[derive(Deserialize)]
        struct Published {
            ids: Vec<Cursor>,
        }
        let key = idempotency_key.map_or_else(random_key, |key| Ok(key.into()))?;
        let request = (self.post("events", &Batch { events })?)
            .header("Idempotency-Key", header("the idempotency key", &key)?);
        let patience = self.patience.min(PUBLISH_PATIENCE_MAX);
        self.call_for(patience, request.timeout(patience.max(ATTEMPT_MIN)), |it| it.json())
            .await
            .map(|Published { ids }| ids)
    }

    /// The head of the log.
    pub async fn cursor(&self) -> Result<Cursor, Error> {
        #[derive(Deserialize)]
        struct Head {
            cursor: Cursor,
        }
        self.call(self.http.get(self.url(&["cursor"]))).await.map(|Head { cursor }| cursor)
    }

    /// Follows `channels`, or with none, everything that the token may read.
    pub fn follow(&self, channels: Vec<Pattern>, after: After) -> Follower {
        Follower::new(self.clone(), channels, after)
    }

    /// Follows one key of a channel's state.
    pub fn watch(&self, channel: Channel, key: Key) -> Watcher {
        Watcher::new(self.clone(), channel, key)
    }

    pub(crate) fn get(&self, path: &[&str], query: &str) -> RequestBuilder {
        let mut url = self.url(path);
        url.set_query(Some(query));
        self.http.get(url)
    }

    pub(crate) fn post(&self, route: &str, body: &impl Serialize) -> Result<RequestBuilder, Error> {
        let body = serde_json::to_vec(body).map_err(|fault| Error::Invalid(fault.to_string()))?;
        Ok(self.http.post(self.url(&[route])).header(CONTENT_TYPE, "application/json").body(body))
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T, Error> {
        self.call_with(request, |answer| answer.json()).await
    }

    pub(crate) async fn call_with<T>(
        &self,
        request: RequestBuilder,
        decode: impl Fn(Answer) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.call_for(self.patience, request, decode).await
    }

    async fn call_for<T>(
        &self,
        patience: Duration,
        request: RequestBuilder,
        decode: impl Fn(Answer) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let began = Instant::now();
        let (mut failures, mut is_in_doubt) = (0, false);
        loop {
            let again = request.try_clone().expect("the body is in memory, and the headers valid");
            let mut error = match self.attempt(again).await.and_then(&decode) {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            is_in_doubt |= error.may_have_taken_effect();
            if let Error::Unreachable { was_sent, .. } = &mut error {
                *was_sent = is_in_doubt;
            }
            let failing_for = began.elapsed();
            let Some(asked) = error.retry_after().filter(|_| failing_for < patience) else {
                return Err(error);
            };
            let pause = retry::pause(failures, asked, fastrand::f64()).min(patience - failing_for);
            if let Some(notify) = &self.on_retry {
                notify(&error, pause);
            }
            sleep(pause).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn attempt(&self, mut request: RequestBuilder) -> Result<Answer, Error> {
        if let Some(token) = &self.token {
            let mut bearer = header("the token", &format!("Bearer {}", token().trim()))?;
            bearer.set_sensitive(true);
            request = request.header("Authorization", bearer);
        }
        let url = || self.base.to_string();
        let unreachable = |fault: reqwest::Error| Error::Unreachable {
            url: url(),
            cause: root_cause(&fault),
            was_sent: !fault.is_connect(),
        };
        let mut response = request.send().await.map_err(unreachable)?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let mut body = Vec::new();
        while body.len() < REPLY_BYTES_MAX
            && let Some(chunk) = response.chunk().await.map_err(unreachable)?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Answer { url: url(), status, headers, body })
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut()
            .expect("an HTTP URL has a path")
            .pop_if_empty()
            .push("v1")
            .extend(path);
        url
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Client").field("url", &self.base.as_str()).finish_non_exhaustive()
    }
}

fn parse_base(text: &str) -> Result<Url, Error> {
    let text = text.trim();
    let whole = if text.contains("://") { text.into() } else { format!("http://{text}") };
    match Url::parse(&whole) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err(Error::Invalid("the gateway's URL has a user in it; pass a token instead".into()))
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().is_none() => Ok(url),
        _ => Err(Error::Invalid(format!(
            "{} is not a gateway's address; write it like http://127.0.0.1:7117",
            quoted(text)
        ))),
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn header(what: &str, text: &str) -> Result<HeaderValue, Error> {
    HeaderValue::from_bytes(text.as_bytes())
        .map_err(|_| Error::Invalid(format!("{what} has a control character in it; remove that")))
}

fn random_key() -> Result<String, Error> {
    let mut key = [0; 16];
    getrandom::fill(&mut key)
        .map_err(|fault| Error::Invalid(format!("no random numbers for a key: {fault}")))?;
    Ok(hex::encode(key))
}

/// reqwest's own message only says that the request failed.
fn root_cause(error: &reqwest::Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    chain.last().unwrap_or(error).to_string()
}
