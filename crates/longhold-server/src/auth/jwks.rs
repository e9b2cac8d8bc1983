//! Keeping up with an identity provider's keys.

use std::sync::Arc;
use std::time::Duration;

use longhold_protocol::ApiError;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::verifier::Verifier;
use super::{keys, remote};
use crate::settings;
use crate::task::Task;
use crate::telemetry::Complaints;

/// However many unknown keys callers bring, the provider rests this long between fetches.
const FETCH_SPACING: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct Jwks {
    rounds: watch::Sender<Rounds>,
    _fetcher: Task,
}

/// Fetches are numbered from 1.
#[derive(Clone, Copy, Default)]
struct Rounds {
    wanted: u64,
    begun: u64,
    finished: u64,
    last_succeeded: bool,
}

impl Jwks {
    pub fn start<F: Future<Output = Result<String, String>> + Send>(
        fetch: impl Fn() -> F + Send + 'static,
        verifier: Arc<Verifier>,
        auth: &settings::Auth,
    ) -> Self {
        let (rounds, mut watcher) = watch::channel(Rounds::default());
        let (refresh, max_age) = (auth.jwks_refresh, auth.jwks_max_age);
        let mut set = KeySet { verifier, max_age, latest: None, complaints: Complaints::default() };
        let progress = rounds.clone();
        let _fetcher = Task::spawn(async move {
            loop {
                progress.send_modify(|rounds| rounds.begun += 1);
                let fetching = fetch();
                let succeeded = set.update(fetching.await);
                progress.send_modify(|it| (it.finished, it.last_succeeded) = (it.begun, succeeded));
                let pause = if succeeded { refresh } else { RETRY_INTERVAL.min(refresh) };
                sleep(FETCH_SPACING.min(pause)).await;
                let asked = watcher.wait_for(|rounds| rounds.wanted > rounds.begun);
                let _ = timeout(pause.saturating_sub(FETCH_SPACING), asked).await;
            }
        });
        Self { rounds, _fetcher }
    }

    /// Waits for a fetch that begins after this call, and so has any key that is in use by now.
    /// The very first fetch will do too: without it nobody can sign in.
    pub async fn refresh(&self) -> Result<(), ApiError> {
        let mut round = 0;
        self.rounds.send_if_modified(|rounds| {
            round = if rounds.finished == 0 { 1 } else { rounds.begun + 1 };
            std::mem::replace(&mut rounds.wanted, round) != round
        });
        let mut watcher = self.rounds.subscribe();
        let finished = watcher.wait_for(|rounds| rounds.finished >= round).await;
        match finished {
            Ok(rounds) if rounds.last_succeeded => Ok(()),
            _ => Err(remote::unavailable("auth.jwks_url")),
        }
    }
}

struct KeySet {
    verifier: Arc<Verifier>,
    max_age: Duration,
    /// The last good answer, and when it came.
    latest: Option<(String, Instant)>,
    complaints: Complaints,
}

impl KeySet {
    fn update(&mut self, answer: Result<String, String>) -> bool {
        let read = answer.and_then(|json| Ok((keys::from_jwks(&json)?, json)));
        match read {
            Ok((keys, json)) => {
                if self.latest.as_ref().is_none_or(|(before, _)| *before != json) {
                    tracing::info!("auth.jwks_url has {} usable signing keys", keys.len());
                    self.verifier.replace_fetched(keys);
                }
                self.latest = Some((json, Instant::now()));
                true
            }
            Err(fault) => {
                if self.latest.take_if(|(_, at)| at.elapsed() >= self.max_age).is_some() {
                    self.verifier.replace_fetched(Vec::new());
                }
                if self.complaints.is_due() {
                    let effect = match self.latest {
                        Some(_) => "the last keys stay in use until auth.jwks_max_age",
                        None => "its tokens get 503",
                    };
                    tracing::warn!("auth.jwks_url is failing, and {effect}: {fault}");
                }
                false
            }
        }
    }
}
