//! A histogram of durations that costs two atomic adds to feed.
//!
//! Each bucket keeps its sum, and a quantile is its bucket's mean. Holds bunch at a few values,
//! which then come out exactly; anything else is within a sixteenth.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;

/// The first buckets are 32 µs wide, and each doubling after those has 16, up to 71 minutes.
const FINEST_BITS: u32 = 5;
const STEP_BITS: u32 = 4;
const BUCKETS: usize = ((u32::BITS - FINEST_BITS - STEP_BITS + 1) << STEP_BITS) as usize;

pub struct Spread([Bucket; BUCKETS]);

#[derive(Default)]
struct Bucket {
    count: AtomicU64,
    micros: AtomicU64,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    pub count: u64,
    pub mean_ms: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Default for Spread {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Bucket::default()))
    }
}

impl Spread {
    pub fn add(&self, duration: Duration) {
        let micros = u32::try_from(duration.as_micros()).unwrap_or(u32::MAX);
        let units = micros >> FINEST_BITS;
        let doublings = units.checked_ilog2().unwrap_or(0).saturating_sub(STEP_BITS);
        let bucket = &self.0[((doublings << STEP_BITS) + (units >> doublings)) as usize];
        bucket.count.fetch_add(1, Relaxed);
        bucket.micros.fetch_add(micros.into(), Relaxed);
    }

    pub fn clear(&self) {
        for bucket in &self.0 {
            bucket.count.store(0, Relaxed);
            bucket.micros.store(0, Relaxed);
        }
    }
}

impl Summary {
    pub fn of<'a>(spreads: impl Iterator<Item = &'a Spread>) -> Self {
        let (mut counts, mut sums) = ([0; BUCKETS], [0; BUCKETS]);
        for (index, bucket) in spreads.flat_map(|spread| spread.0.iter().enumerate()) {
            counts[index] += bucket.count.load(Relaxed);
            sums[index] += bucket.micros.load(Relaxed);
        }
        let count: u64 = counts.iter().sum();
        let mean_ms = |micros: u64, count: u64| micros as f64 / count.max(1) as f64 / 1000.0;
        let percentile = |percent: u64| {
            let mut below = 0;
            let place = counts.iter().position(|in_bucket| {
                below += in_bucket;
                100 * below >= percent * count
            });
            place.map_or(0.0, |place| mean_ms(sums[place], counts[place]))
        };
        let (p50_ms, p99_ms) = (percentile(50), percentile(99));
        Self { count, mean_ms: mean_ms(sums.iter().sum(), count), p50_ms, p99_ms }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn summary(durations: impl IntoIterator<Item = Duration>) -> Summary {
        let spread = Spread::default();
        durations.into_iter().for_each(|duration| spread.add(duration));
        Summary::of([&spread].into_iter())
    }

    #[test]
    fn bunched_values_are_exact_and_the_extremes_fit() {
        let seconds = [[30; 98].as_slice(), &[55, 55]].concat();
        let expected = Summary { count: 100, mean_ms: 30_500.0, p50_ms: 30e3, p99_ms: 55e3 };
        assert_eq!(summary(seconds.into_iter().map(Duration::from_secs)), expected);
        assert_eq!(summary([]), Summary::default());
        assert_eq!(summary([Duration::ZERO, Duration::MAX]).count, 2);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn the_median_is_within_a_sixteenth(
            mut all_ms in prop::collection::vec(1..3_600_000u64, 1..200),
        ) {
            let found = summary(all_ms.iter().copied().map(Duration::from_millis)).p50_ms;
            all_ms.sort_unstable();
            let median = all_ms[(all_ms.len() - 1) / 2] as f64;
            prop_assert!((found - median).abs() <= median / 16.0);
        }
    }
}
