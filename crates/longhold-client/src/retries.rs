//! Whether to try again after a failure, and when.

use std::time::Duration;

use reqwest::RequestBuilder;

use crate::answer::Answer;
use crate::policy::backoff;
use crate::{Client, Error};

/// For a request that is not held. Longer than the gateway waits for its store.
const ATTEMPT_MAX: Duration = Duration::from_secs(40);
/// However little patience there is, one attempt gets this long.
const ATTEMPT_MIN: Duration = Duration::from_secs(5);
/// Inside the day for which a gateway remembers an idempotency key.
const WRITE_PATIENCE_MAX: Duration = Duration::from_secs(23 * 3600);

/// What is being tried, which decides how much is put up with.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Outlasts whatever is not the gateway, and a run of bad tokens.
    Loop,
    /// Reports those, since the URL may be wrong.
    Read,
    /// Like a read, but does not stop at a reply that leaves it in doubt.
    Write,
}

/// A run of failures.
pub struct Retries {
    client: Client,
    patience: Duration,
    kind: Kind,
    since: Option<Duration>,
    failures: u32,
    has_renewed: bool,
}

impl Retries {
    pub fn for_loop(client: &Client) -> Self {
        Self {
            client: client.clone(),
            patience: client.patience,
            kind: Kind::Loop,
            since: None,
            failures: 0,
            has_renewed: false,
        }
    }

    fn for_call(client: &Client, kind: Kind) -> Self {
        let most = if kind == Kind::Write { WRITE_PATIENCE_MAX } else { Duration::MAX };
        let since = Some(client.environment.now());
        Self { patience: client.patience.min(most), kind, since, ..Self::for_loop(client) }
    }

    pub fn reset(&mut self) {
        (self.since, self.failures, self.has_renewed) = (None, 0, false);
    }

    /// A token's end is routine, so the run's first `401` is retried at once.
    pub fn renews_token(&self, error: &Error) -> bool {
        self.needs_token(error) && !self.has_renewed
    }

    fn needs_token(&self, error: &Error) -> bool {
        error.status() == Some(401) && self.client.token.is_renewable()
    }

    /// The moment for the next attempt, or the error if there is to be none.
    pub fn next_attempt(&mut self, error: Error) -> Result<Duration, Error> {
        if self.renews_token(&error) {
            self.has_renewed = true;
            return Ok(self.client.environment.now());
        }
        let is_put_up_with = match self.kind {
            Kind::Loop => self.needs_token(&error) || matches!(error, Error::Foreign { .. }),
            Kind::Read => false,
            Kind::Write => error.may_have_taken_effect(),
        };
        if error.is_passing() || is_put_up_with {
            return self.back_off(error);
        }
        Err(error)
    }

    /// The same for any error: only patience can run out.
    pub fn back_off(&mut self, error: Error) -> Result<Duration, Error> {
        let now = self.client.environment.now();
        let left = self.patience.saturating_sub(now - *self.since.get_or_insert(now));
        if left.is_zero() {
            return Err(error);
        }
        let roll = self.client.environment.roll();
        let pause = backoff::pause(self.failures, error.retry_after(), roll).min(left);
        self.failures = self.failures.saturating_add(1);
        (self.client.on_retry)(&error, pause);
        Ok(now + pause)
    }
}

impl Client {
    pub(crate) async fn read<T>(
        &self,
        request: RequestBuilder,
        decode: impl Fn(Answer) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.call(Kind::Read, request, decode).await
    }

    pub(crate) async fn write<T>(
        &self,
        request: RequestBuilder,
        decode: impl Fn(Answer) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.call(Kind::Write, request, decode).await
    }

    async fn call<T>(
        &self,
        kind: Kind,
        request: RequestBuilder,
        decode: impl Fn(Answer) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let limit = self.patience.clamp(ATTEMPT_MIN, ATTEMPT_MAX);
        let (mut retries, mut is_in_doubt) = (Retries::for_call(self, kind), false);
        loop {
            let again = request.try_clone().expect("the body is in memory, and the headers valid");
            let error = match self.attempt(again, limit).await.answer.and_then(&decode) {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            is_in_doubt |= kind == Kind::Write && error.may_have_taken_effect();
            let moment = match retries.next_attempt(error) {
                Err(error) if is_in_doubt => return Err(error.after_doubt()),
                next => next?,
            };
            self.environment.sleep_until(moment).await;
        }
    }
}
