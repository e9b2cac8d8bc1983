//! Finding a gateway at the URL and signing in to it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::bail;
use reqwest::Method;

use super::exchange::Exchange;
use super::obstacle::{explain, lacks_token};
use super::path::Path;
use super::probe::{Attempt, Probe, ProbeReport, Trail};
use super::suspect::Sightings;

/// Enough for the short checks, and for clocks that differ by minutes.
const TOKEN_SPARE_LIFE: Duration = Duration::from_secs(300);
/// Only the instance that took a probe knows of it, and a balancer chooses whom we ask.
const TRAIL_TRIES_PER_INSTANCE: usize = 3;
const TRAIL_TRIES_MAX: usize = 12;

pub enum Credentials {
    None,
    Given(String),
    /// From the environment, and so perhaps not meant for this URL.
    Inherited(String),
    /// Signs a token with that lifetime and no grants.
    Local(Box<dyn Fn(Duration) -> String>),
}

pub struct Contact {
    pub path: Path,
    /// A method that gets through: POST, which no cache answers, unless that is blocked.
    pub method: Method,
    pub report: ProbeReport,
    pub sightings: Sightings,
    /// The quickest that a request was answered, connecting included.
    pub latency: Duration,
    /// How far the gateway's clock is ahead of this machine's.
    pub clock_ahead_ms: i64,
    instances: RefCell<BTreeSet<String>>,
    needs_token: bool,
}

impl Contact {
    pub async fn make(
        mut path: Path,
        credentials: &Credentials,
        tell: fn(&str),
    ) -> anyhow::Result<Self> {
        let (mut method, mut probe, mut reply) = knock(&path).await;
        let needs_token = reply.json::<ProbeReport>().is_none();
        let is_gateway = reply.refusal().is_some_and(|error| lacks_token(&error));
        let is_guarded = matches!(reply.status, Some(401 | 403));
        let token = match credentials {
            Credentials::Given(token) if is_gateway || is_guarded => Some(token.clone()),
            // These go only to what has shown itself to be a gateway.
            Credentials::Inherited(token) if is_gateway => Some(token.clone()),
            Credentials::Local(sign) if is_gateway => {
                tell("Signing in with a short-lived token that grants nothing.");
                Some(sign(TOKEN_SPARE_LIFE))
            }
            Credentials::None if is_gateway => bail!(
                "the gateway at {} needs a token; pass --token with any that it accepts, or \
                 point --data or --config at its own secret",
                path.name()
            ),
            _ => None,
        };
        if let Some(token) = token {
            path.sign_in(&token)?;
            (method, probe, reply) = knock(&path).await;
        }
        let Some(report) = reply.json::<ProbeReport>() else {
            return Err(explain(&path, &reply, credentials));
        };
        if report.id != probe.id {
            bail!(
                "the gateway's reply is not to the request that was sent, so a proxy drops the \
                 query string or answers from a cache; have it pass every request on, whole"
            );
        }
        let mut contact = Self {
            sightings: Sightings::new(&reply.headers, &report.request_headers),
            instances: RefCell::default(),
            latency: Duration::MAX,
            clock_ahead_ms: 0,
            path,
            method,
            report,
            needs_token,
        };
        contact.time(&probe, &reply);
        Ok(contact)
    }

    /// Call it before any probe whose trail is wanted, since a trail belongs to its token.
    pub fn stay_for(&mut self, run: Duration, credentials: &Credentials) -> anyhow::Result<()> {
        match credentials {
            Credentials::Local(sign) if self.needs_token => {
                self.path.sign_in(&sign(run + TOKEN_SPARE_LIFE))
            }
            _ => Ok(()),
        }
    }

    /// Learns from a probe that was not held. The quickest tells most of the clock.
    pub fn time(&mut self, probe: &Probe, reply: &Exchange) {
        let Some(report) = probe.report(reply) else { return };
        self.meet(&report.instance);
        if reply.took < self.latency {
            let midway_ms = reply.sent_at_ms + crate::time::millis(reply.took / 2);
            self.latency = reply.took;
            self.clock_ahead_ms = report.server_time_ms.wrapping_sub(midway_ms).cast_signed();
        }
    }

    pub fn meet(&self, instance: &str) {
        self.instances.borrow_mut().insert(instance.into());
    }

    /// How many have answered so far.
    pub fn instances(&self) -> usize {
        self.instances.borrow().len()
    }

    pub fn hold_max(&self) -> Duration {
        Duration::from_millis(self.report.hold.max_ms.into())
    }

    pub fn hold_base(&self) -> Duration {
        Duration::from_millis(self.report.hold.base_ms.into())
    }

    /// What the gateway saw of a probe. `None` if it could not be asked.
    pub async fn trail(&self, probe: &Probe) -> Option<Vec<Attempt>> {
        for tries in 1..=TRAIL_TRIES_MAX {
            let reply = Exchange::quick(self.path.request(Method::GET, &probe.trail_route())).await;
            let trail = reply.json().filter(|trail: &Trail| trail.id == probe.id)?;
            self.meet(&trail.instance);
            if !trail.attempts.is_empty() {
                return Some(trail.attempts);
            }
            if tries >= TRAIL_TRIES_PER_INSTANCE * self.instances() {
                break;
            }
        }
        Some(Vec::new())
    }
}

/// Tries a POST, and then a GET if something other than the gateway answered that.
async fn knock(path: &Path) -> (Method, Probe, Exchange) {
    let probe = Probe::instant();
    let reply = Exchange::quick(path.request(Method::POST, &probe.route)).await;
    let is_gateways = reply.json::<ProbeReport>().is_some() || reply.refusal().is_some();
    if is_gateways || reply.status.is_none() {
        return (Method::POST, probe, reply);
    }
    let reply = Exchange::quick(path.request(Method::GET, &probe.route)).await;
    (Method::GET, probe, reply)
}
