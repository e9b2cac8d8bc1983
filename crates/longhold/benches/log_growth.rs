//! Whether memory and the cost of resuming stay flat as the log grows. Linux only.
//!
//! Run it with `cargo bench -p longhold --bench log_growth`. Under `cargo test` it makes the
//! same checks on a tiny log.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/binary/support/mod.rs"]
mod support;

use std::env;
use std::time::{Duration, Instant};

use support::api::{Api, padded};
use support::gateway::Gateway;

const CHANNELS: usize = 1000;
const EVENT_BYTES: usize = 200;
const BATCH_EVENTS: usize = 1000;
const PAGE_EVENTS: usize = 100;

fn main() {
    let is_benchmark = env::args().any(|arg| arg == "--bench");
    let (sizes, polls) = if is_benchmark { ([100_000, 1_000_000], 101) } else { ([1000, 3000], 1) };
    let gateway = Gateway::start();
    let mut ids = Vec::new();
    for size in sizes {
        while ids.len() < size {
            let batch = ids.len()..ids.len() + BATCH_EVENTS;
            ids.extend(gateway.api.publish_batch(batch.map(|n| (channel(n), data(n)))));
        }
        println!("{size} events of {EVENT_BYTES} bytes on {CHANNELS} channels");
        println!("  resident after publishing: {:.1} MiB", resident_mib(&gateway));
        println!("  {:<10} {:<8} {:>6} {:>10}", "resume at", "channel", "events", "median");
        for (place, after) in [("first", 0), ("middle", size / 2), ("near last", size - 101)] {
            // The last event's channel, so that no page is empty.
            for pattern in [channel(size - 1), "*".into()] {
                let (events, median) = measure(&gateway.api, &ids, after, &pattern, polls);
                let ms = median.as_secs_f64() * 1000.0;
                println!("  {place:<10} {pattern:<8} {events:>6} {ms:>7.2} ms");
            }
        }
        println!("  resident after reading: {:.1} MiB\n", resident_mib(&gateway));
    }
}

fn channel(event: usize) -> String {
    format!("c{}", event % CHANNELS)
}

fn data(event: usize) -> String {
    padded(event, EVENT_BYTES)
}

/// Polls from just after event number `after`. Returns the page's length and the median time.
fn measure(
    api: &Api,
    ids: &[String],
    after: usize,
    pattern: &str,
    polls: usize,
) -> (usize, Duration) {
    let expected: Vec<_> = (after + 1..ids.len())
        .filter(|&n| pattern == "*" || channel(n) == pattern)
        .take(PAGE_EVENTS)
        .map(|n| (ids[n].clone(), channel(n), data(n)))
        .collect();
    let query = format!("channel={pattern}&limit={PAGE_EVENTS}&after={}", ids[after]);
    let timed_poll = |_| {
        let began = Instant::now();
        let reply = api.poll(&query);
        let took = began.elapsed();
        let events = reply.page().events.into_iter();
        let got: Vec<_> = events.map(|it| (it.id, it.channel, it.data.get().to_owned())).collect();
        assert!(got == expected, "{query} gave {} events that are not the expected", got.len());
        took
    };
    let mut times: Vec<_> = (0..polls).map(timed_poll).collect();
    times.sort();
    (expected.len(), times[polls / 2])
}

fn resident_mib(gateway: &Gateway) -> f64 {
    gateway.process.resident_kib() as f64 / 1024.0
}
