//! Whether to try again after a failure, and when.

use std::time::Duration;

use longhold_protocol::ErrorCode;
use reqwest::RequestBuilder;

use crate::answer::Answer;
use crate::policy::backoff;
use crate::{Client, Error};

/// For a request that is not held. Longer than the gateway waits for its store.
pub const ATTEMPT_MAX: Duration = Duration::from_secs(40);
/// However little patience there is, one attempt gets this long.
const ATTEMPT_MIN: Duration = Duration::from_secs(5);
/// Inside the day for which a gateway remembers an idempotency key.
const WRITE_PATIENCE_MAX: Duration = Duration::from_secs(23 * 3600);

/// A run of failures.
pub struct Retries {
    client: Client,
    patience: Duration,
    /// A loop outlasts a login page or a run of bad tokens. A single call reports them.
    is_loop: bool,
    since: Option<Duration>,
    failures: u32,
    has_renewed: bool,
}

impl Retries {
    pub fn for_loop(client: &Client) -> Self {
        Self {
            client: client.clone(),
            patience: client.patience,
            is_loop: true,
            since: None,
            failures: 0,
            has_renewed: false,
        }
    }

    fn for_call(client: &Client, patience: Duration) -> Self {
        let since = Some(client.environment.now());
        Self { patience, is_loop: false, since, ..Self::for_loop(client) }
    }

    pub fn reset(&mut self) {
        (self.since, self.failures, self.has_renewed) = (None, 0, false);
    }

    /// The moment for the next attempt, or the error if there is to be none.
    pub fn next_attempt(&mut self, error: Error) -> Result<Duration, Error> {
        let needs_token = error.status() == Some(401) && self.client.token.is_renewable();
        if needs_token && !self.has_renewed {
            self.has_renewed = true;
            return Ok(self.client.environment.now());
        }
        let may_clear_up = needs_token || matches!(error, Error::Foreign { .. });
        if error.is_passing() || (self.is_loop && may_clear_up) {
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
        self.call(self.patience, request, decode).await.map_err(|(error, _)| error)
    }

    pub(crate) async fn write<T>(
        &self,
        request: RequestBuilder,
        decode: impl Fn(Answer) -> Result<T, Error>,
    ) -> Result<T, Error> {
        use ErrorCode::{PreconditionFailed, StateFinal};

        let written = self.call(self.patience.min(WRITE_PATIENCE_MAX), request, decode).await;
        written.map_err(|failure| match failure {
            (Error::Refused(error), true)
                if matches!(error.code, PreconditionFailed | StateFinal) =>
            {
                Error::InDoubt(error)
            }
            (error, _) => error,
        })
    }

    /// With an error comes whether any attempt may have taken effect.
    async fn call<T>(
        &self,
        patience: Duration,
        request: RequestBuilder,
        decode: impl Fn(Answer) -> Result<T, Error>,
    ) -> Result<T, (Error, bool)> {
        let limit = patience.clamp(ATTEMPT_MIN, ATTEMPT_MAX);
        let (mut retries, mut is_in_doubt) = (Retries::for_call(self, patience), false);
        loop {
            let again = request.try_clone().expect("the body is in memory, and the headers valid");
            let mut error = match self.attempt(again, limit).await.answer.and_then(&decode) {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            is_in_doubt |= error.may_have_taken_effect();
            if let Error::Unreachable { was_sent, .. } = &mut error {
                *was_sent = is_in_doubt;
            }
            let moment = retries.next_attempt(error).map_err(|error| (error, is_in_doubt))?;
            self.environment.sleep_until(moment).await;
        }
    }
}
