//! The dice of one run, and its record: what happened, and the first promise that was broken.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep};

use crate::clock::millis;
use crate::testing::START_MS;

pub type Tally = BTreeMap<&'static str, u64>;
/// An error says which promise was broken, and how.
pub type Verdict<T = ()> = Result<T, String>;

/// A run leaves some faults out and makes others common, which finds more than an even mix.
const WEIGHTS: [f64; 4] = [0.0, 1.0, 1.0, 4.0];

pub struct Story {
    began: Instant,
    lines: Option<Mutex<Vec<String>>>,
    tally: Mutex<Tally>,
    weights: Mutex<BTreeMap<&'static str, f64>>,
    pub calm_since: OnceLock<Instant>,
    breach: SetOnce<String>,
}

pub struct Ending {
    pub breach: Option<String>,
    pub tally: Tally,
    /// Empty unless the story was to be told.
    pub lines: Vec<String>,
}

impl Story {
    pub fn begin(is_told: bool) -> Self {
        Self {
            began: Instant::now(),
            lines: is_told.then(Mutex::default),
            tally: Mutex::default(),
            weights: Mutex::default(),
            calm_since: OnceLock::new(),
            breach: SetOnce::new(),
        }
    }

    /// What a clock that is right would say.
    pub fn now_ms(&self) -> u64 {
        START_MS + millis(self.began.elapsed())
    }

    /// Whether this fault happens now.
    pub fn strikes(&self, fault: &'static str, chance: f64) -> bool {
        let weight = *self.weights.lock().entry(fault).or_insert_with(|| pick(WEIGHTS));
        let does = !self.is_calm() && fastrand::f64() < chance * weight;
        if does {
            self.count(fault);
        }
        does
    }

    pub fn count(&self, what: &'static str) {
        *self.tally.lock().entry(what).or_default() += 1;
        self.tell(format_args!("{what}"));
    }

    pub fn tell(&self, line: Arguments) {
        if let Some(lines) = &self.lines {
            lines.lock().push(format!("{:>8.3}  {line}", self.began.elapsed().as_secs_f64()));
        }
    }

    /// No fault strikes from here on.
    pub fn calm_down(&self) {
        self.calm_since.get_or_init(Instant::now);
        self.tell(format_args!("calm"));
    }

    pub fn is_calm(&self) -> bool {
        self.calm_since.get().is_some()
    }

    /// A breach is kept and not raised, since a gateway's task would swallow a panic.
    pub fn check(&self, verdict: Verdict) {
        if let Err(breach) = verdict {
            self.tell(format_args!("BREACH {breach}"));
            let _not_the_first = self.breach.set(breach);
        }
    }

    pub async fn breached(&self) {
        self.breach.wait().await;
    }

    pub fn end(&self) -> Ending {
        Ending {
            breach: self.breach.get().cloned(),
            tally: self.tally.lock().clone(),
            lines: self.lines.as_ref().map(|lines| lines.lock().clone()).unwrap_or_default(),
        }
    }
}

pub fn pick<T, const N: usize>(choices: [T; N]) -> T {
    fastrand::choice(choices).expect("there is a choice")
}

pub fn up_to_ms(most: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..=most))
}

/// Often takes no time, so that tasks also meet within one instant.
pub async fn lag(most_ms: u64) {
    match fastrand::u8(..3) {
        0 => {}
        1 => tokio::task::yield_now().await,
        _ => sleep(up_to_ms(most_ms)).await,
    }
}
