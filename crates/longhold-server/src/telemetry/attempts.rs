//! What the gateway saw of each probe, which its sender cannot see from beyond a proxy.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use longhold_protocol::{ApiError, ErrorCode};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use crate::auth::Mark;
use crate::clock::millis;
use crate::policy::retry;

/// A ladder of 40 holds still fits when a proxy sends each three times and hangs up on none.
const OPEN_PER_USER_MAX: usize = 128;
const OPEN_MAX: usize = 1024;
const KEPT_PER_USER_MAX: usize = 512;
const KEPT_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Open,
    Answered,
    Closed,
}

/// One arrival of a probe.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Sighting {
    /// By the gateway's clock.
    started_ms: u64,
    /// So far, if it is still open.
    duration_ms: u64,
    outcome: Fate,
}

struct Entry {
    serial: u64,
    owner: Mark,
    id: Box<str>,
    started_ms: u64,
    began: Instant,
    took: Option<Duration>,
    fate: Fate,
}

/// Oldest first.
#[derive(Default)]
struct Entries {
    all: VecDeque<Entry>,
    next_serial: u64,
}

#[derive(Default)]
pub struct Attempts(Arc<Mutex<Entries>>);

#[must_use = "dropping this records that the peer closed the probe"]
pub struct Attempt {
    entries: Arc<Mutex<Entries>>,
    serial: u64,
    fate: Fate,
}

impl Attempts {
    pub fn begin(&self, owner: Mark, id: &str, started_ms: u64) -> Result<Attempt, ApiError> {
        let entries = &mut *self.0.lock();
        entries.check_room(owner)?;
        entries.forget_oldest(KEPT_PER_USER_MAX, |entry| entry.owner == owner);
        entries.forget_oldest(KEPT_MAX, |_| true);
        let (serial, began, fate) = (entries.next_serial, Instant::now(), Fate::Open);
        entries.next_serial += 1;
        let entry = Entry { serial, owner, id: id.into(), started_ms, began, took: None, fate };
        entries.all.push_back(entry);
        Ok(Attempt { entries: Arc::clone(&self.0), serial, fate: Fate::Closed })
    }

    pub fn of(&self, owner: Mark, id: &str) -> Vec<Sighting> {
        let sighting = |entry: &Entry| Sighting {
            started_ms: entry.started_ms,
            duration_ms: millis(entry.took.unwrap_or_else(|| entry.began.elapsed())),
            outcome: entry.fate,
        };
        let entries = self.0.lock();
        entries.all.iter().filter(|it| it.owner == owner && *it.id == *id).map(sighting).collect()
    }
}

impl Entries {
    fn check_room(&self, owner: Mark) -> Result<(), ApiError> {
        let open = || self.all.iter().filter(|entry| entry.fate == Fate::Open);
        let (whose, most) = if open().filter(|it| it.owner == owner).count() >= OPEN_PER_USER_MAX {
            ("this user", OPEN_PER_USER_MAX)
        } else if open().count() >= OPEN_MAX {
            ("the gateway", OPEN_MAX)
        } else {
            return Ok(());
        };
        let message = format!("{whose} already has {most} probes open; try again once they end");
        Err(retry::later(ErrorCode::TooManyWaiters, message, retry::SOON))
    }

    /// Makes room for one more among those that `counts`.
    fn forget_oldest(&mut self, most: usize, counts: impl Fn(&Entry) -> bool) {
        if self.all.iter().filter(|entry| counts(entry)).count() >= most
            && let Some(place) = self.all.iter().position(|it| counts(it) && it.fate != Fate::Open)
        {
            self.all.remove(place);
        }
    }
}

impl Attempt {
    pub fn answered(mut self) {
        self.fate = Fate::Answered;
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let all = &mut self.entries.lock().all;
        if let Ok(place) = all.binary_search_by_key(&self.serial, |entry| entry.serial) {
            let entry = &mut all[place];
            (entry.fate, entry.took) = (self.fate, Some(entry.began.elapsed()));
        }
    }
}

#[cfg(test)]
mod tests {
    use longhold_protocol::Tenant;

    use super::*;
    use crate::store::RevokedBy;

    fn user(number: usize) -> Mark {
        Mark::new(&Tenant::default(), RevokedBy::User, &number.to_string())
    }

    #[test]
    fn open_probes_are_limited_for_each_user_and_for_all() {
        let attempts = Attempts::default();
        let begin = |number| attempts.begin(user(number), "x", 0);
        let mut open: Vec<_> = (0..OPEN_PER_USER_MAX).map(|_| begin(0).unwrap()).collect();
        assert!(begin(0).err().unwrap().message.starts_with("this user already has 128"));
        open.extend((OPEN_PER_USER_MAX..OPEN_MAX).map(|number| begin(number).unwrap()));
        assert!(begin(1).err().unwrap().message.starts_with("the gateway already has 1024"));
        open.swap_remove(0).answered();
        assert!(begin(0).is_ok());
    }

    #[test]
    fn a_busy_user_pushes_out_only_its_own_ended_probes() {
        let attempts = Attempts::default();
        attempts.begin(user(1), "other", 0).unwrap().answered();
        let _open = attempts.begin(user(0), "open", 0).unwrap();
        (0..KEPT_MAX).for_each(|_| attempts.begin(user(0), "busy", 0).unwrap().answered());
        let kept = |number, id| attempts.of(user(number), id).len();
        assert_eq!([kept(1, "other"), kept(0, "open")], [1, 1]);
        assert_eq!(kept(0, "busy"), KEPT_PER_USER_MAX - 1);

        (2..KEPT_MAX).for_each(|number| drop(attempts.begin(user(number), "crowd", 0)));
        assert_eq!(attempts.0.lock().all.len(), KEPT_MAX);
        assert_eq!(kept(0, "open"), 1);
    }
}
