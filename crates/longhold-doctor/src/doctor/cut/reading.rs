//! From how the holds ended to the limit that explains it. Nothing here does I/O.

use std::time::Duration;

use crate::doctor::ladder::{Climb, Ending, Hold, lateness};
use crate::doctor::probe::Fate;
use crate::platform::Timer;
use crate::time::millis;

/// What fails sooner was refused, and not timed out.
const TIMER_MIN: Duration = Duration::from_millis(300);
/// A client that hears of a cut this much later than the gateway did was kept waiting by retries.
const NEWS_DELAY_MAX: Duration = Duration::from_millis(700);

pub enum Limit<'a> {
    None,
    /// Holds that began at different times were cut at this one age.
    At {
        age: Duration,
        cut: Vec<&'a Hold>,
        survivors: usize,
    },
    /// Longer holds lose their replies, and nothing tells when they were dropped.
    Between {
        passed: Duration,
        failed: Duration,
        lost: Vec<&'a Hold>,
    },
    /// Holds failed in a way that no timer explains.
    Unsteady {
        failed: usize,
        of: usize,
    },
    /// The longest holds never reached the gateway.
    Untested,
}

pub struct Reading<'a> {
    pub silent: Limit<'a>,
    pub beating: Limit<'a>,
    tolerance: Duration,
}

impl<'a> Reading<'a> {
    pub fn of(climb: &'a Climb) -> Self {
        let tolerance = lateness(climb.top) / 2;
        let limit = |beats| {
            let holds = climb.holds.iter().filter(|hold| hold.rung.beats == beats);
            let holds: Vec<_> = holds.filter(|hold| !hold.was_turned_away()).collect();
            Limit::of(&holds, climb.top, tolerance)
        };
        Self { silent: limit(false), beating: limit(true), tolerance }
    }

    /// The limit that polls meet, and its kind of timer.
    pub fn limit(&self) -> (&Limit<'a>, Timer) {
        let (Some((low, high)), beating) = (self.silent.span(), &self.beating) else {
            return (&self.silent, Timer::Unknown);
        };
        let Some((beating_low, beating_high)) = beating.span() else {
            let is_idle = matches!(beating, Limit::None);
            return (&self.silent, if is_idle { Timer::Idle } else { Timer::Unknown });
        };
        if beating_low > high + self.tolerance {
            return (&self.silent, Timer::Idle);
        }
        // Heartbeats that a layer holds back reset no timer beyond it.
        let were_heard = beating.failures().iter().any(|hold| hold.reply.first_byte.is_some());
        match (&self.silent, beating) {
            _ if !were_heard || beating_high + self.tolerance < low => {
                (&self.silent, Timer::Unknown)
            }
            // A limit on writing shows only when something is written.
            (Limit::Between { .. }, Limit::At { .. }) => (beating, Timer::Total),
            _ => (&self.silent, Timer::Total),
        }
    }

    /// A limit that holds with heartbeats meet, other than that of [`Self::limit`].
    pub fn stream_limit(&self) -> Option<Duration> {
        let (low, high) = self.beating.span()?;
        let is_apart = |(silent_low, silent_high): (Duration, Duration)| {
            low > silent_high + self.tolerance || high + self.tolerance < silent_low
        };
        self.silent.span().is_none_or(is_apart).then_some(high)
    }

    /// One outage could look the same, so a second round has to agree.
    pub fn is_in_doubt(&self) -> bool {
        !self.has_timer() && !self.is_clean() && !self.is_untested()
    }

    pub fn has_timer(&self) -> bool {
        match self.limit().0 {
            Limit::At { .. } => true,
            Limit::None => matches!(self.beating, Limit::At { .. }),
            _ => false,
        }
    }

    pub fn is_clean(&self) -> bool {
        matches!((&self.silent, &self.beating), (Limit::None, Limit::None | Limit::Untested))
    }

    pub fn is_untested(&self) -> bool {
        matches!(self.silent, Limit::Untested)
    }

    pub fn bracket(&self) -> Option<(Duration, Duration)> {
        self.silent.span()
    }
}

impl<'a> Limit<'a> {
    fn of(holds: &[&'a Hold], top: Duration, tolerance: Duration) -> Self {
        let (answered, failed): (Vec<&Hold>, Vec<&Hold>) =
            holds.iter().partition(|hold| hold.ending == Ending::Answered);
        let passed = answered.iter().map(|hold| hold.rung.wait).max().unwrap_or_default();
        let Some(shortest_failed) = failed.iter().map(|hold| hold.rung.wait).min() else {
            return if passed == top { Self::None } else { Self::Untested };
        };
        let is_ordered = passed < shortest_failed;
        let timer = common_age(&failed, tolerance);
        // A shorter hold that failed too shows that the age is a multiple of the real limit.
        if let Some((age, cut)) = timer.filter(|(age, _)| shortest_failed + tolerance > *age) {
            let survivors = answered.iter().filter(|it| it.rung.wait > age + tolerance).count();
            return Self::At { age, cut, survivors };
        }
        let is_undated = |hold: &&Hold| hold.cut_age().is_none_or(|age| age > shortest_failed);
        if is_ordered && failed.iter().all(is_undated) && failed.iter().any(|it| it.rung.is_late) {
            return Self::Between { passed, failed: shortest_failed, lost: failed };
        }
        Self::Unsteady { failed: failed.len(), of: holds.len() }
    }

    /// The least and the most that the limit can be.
    pub fn span(&self) -> Option<(Duration, Duration)> {
        match self {
            Self::At { age, .. } => Some((*age, *age)),
            Self::Between { passed, failed, .. } => Some((*passed, *failed)),
            _ => None,
        }
    }

    pub fn failures(&self) -> &[&'a Hold] {
        match self {
            Self::At { cut: holds, .. } | Self::Between { lost: holds, .. } => holds,
            _ => &[],
        }
    }
}

/// The earliest age at which both an early and a late hold were cut, and all that were cut then.
fn common_age<'a>(failed: &[&'a Hold], tolerance: Duration) -> Option<(Duration, Vec<&'a Hold>)> {
    let mut dated: Vec<_> =
        failed.iter().filter_map(|hold| Some((hold.cut_age()?, *hold))).collect();
    dated.sort_by_key(|(age, _)| *age);
    (0..dated.len()).find_map(|first| {
        let group = dated[first..].iter().take_while(|(age, _)| *age < dated[first].0 + tolerance);
        let (ages, holds): (Vec<_>, Vec<&Hold>) = group.copied().unzip();
        let has = |is_late| holds.iter().any(|hold| hold.rung.is_late == is_late);
        // A busy machine only ever adds to an age, so a low one is the truest.
        (has(false) && has(true)).then(|| (rounded(ages[ages.len() / 4]), holds))
    })
}

/// To a tenth of a second. A long limit that is near a whole second is taken to be that.
fn rounded(age: Duration) -> Duration {
    let nearest = |step: u64| (millis(age) + step / 2) / step * step;
    let is_whole = age.as_secs() >= 9 && nearest(1000).abs_diff(millis(age)) <= 250;
    Duration::from_millis(nearest(if is_whole { 1000 } else { 100 }))
}

impl Hold {
    pub fn was_turned_away(&self) -> bool {
        self.ending == Ending::TurnedAway
            || (self.ending != Ending::Answered && self.age < TIMER_MIN)
    }

    /// When this hold was first cut, if anything tells.
    fn cut_age(&self) -> Option<Duration> {
        let at_gateway = match self.attempts[..] {
            [first, ..] if first.outcome == Fate::Closed => Some(first.duration_ms),
            [first, second, ..] => Some(second.started_ms.saturating_sub(first.started_ms)),
            _ => None,
        };
        let at_gateway = at_gateway.map(Duration::from_millis);
        match at_gateway.filter(|age| *age >= TIMER_MIN && *age < self.rung.wait) {
            Some(age) if age + NEWS_DELAY_MAX < self.age => Some(age),
            Some(_) => Some(self.age),
            // What fails as the gateway answers was dropped at some unknown time before.
            None => Some(self.age).filter(|_| self.reply.took < self.rung.wait),
        }
    }

    /// How often a proxy sent it, given that each attempt lasts `limit`.
    pub fn tries(&self, limit: Duration) -> usize {
        let by_time = self.age.div_duration_f64(limit.max(TIMER_MIN));
        let is_multiple = self.ending == Ending::Status && (by_time - by_time.round()).abs() < 0.15;
        // Attempts that went to other instances are not in the trail.
        self.attempts.len().max(if is_multiple && !self.rung.by_post {
            by_time.round() as usize
        } else {
            1
        })
    }
}
