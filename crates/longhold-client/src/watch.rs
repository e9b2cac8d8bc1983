//! Following one key of state.

use std::time::Duration;

use longhold_protocol::{Channel, ErrorCode, Key};
use reqwest::StatusCode;
use reqwest::header::{ETAG, HeaderValue, IF_NONE_MATCH};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};

use crate::answer::Answer;
use crate::follow::usual_wait;
use crate::{Client, Error, retry};

/// Answers with no news come no faster than this, even through a proxy that drops the `ETag`.
const QUIET_INTERVAL_MIN: Duration = Duration::from_secs(1);

/// Gives a key's value, and then each newer one that it finds. Values in between may be missed.
#[derive(Debug)]
pub struct Watcher {
    client: Client,
    channel: Channel,
    key: Key,
    /// `None` before the first answer, and `Some(None)` for no value.
    latest: Option<Option<Box<RawValue>>>,
    tag: Option<HeaderValue>,
    not_before: Instant,
}

impl Watcher {
    pub(crate) fn new(client: Client, channel: Channel, key: Key) -> Self {
        Self { client, channel, key, latest: None, tag: None, not_before: Instant::now() }
    }

    /// The present value at first, and after that waits for a change. `None` if the key has no
    /// value. Dropping the future loses nothing.
    pub async fn next_value(&mut self) -> Result<Option<Box<RawValue>>, Error> {
        fn text(value: &Option<Box<RawValue>>) -> Option<&str> {
            value.as_deref().map(RawValue::get)
        }
        loop {
            sleep_until(self.not_before).await;
            let began = Instant::now();
            match self.read().await? {
                Some(value) if self.latest.as_ref().map(text) != Some(text(&value)) => {
                    return Ok(self.latest.insert(value).clone());
                }
                _ => self.not_before = self.not_before.max(began + QUIET_INTERVAL_MIN),
            }
        }
    }

    /// `None` for a 304.
    async fn read(&mut self) -> Result<Option<Option<Box<RawValue>>>, Error> {
        let wait = if self.latest.is_some() { usual_wait() } else { Duration::ZERO };
        let path = ["channels", self.channel.as_str(), "state", self.key.as_str()];
        let mut request = self.client.get(&path, &format!("wait={:.3}", wait.as_secs_f64()));
        if let Some(tag) = &self.tag {
            request = request.header(IF_NONE_MATCH, tag);
        }
        let decode = |answer: Answer| {
            let value = match (answer.status, answer.json()) {
                (StatusCode::NOT_MODIFIED, _) => None,
                // A route that does not exist is a 404 too.
                (_, Err(Error::Refused(error)))
                    if error.code == ErrorCode::NotFound && !error.message.contains("no route") =>
                {
                    Some(None)
                }
                (_, value) => Some(Some(value?)),
            };
            Ok((value, answer.headers))
        };
        let (value, headers) = self.client.call_with(request, decode).await?;
        if value.is_some() {
            self.tag = headers.get(ETAG).cloned();
        }
        let delay = headers.get("longhold-next-poll-delay-ms");
        let delay_ms = delay.and_then(|it| it.to_str().ok()?.parse().ok()).unwrap_or(0);
        self.not_before = Instant::now() + Duration::from_millis(delay_ms).min(retry::ASKED_MAX);
        Ok(value)
    }
}
