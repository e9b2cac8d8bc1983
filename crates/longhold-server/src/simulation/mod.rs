//! Real gateways and the real Rust client on a simulated clock, disk and network.
//!
//! One thread runs everything, and one seed decides every choice, so a run can be replayed. A
//! [`ledger`] of what was committed judges all that is acknowledged, sent and handled.

mod disk;
mod fleet;
mod follower;
mod ledger;
mod link;
mod nemesis;
mod network;
mod plan;
mod publisher;
mod referee;
mod story;
mod streamer;
mod world;

use std::ops::Range;

use story::{Ending, Tally};

const QUICK_BATCH: Range<u64> = 0..150;

/// Each must happen in a batch, or the batch proves less than it seems to.
const EXPECTED: &[&str] = &[
    "dropped wakeup",
    "repeated wakeup",
    "failed commit",
    "ambiguous commit",
    "late commit",
    "full disk",
    "store outage",
    "hung store",
    "gateway crash",
    "drain",
    "restore",
    "trim",
    "clock step",
    "lost request",
    "repeated request",
    "cut hold",
    "lost reply",
    "cut reply",
    "black hole",
    "client crash",
    "failed handler",
    "failed save",
    "event handled",
    "event streamed",
    "publish acknowledged",
    "publish refused",
    "hold timed out",
    "410 for retention",
    "410 for an unknown log",
];

fn run(seed: u64, is_told: bool) -> Ending {
    // The gateway and the client take their jitter from this generator too.
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(world::run(is_told))
}

/// One seed, or a range such as `0..100000`.
fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return QUICK_BATCH };
    let number = |text: &str| -> u64 {
        text.trim().parse().expect("SIMULATION_SEEDS is a seed such as 7, or a range such as 0..99")
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn the_four_promises_hold() {
    let seeds = chosen_seeds();
    let (count, mut tally) = (seeds.clone().count(), Tally::new());
    assert!(count > 0, "SIMULATION_SEEDS is an empty range");
    for seed in seeds {
        let replay =
            format!("SIMULATION_SEEDS={seed} cargo test -p longhold-server --lib promises");
        let ending = std::panic::catch_unwind(|| run(seed, count == 1))
            .unwrap_or_else(|_| panic!("seed {seed} panicked; replay it with\n  {replay}"));
        ending.lines.iter().for_each(|line| println!("{line}"));
        if let Some(breach) = ending.breach {
            panic!("seed {seed}: {breach}\nreplay it with\n  {replay}");
        }
        ending.tally.into_iter().for_each(|(what, times)| *tally.entry(what).or_default() += times);
    }
    tally.iter().for_each(|(what, times)| println!("{times:>10}  {what}"));
    if count >= QUICK_BATCH.count() {
        let missing: Vec<_> = EXPECTED.iter().filter(|what| !tally.contains_key(*what)).collect();
        assert!(missing.is_empty(), "no run had any of {missing:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let stories: Vec<_> = (0..8).map(|seed| run(seed, true).lines).collect();
    for (seed, story) in (0..).zip(&stories) {
        assert_eq!(&run(seed, true).lines, story, "seed {seed}");
    }
    assert_ne!(stories[0], stories[1]);
}
