//! How long a poll is held when nothing presses.

use std::time::Duration;

use crate::settings::Hold;

const JITTER_DEFAULT: Duration = Duration::from_secs(2);
const MIN_DEFAULT: Duration = Duration::from_secs(5);

/// The caller's `wait` is a ceiling. Without one, jitter is taken off the base, never added,
/// so that the base can be set just under a proxy's timeout.
pub fn grant(hold: &Hold, wait: Option<Duration>, roll: f64) -> Duration {
    match wait {
        Some(wait) => wait.min(hold.max),
        None => hold.base - hold.jitter.unwrap_or(JITTER_DEFAULT.min(hold.base / 2)).mul_f64(roll),
    }
}

/// The least that pressure may shorten a hold to.
pub fn floor(hold: &Hold) -> Duration {
    hold.min.unwrap_or(MIN_DEFAULT.min(hold.base))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::settings;

    fn granted_ms(changes: &[(&str, &str)], wait_ms: Option<u64>, roll: f64) -> u128 {
        grant(&settings(changes).hold, wait_ms.map(Duration::from_millis), roll).as_millis()
    }

    #[test]
    fn a_wait_is_capped_and_never_jittered() {
        assert_eq!(granted_ms(&[], Some(0), 0.9), 0);
        assert_eq!(granted_ms(&[], Some(40_000), 0.9), 40_000);
        assert_eq!(granted_ms(&[], Some(90_000), 0.9), 55_000);
    }

    #[test]
    fn jitter_only_shortens_the_base() {
        assert_eq!(granted_ms(&[], None, 0.0), 25_000);
        assert_eq!(granted_ms(&[], None, 0.5), 24_000);
        assert_eq!(granted_ms(&[("hold.jitter", "20s")], None, 0.75), 10_000);
    }

    #[test]
    fn the_defaults_make_way_for_a_short_base() {
        let short = [("hold.base", "1s")];
        assert_eq!(granted_ms(&short, None, 0.5), 750);
        assert_eq!(floor(&settings(&short).hold), Duration::from_secs(1));
    }
}
