//! How the store is doing, and whether requests should be sent to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use longhold_protocol::{ApiError, ErrorCode};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::policy::breaker::{Breaker, Phase};
use crate::policy::retry;
use crate::settings;
use crate::store::StoreError;
use crate::telemetry::{Metrics, Shed};

/// How long a request waits for the store before it is answered with 503.
const STORE_TIMEOUT: Duration = Duration::from_secs(20);

/// Reads and writes wait in lines of their own.
#[derive(Clone, Copy)]
pub enum Line {
    Reads,
    Writes,
}

pub struct Health {
    breaker: Mutex<Breaker>,
    /// Whether the writer's last look at the store succeeded.
    is_readable: AtomicBool,
    /// How many calls have come back, for each [`Line`].
    finished: [AtomicU64; 2],
    metrics: Arc<Metrics>,
}

impl Health {
    pub fn new(settings: &settings::Breaker, metrics: Arc<Metrics>) -> Self {
        let breaker = Mutex::new(Breaker::new(settings.clone()));
        Self { breaker, is_readable: AtomicBool::new(true), finished: Default::default(), metrics }
    }

    pub fn phase(&self) -> Phase {
        self.breaker.lock().phase(Instant::now())
    }

    /// While trials are wanted this is true, or a load balancer would send none.
    pub fn is_usable(&self) -> bool {
        self.is_readable.load(Ordering::Relaxed) && self.phase() != Phase::Open
    }

    pub fn set_readable(&self, is_readable: bool) {
        self.is_readable.store(is_readable, Ordering::Relaxed);
    }

    pub fn admit(&self) -> Result<(), ApiError> {
        self.breaker.lock().admit(Instant::now()).map_err(|wait| {
            self.metrics.shed(Shed::Breaker);
            let message = "the store has been failing, and the breaker is keeping requests off \
                           it; nothing was stored, so try again later";
            retry::later(ErrorCode::StoreUnavailable, message, retry::not_before(wait))
        })
    }

    /// Once for each call to the store, however many requests shared it.
    pub fn record(&self, line: Line, error: Option<&StoreError>) {
        self.finished[line as usize].fetch_add(1, Ordering::Relaxed);
        self.judge(error);
    }

    fn judge(&self, error: Option<&StoreError>) {
        self.metrics.store_errors.inc_by(error.is_some().into());
        // A full disk is refused at no cost, and is no reason to stop reading.
        if error == Some(&StoreError::Full) {
            return;
        }
        let (mut breaker, now) = (self.breaker.lock(), Instant::now());
        let before = breaker.phase(now);
        breaker.record(error.is_none(), now);
        match (breaker.phase(now), error) {
            (after, _) if after == before => {}
            (Phase::Open, Some(error)) => {
                self.metrics.breaker_trips.inc();
                tracing::error!("the breaker has opened, since the store keeps failing: {error}");
            }
            _ => tracing::info!("the breaker has closed: the store works again"),
        }
    }

    /// A call that hangs reports nothing, so each request that gives up on it counts as an error.
    /// A line that is long but moving is no fault of the store's.
    pub async fn in_time<T>(
        &self,
        line: Line,
        call: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        let finished = || self.finished[line as usize].load(Ordering::Relaxed);
        let before = finished();
        timeout(STORE_TIMEOUT, call).await.map_err(|_| {
            let error = StoreError::Failed(format!("no answer in {STORE_TIMEOUT:?}"));
            if finished() == before {
                self.judge(Some(&error));
            }
            error
        })
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;
    use crate::testing::settings;

    #[tokio::test(start_paused = true)]
    async fn giving_up_counts_only_if_that_line_stood_still() {
        for (moving, phase) in [(Line::Reads, Phase::Closed), (Line::Writes, Phase::Open)] {
            let breaker = settings(&[("breaker.errors", "0")]).breaker;
            let health = Health::new(&breaker, Arc::new(Metrics::new()));
            let waiting = async {
                health.record(moving, None);
                pending::<()>().await;
            };
            health.in_time(Line::Reads, waiting).await.unwrap_err();
            assert_eq!(health.phase(), phase);
        }
    }
}
