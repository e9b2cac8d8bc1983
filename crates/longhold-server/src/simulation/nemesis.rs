//! The faults that strike a whole machine, one after another.

use tokio::time::{Instant, sleep};

use super::fleet::Host;
use super::story::{pick, up_to_ms};
use super::world::World;

/// Two clocks stay within the day for which an idempotency key is remembered.
const SKEWS_MS: [i64; 7] = [0, -3000, 3000, -600_000, 600_000, -36_000_000, 36_000_000];

pub async fn rage(world: &World) {
    for _ in 0..fastrand::usize(8..32) {
        sleep(up_to_ms(600)).await;
        let host = world.any_host();
        match host.link() {
            Some(_) => strike(world, host).await,
            None => world.start(host).await,
        }
    }
}

async fn strike(world: &World, host: &Host) {
    let (story, link) = (&world.story, host.link().expect("it is running"));
    if story.strikes("gateway crash", 0.08) {
        host.crash();
    } else if story.strikes("drain", 0.04) {
        host.drain().await;
    } else if story.strikes("restore", 0.03) {
        // A database can fail over to a standby that is behind. A file is put back by hand.
        if !world.plan.is_shared {
            host.crash();
        }
        world.disk.restore(world.plan.is_shared);
    } else if story.strikes("clock step", 0.06) {
        host.set_skew_ms(pick(SKEWS_MS));
    } else if story.strikes("store outage", 0.05) {
        link.condition.lock().away_until = Instant::now() + up_to_ms(3000);
    } else if story.strikes("full disk", 0.03) {
        link.condition.lock().full_until = Instant::now() + up_to_ms(2000);
    }
}

/// Puts right whatever does not pass by itself.
pub async fn relent(world: &World) {
    world.story.calm_down();
    for host in &world.hosts {
        host.set_skew_ms(0);
        if host.link().is_none() {
            world.start(host).await;
        }
    }
}
