//! Limits on how many polls may be parked at once.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use longhold_protocol::{ApiError, ErrorCode, Tenant};
use parking_lot::Mutex;

use crate::Settings;
use crate::policy::{pressure, retry};
use crate::settings::{Limits, Pressure};
use crate::telemetry::{Metrics, Shed};

/// Tells apart the users of all tenants.
pub type UserId = [u8; 16];

pub struct Seats {
    counts: Mutex<Counts>,
    limits: Limits,
    sockets: usize,
    pressure: Pressure,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Counts {
    total: usize,
    /// Connections with a poll parked on them.
    sockets: usize,
    by_tenant: HashMap<Tenant, usize>,
    by_user: HashMap<UserId, usize>,
}

/// Counts the polls parked on an HTTP/2 connection, which need only one descriptor in all.
#[derive(Default)]
pub struct SharedSocket(AtomicUsize);

/// Whoever wants a seat.
pub trait Guest {
    fn tenant(&self) -> &Tenant;
    fn user(&self) -> Option<UserId>;
    /// `None` for a connection that carries one request at a time.
    fn socket(&self) -> Option<&SharedSocket>;
}

#[must_use = "dropping this frees the seat"]
pub struct Seat<'a, G: Guest> {
    seats: &'a Seats,
    guest: &'a G,
}

impl Seats {
    pub fn new(settings: &Settings, metrics: Arc<Metrics>) -> Self {
        Self {
            counts: Mutex::default(),
            limits: settings.limits.clone(),
            sockets: settings.sockets,
            pressure: settings.pressure.clone(),
            metrics,
        }
    }

    pub fn take<'a, G: Guest>(&'a self, guest: &'a G) -> Result<Seat<'a, G>, ApiError> {
        let (tenant, limits) = (guest.tenant(), &self.limits);
        let when_full = self.pressure.retry_min..self.pressure.retry_max;
        let counts = &mut *self.counts.lock();
        let of_user = guest.user().and_then(|user| counts.by_user.get(&user));
        if of_user >= Some(&limits.waiters_per_user) {
            self.metrics.shed(Shed::UserWaiters);
            return Err(too_many("user", limits.waiters_per_user, retry::SOON));
        }
        if counts.by_tenant.get(tenant) >= Some(&limits.waiters_per_tenant) {
            self.metrics.shed(Shed::TenantWaiters);
            return Err(too_many("tenant", limits.waiters_per_tenant, when_full));
        }
        if pressure::should_shed(&self.pressure, self.occupancy_of(counts, guest.socket())) {
            self.metrics.shed(Shed::Waiters);
            let message = "the gateway has no room to hold another poll (limits.waiters, or its \
                           open-file limit); try again later";
            return Err(retry::later(ErrorCode::Overloaded, message, when_full));
        }
        counts.total += 1;
        if guest.socket().is_none_or(|shared| shared.0.fetch_add(1, Relaxed) == 0) {
            counts.sockets += 1;
        }
        *counts.by_tenant.entry(tenant.clone()).or_default() += 1;
        if let Some(user) = guest.user() {
            *counts.by_user.entry(user).or_default() += 1;
        }
        Ok(Seat { seats: self, guest })
    }

    pub fn taken(&self) -> usize {
        self.counts.lock().total
    }

    /// The share in use of whatever a new poll on `socket` would need.
    pub fn occupancy(&self, socket: Option<&SharedSocket>) -> f64 {
        self.occupancy_of(&self.counts.lock(), socket)
    }

    fn occupancy_of(&self, counts: &Counts, socket: Option<&SharedSocket>) -> f64 {
        let seats = counts.total as f64 / self.limits.waiters as f64;
        if socket.is_some_and(|shared| shared.0.load(Relaxed) > 0) {
            return seats;
        }
        seats.max(counts.sockets as f64 / self.sockets as f64)
    }
}

impl<G: Guest> Drop for Seat<'_, G> {
    fn drop(&mut self) {
        let (counts, guest) = (&mut *self.seats.counts.lock(), self.guest);
        counts.total -= 1;
        if guest.socket().is_none_or(|shared| shared.0.fetch_sub(1, Relaxed) == 1) {
            counts.sockets -= 1;
        }
        count_down(&mut counts.by_tenant, guest.tenant().clone());
        if let Some(user) = guest.user() {
            count_down(&mut counts.by_user, user);
        }
    }
}

fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) {
    if let Entry::Occupied(mut count) = counts.entry(key) {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}

fn too_many(who: &str, limit: usize, window: Range<Duration>) -> ApiError {
    let message = format!(
        "this {who} already has {limit} polls waiting (limits.waiters_per_{who}); \
         follow many channels with one poll, or try again later"
    );
    retry::later(ErrorCode::TooManyWaiters, message, window)
}
