//! The scenario harness, as seen from a driver: it owns the clock, and answers every callback.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use longhold_client::protocol::Cursor;
use longhold_client::{BoxError, CursorStore, Environment};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::oneshot;

#[derive(Clone, Default)]
pub struct Harness(Arc<Mutex<Shared>>);

#[derive(Default)]
pub struct Shared {
    pub epoch: Duration,
    pub roll: f64,
    now: Duration,
    timers: BTreeMap<Duration, Vec<oneshot::Sender<()>>>,
    calls: HashMap<u64, oneshot::Sender<Value>>,
    calls_made: u64,
}

impl Harness {
    pub fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap()
    }

    pub async fn call<T: DeserializeOwned>(self, mut message: Value) -> Result<T, BoxError> {
        let (sender, reply) = oneshot::channel();
        {
            let shared = &mut *self.shared();
            shared.calls_made += 1;
            shared.calls.insert(shared.calls_made, sender);
            message["call"] = shared.calls_made.into();
        }
        println!("{message}");
        let reply = reply.await?;
        match reply["error"].as_str() {
            Some(error) => Err(error.into()),
            None => Ok(T::deserialize(&reply["ok"])?),
        }
    }

    pub fn answer(&self, call: u64, reply: Value) {
        if let Some(caller) = self.shared().calls.remove(&call) {
            let _ = caller.send(reply);
        }
    }

    pub async fn move_clock(&self, to: Duration) {
        while self.fire_next_timers(to) {
            // Lets whoever slept read the clock before it moves on.
            tokio::task::yield_now().await;
        }
        self.shared().now = to;
    }

    fn fire_next_timers(&self, until: Duration) -> bool {
        let shared = &mut *self.shared();
        let Some(next) = shared.timers.first_entry().filter(|it| *it.key() <= until) else {
            return false;
        };
        shared.now = *next.key();
        for timer in next.remove() {
            let _ = timer.send(());
        }
        true
    }
}

impl Environment for Harness {
    fn now(&self) -> Duration {
        self.shared().now
    }

    fn date(&self) -> SystemTime {
        let shared = self.shared();
        UNIX_EPOCH + shared.epoch + shared.now
    }

    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        let (timer, fired) = oneshot::channel();
        // The harness counts in milliseconds, so no timer may fall between two.
        let due_ms = (self.now() + time).as_nanos().div_ceil(1_000_000) as u64;
        self.shared().timers.entry(Duration::from_millis(due_ms)).or_default().push(timer);
        println!("{}", json!({"timer": due_ms}));
        Box::pin(async { fired.await.unwrap() })
    }

    fn roll(&self) -> f64 {
        self.shared().roll
    }
}

impl CursorStore for Harness {
    async fn load(&mut self) -> Result<Option<Cursor>, BoxError> {
        self.clone().call(json!({"to": "load"})).await
    }

    async fn save(&mut self, cursor: Cursor) -> Result<(), BoxError> {
        self.clone().call(json!({"to": "save", "cursor": cursor})).await
    }
}
