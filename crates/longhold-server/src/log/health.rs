//! How the store is doing, and whether requests should be sent to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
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
pub const STORE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Health {
    breaker: Mutex<Breaker>,
    /// Whether the writer's last look at the store succeeded.
    is_readable: AtomicBool,
    metrics: Arc<Metrics>,
}

impl Health {
    pub fn new(settings: &settings::Breaker, metrics: Arc<Metrics>) -> Self {
        let breaker = Mutex::new(Breaker::new(settings.clone()));
        Self { breaker, is_readable: AtomicBool::new(true), metrics }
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
    pub fn record(&self, error: Option<&StoreError>) {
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
    pub async fn in_time<T>(&self, call: impl Future<Output = T>) -> Result<T, StoreError> {
        timeout(STORE_TIMEOUT, call).await.map_err(|_| {
            let error = StoreError::Failed(format!("no answer in {STORE_TIMEOUT:?}"));
            self.record(Some(&error));
            error
        })
    }
}
