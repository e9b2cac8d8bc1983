//! Limits on how many polls may be parked at once.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use longhold_protocol::{ApiError, ErrorCode, Tenant};
use parking_lot::Mutex;

use crate::policy::retry;
use crate::settings::Limits;

#[derive(Default)]
pub struct Seats(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    total: usize,
    by_tenant: HashMap<Tenant, usize>,
    by_user: HashMap<(Tenant, Arc<str>), usize>,
}

#[must_use = "dropping this frees the seat"]
pub struct Seat<'a> {
    seats: &'a Seats,
    tenant: &'a Tenant,
    user: Option<&'a Arc<str>>,
}

impl Seats {
    pub fn take<'a>(
        &'a self,
        tenant: &'a Tenant,
        user: Option<&'a Arc<str>>,
        limits: &Limits,
    ) -> Result<Seat<'a>, ApiError> {
        let user_key = user.map(|user| (tenant.clone(), Arc::clone(user)));
        let counts = &mut *self.0.lock();
        let of_user = user_key.as_ref().and_then(|key| counts.by_user.get(key));
        if of_user >= Some(&limits.waiters_per_user) {
            return Err(too_many("user", limits.waiters_per_user));
        }
        if counts.by_tenant.get(tenant) >= Some(&limits.waiters_per_tenant) {
            return Err(too_many("tenant", limits.waiters_per_tenant));
        }
        if counts.total >= limits.waiters {
            let message = format!(
                "the gateway holds its limit of {} polls (limits.waiters); try again later",
                limits.waiters
            );
            return Err(retry::later(ErrorCode::Overloaded, message, retry::WHEN_FULL));
        }
        counts.total += 1;
        *counts.by_tenant.entry(tenant.clone()).or_default() += 1;
        if let Some(key) = user_key {
            *counts.by_user.entry(key).or_default() += 1;
        }
        Ok(Seat { seats: self, tenant, user })
    }

    pub fn taken(&self) -> usize {
        self.0.lock().total
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let counts = &mut *self.seats.0.lock();
        counts.total -= 1;
        count_down(&mut counts.by_tenant, self.tenant.clone());
        if let Some(user) = self.user {
            count_down(&mut counts.by_user, (self.tenant.clone(), Arc::clone(user)));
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

fn too_many(who: &str, limit: usize) -> ApiError {
    let message = format!(
        "this {who} already has {limit} polls waiting (limits.waiters_per_{who}); \
         follow many channels with one poll, or try again later"
    );
    retry::later(ErrorCode::TooManyWaiters, message, retry::SOON)
}
