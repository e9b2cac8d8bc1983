//! Who waits for what.
//!
//! A publish costs one lookup for its channel and one for each length of prefix in use,
//! however many waiters it does not concern.

mod seats;

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Context, Poll, Waker};

use longhold_protocol::{Cursor, Tenant};
use slab::Slab;

pub use seats::Seats;

use crate::store::{ChannelKey, Interest};

#[derive(Clone, Copy)]
pub struct WaiterId(usize);

#[derive(Default)]
pub struct Hub {
    waiters: Slab<Waiter>,
    subscriptions: BTreeSet<(ChannelKey, usize)>,
    /// How many prefixes of each length are subscribed to.
    prefix_lengths: BTreeMap<usize, usize>,
}

#[derive(Default)]
struct Waiter {
    waker: Option<Waker>,
    /// Set by the first wake: nothing concerned this waiter up to here.
    quiet_until: Option<Cursor>,
}

impl Waiter {
    fn wake(&mut self, quiet_until: Cursor) -> Option<Waker> {
        self.quiet_until.get_or_insert(quiet_until);
        self.waker.take()
    }
}

/// Waiters to be woken once the hub's lock is released.
#[must_use]
#[derive(Default)]
pub struct Wakeups(Vec<Waker>);

impl Wakeups {
    pub fn send(self) {
        self.0.into_iter().for_each(Waker::wake);
    }
}

impl Hub {
    pub fn subscribe(&mut self, interest: &Interest) -> WaiterId {
        let id = self.waiters.insert(Waiter::default());
        for pattern in interest.channels.patterns() {
            self.subscriptions.insert((ChannelKey::of(&interest.tenant, pattern), id));
            if pattern.is_prefix() {
                *self.prefix_lengths.entry(pattern.stem().len()).or_default() += 1;
            }
        }
        WaiterId(id)
    }

    /// `interest` is the one that was subscribed with.
    pub fn unsubscribe(&mut self, WaiterId(id): WaiterId, interest: &Interest) {
        self.waiters.remove(id);
        for pattern in interest.channels.patterns() {
            self.subscriptions.remove(&(ChannelKey::of(&interest.tenant, pattern), id));
            let length = pattern.stem().len();
            if pattern.is_prefix()
                && let Some(count) = self.prefix_lengths.get_mut(&length)
            {
                *count -= 1;
                if *count == 0 {
                    self.prefix_lengths.remove(&length);
                }
            }
        }
    }

    /// Wakes those who want any of `channels`, which have new events just after `old_head`.
    pub fn wake<'a>(
        &mut self,
        channels: impl Iterator<Item = (&'a Tenant, &'a str)>,
        old_head: Cursor,
    ) -> Wakeups {
        let mut wakers = Vec::new();
        if self.waiters.is_empty() {
            return Wakeups(wakers);
        }
        let mut keys = Vec::new();
        for (tenant, channel) in channels {
            keys.push(ChannelKey::exact(tenant, channel));
            for (&length, _) in self.prefix_lengths.range(..=channel.len()) {
                keys.push(ChannelKey::prefix(tenant, &channel.as_bytes()[..length]));
            }
        }
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            let subscribed = self.subscriptions.range((key, 0)..=(key, usize::MAX));
            wakers.extend(subscribed.filter_map(|&(_, id)| self.waiters[id].wake(old_head)));
        }
        Wakeups(wakers)
    }

    /// For when anything may have happened after `old_head`.
    pub fn wake_all(&mut self, old_head: Cursor) -> Wakeups {
        Wakeups(self.waiters.iter_mut().filter_map(|(_, waiter)| waiter.wake(old_head)).collect())
    }

    /// Ready if the waiter has been woken since its last `reset`.
    pub fn poll_woken(&mut self, WaiterId(id): WaiterId, task: &Context) -> Poll<()> {
        let waiter = &mut self.waiters[id];
        if waiter.quiet_until.is_some() {
            return Poll::Ready(());
        }
        waiter.waker.get_or_insert_with(|| task.waker().clone()).clone_from(task.waker());
        Poll::Pending
    }

    /// Forgets the waiter's wakes, and returns where the log ended before the first of them.
    pub fn reset(&mut self, WaiterId(id): WaiterId) -> Option<Cursor> {
        self.waiters[id].quiet_until.take()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty() && self.subscriptions.is_empty() && self.prefix_lengths.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::interest;

    #[test]
    fn a_publish_wakes_exactly_those_it_concerns() {
        let cases = [
            (interest("acme", "tickets:é"), true),
            (interest("acme", "tickets:*"), true),
            (interest("acme", "tickets:é*"), true),
            (interest("acme", "orders,*"), true),
            (interest("acme", "tickets:"), false),
            (interest("acme", "tickets:x*"), false),
            (interest("acme", "tickets:é:*"), false),
            (interest("other", "*"), false),
        ];
        let mut hub = Hub::default();
        let ids: Vec<_> = cases.iter().map(|(interest, _)| hub.subscribe(interest)).collect();
        let (first, second) = (Cursor::from_parts(1, 0), Cursor::from_parts(2, 0));
        for head in [first, second] {
            hub.wake([(&"acme".parse().unwrap(), "tickets:é")].into_iter(), head).send();
        }
        for (id, (interest, concerned)) in ids.into_iter().zip(&cases) {
            assert_eq!(hub.reset(id), concerned.then_some(first), "{interest:?}");
            hub.unsubscribe(id, interest);
        }
        assert!(hub.is_empty());
    }
}
