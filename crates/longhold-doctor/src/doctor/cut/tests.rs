//! Paths that no proxy at hand can be made into.

use super::*;
use crate::doctor::exchange::Exchange;
use crate::doctor::ladder::{Ladder, Rung, lateness};

const TOP: Duration = Duration::from_secs(57);

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// `fate` gives how and at what age a hold fails, if it does.
fn climb(ladder: &Ladder, mut fate: impl FnMut(Rung) -> Option<(Ending, Duration)>) -> Climb {
    let hold = |rung: Rung| {
        let (ending, age) = fate(rung).unwrap_or((Ending::Answered, rung.wait));
        let first_byte = rung.beats.then_some(seconds(0.2));
        let reply = Exchange { took: age, first_byte, ..Exchange::default() };
        Hold { rung, ending, age, reply, attempts: Vec::new() }
    };
    Climb {
        top: TOP,
        holds: ladder.rungs(true).into_iter().map(hold).collect(),
        ..Climb::default()
    }
}

fn ladder() -> Ladder {
    Ladder::new(TOP, seconds(55.0), true)
}

fn cut_at(age: Duration, rung: Rung) -> Option<(Ending, Duration)> {
    (rung.wait > age).then_some((Ending::Status, age))
}

#[test]
fn any_timer_is_found_through_noise() {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..500 {
        let (limit, is_total) = (seconds(0.5 + 55.0 * random.f64()), random.bool());
        let climb = climb(&ladder(), |rung| {
            let noisy = limit + seconds(0.2 * random.f64());
            cut_at(noisy, rung).filter(|_| is_total || !rung.beats)
        });
        let reading = Reading::of(&climb);
        let (found, timer) = reading.limit();
        assert!(found.span().unwrap().0.abs_diff(limit) < seconds(0.5), "{limit:?}");
        assert_eq!(timer, if is_total { Timer::Total } else { Timer::Idle });
        assert!(!reading.is_in_doubt() && reading.stream_limit().is_none());
    }
}

#[test]
fn an_outage_is_never_taken_for_a_timer() {
    for moment in 1..60 {
        let climb = climb(&ladder(), |rung| {
            let start = if rung.is_late { lateness(TOP) } else { Duration::ZERO };
            cut_at(seconds(moment.into()).checked_sub(start)?, rung)
        });
        let reading = Reading::of(&climb);
        assert!(reading.is_in_doubt() && reading.limit().0.span().is_none(), "at {moment} s");
    }
}

#[test]
fn a_second_round_narrows_a_silent_drop_to_half_a_second() {
    let limit = seconds(31.3);
    let fate =
        |rung: Rung| (rung.wait > limit && !rung.beats).then_some((Ending::Silence, seconds(62.0)));
    let mut ladder = ladder();
    let first = climb(&ladder, fate);
    assert!(Reading::of(&first).is_in_doubt());

    ladder.focus(Reading::of(&first).bracket());
    let second = climb(&ladder, fate);
    let reading = Reading::of(&second);
    let (low, high) = reading.bracket().unwrap();
    assert!((low..high).contains(&limit) && high - low < seconds(0.5), "{low:?} to {high:?}");
    assert_eq!(reading.limit().1, Timer::Idle);
}

#[test]
fn retries_are_seen_through_without_the_gateways_help() {
    let climb = climb(&ladder(), |rung| {
        let tries = if rung.by_post { 1 } else { 3 };
        cut_at(seconds(10.0), rung)
            .map(|(ending, age)| (ending, age * tries))
            .filter(|_| !rung.beats)
    });
    assert_eq!(Reading::of(&climb).limit().0.span().unwrap().0, seconds(10.0));
    assert_eq!(
        climb
            .holds
            .iter()
            .filter(|it| it.ending == Ending::Status)
            .map(|it| it.tries(seconds(10.0)))
            .max(),
        Some(3)
    );
}

#[test]
fn a_total_timer_behind_an_idle_one_is_found_too() {
    let climb =
        climb(&ladder(), |rung| cut_at(seconds(if rung.beats { 30.0 } else { 10.0 }), rung));
    let reading = Reading::of(&climb);
    assert_eq!((reading.limit().1, reading.stream_limit()), (Timer::Idle, Some(seconds(30.0))));
}

#[test]
fn holds_that_are_refused_test_nothing() {
    let refuse = |above: f64| {
        climb(&ladder(), |rung| {
            (rung.wait > seconds(above)).then_some((Ending::Status, seconds(0.01)))
        })
    };
    assert!(Reading::of(&refuse(20.0)).is_untested());
    assert!(Reading::of(&refuse(60.0)).is_clean());
}
