//! One run: a storm of faults, and then a calm in which everyone must catch up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jsonwebtoken::{EncodingKey, Header};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::disk::Disk;
use super::fleet::Host;
use super::follower::Follower;
use super::ledger::Audience;
use super::plan::{CHANNELS, Plan, SECRET, TENANTS};
use super::publisher::Publisher;
use super::story::{Ending, Story, Verdict, pick};
use super::{nemesis, streamer};

const POLLERS: usize = 3;
/// For the longest backoff, hold and hang that a storm can leave behind.
const RECOVERY_MAX: Duration = Duration::from_secs(300);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub struct World {
    pub plan: Plan,
    pub story: Arc<Story>,
    pub disk: Arc<Disk>,
    pub hosts: Vec<Host>,
}

impl World {
    pub fn any_host(&self) -> &Host {
        &self.hosts[fastrand::usize(..self.hosts.len())]
    }

    pub async fn start(&self, host: &Host) {
        host.start(&self.plan, &self.story, &self.disk).await;
    }

    /// Many of these end during a hold.
    pub fn token(&self, Audience { tenant, patterns }: Audience) -> String {
        let expiry = self.any_host().clock.now_ms() / 1000 + pick([2, 5, 3600]);
        let access = json!({"tenant": tenant, "subscribe": patterns, "publish": patterns});
        let claims = json!({"exp": expiry, "longhold": access});
        let key = EncodingKey::from_secret(SECRET.as_bytes()).unwrap();
        jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap()
    }
}

pub async fn run(is_told: bool) -> Ending {
    let (plan, story) = (Plan::draw(), Arc::new(Story::begin(is_told)));
    story.tell(format_args!("{plan:?}"));
    let hosts = (0..plan.gateways).map(|_| Host::new(Arc::clone(&story))).collect();
    let disk = Arc::new(Disk::new(Arc::clone(&story)));
    let world = Arc::new(World { plan, story: Arc::clone(&story), disk, hosts });
    for host in &world.hosts {
        world.start(host).await;
    }
    let pollers: Vec<_> = (0..POLLERS).map(|_| Follower::new(&world)).collect();
    let followers = [&pollers[..], &[Follower::new(&world)]].concat();
    let mut following: tokio::task::JoinSet<()> = pollers.into_iter().map(Follower::run).collect();
    following.spawn(streamer::run(followers[POLLERS].clone()));
    tokio::select! {
        biased;
        () = story.breached() => {}
        Some(Err(panic)) = following.join_next() => std::panic::resume_unwind(panic.into_panic()),
        verdict = storm_and_calm(&world, &followers) => story.check(verdict),
    }
    story.end()
}

async fn storm_and_calm(world: &Arc<World>, followers: &[Follower]) -> Verdict {
    let tenants = [TENANTS[0], TENANTS[1], pick(TENANTS)];
    let publishing = tenants.map(|it| tokio::spawn(Publisher::new(world, it).run_until_calm()));
    nemesis::rage(world).await;
    nemesis::relent(world).await;
    for publisher in join_all(publishing).await {
        publisher.unwrap();
    }
    // Without a seat, a poll from a cursor is still given what is waiting for it. Others are not.
    let mut served = followers.to_vec();
    if world.plan.is_crowded {
        served.truncate(POLLERS);
        served.retain(Follower::has_saved);
    }
    deliver(world, &served).await?;
    // By now they are parked, so this shows that they are woken.
    deliver(world, &served).await
}

/// Publishes to every channel, and waits until everyone has everything.
async fn deliver(world: &Arc<World>, followers: &[Follower]) -> Verdict {
    let publish = async {
        for tenant in TENANTS {
            Publisher::new(world, tenant).publish(&CHANNELS).await;
        }
    };
    timeout(RECOVERY_MAX, publish).await.map_err(|_| "promise 1: publishing never resumed")?;
    let laggard = || followers.iter().find(|follower| !follower.is_up_to_date());
    let caught_up = async {
        while laggard().is_some() {
            sleep(LOOK_INTERVAL).await;
        }
    };
    let _judged_below = timeout(RECOVERY_MAX, caught_up).await;
    laggard().map_or(Ok(()), |follower| {
        let (audience, reached) = (follower.audience, follower.reached());
        Err(format!("promise 2: {audience:?} is still at {reached:?} after {RECOVERY_MAX:?}"))
    })
}
