//! How long a poll is held.

use std::time::Duration;

use crate::settings::Hold;

/// The caller's `wait` is a ceiling. Without one, jitter is taken off the base, never added,
/// so that the base can be set just under a proxy's timeout.
pub fn grant(hold: &Hold, wait: Option<Duration>, roll: f64) -> Duration {
    match wait {
        Some(wait) => wait.min(hold.max),
        None => hold.base - hold.jitter.min(hold.base / 2).mul_f64(roll),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted_ms(base_ms: u64, wait_ms: Option<u64>, roll: f64) -> u128 {
        let ms = Duration::from_millis;
        let hold = Hold { base: ms(base_ms), jitter: ms(2000), max: ms(55_000) };
        grant(&hold, wait_ms.map(ms), roll).as_millis()
    }

    #[test]
    fn a_wait_is_capped_and_never_jittered() {
        assert_eq!(granted_ms(25_000, Some(0), 0.9), 0);
        assert_eq!(granted_ms(25_000, Some(40_000), 0.9), 40_000);
        assert_eq!(granted_ms(25_000, Some(90_000), 0.9), 55_000);
    }

    #[test]
    fn jitter_shortens_the_base_by_half_at_most() {
        assert_eq!(granted_ms(25_000, None, 0.0), 25_000);
        assert_eq!(granted_ms(25_000, None, 0.5), 24_000);
        assert_eq!(granted_ms(1000, None, 0.5), 750);
    }
}
