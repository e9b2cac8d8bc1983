//! Whether random values cover their range.

use std::ops::RangeInclusive;

const PARTS: usize = 10;

/// Asserts that all values are in `range`, and that each tenth of it has at least half of its
/// share. With a thousand values or more, chance does not fail this.
#[track_caller]
pub fn assert_spread(what: &str, values: impl Iterator<Item = u64>, range: RangeInclusive<u64>) {
    let width = range.end() - range.start() + 1;
    let mut counts = [0; PARTS];
    for value in values {
        assert!(range.contains(&value), "{what}: {value} is outside {range:?}");
        counts[(value - range.start()) as usize * PARTS / width as usize] += 1;
    }
    println!("{what}, by tenths of {range:?}: {counts:?}");
    let least = (counts.iter().sum::<usize>() / PARTS / 2).max(1);
    assert!(counts.iter().all(|count| *count >= least), "{what} are bunched: {counts:?}");
}
