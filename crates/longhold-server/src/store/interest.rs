//! Which events a reader wants, or a token allows.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

// Waiters are woken in the order of their hashes, which a simulation has to repeat.
#[cfg(test)]
use foldhash::quality::FixedState as Hashing;
#[cfg(not(test))]
use foldhash::quality::RandomState as Hashing;
use longhold_protocol::{Pattern, Tenant};

use super::Record;
use crate::state::Name;

static HASHER: LazyLock<Hashing> = LazyLock::new(Hashing::default);

/// Patterns, sorted and without overlap, so that a lookup is one binary search.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ChannelSet(Arc<[Pattern]>);

impl ChannelSet {
    pub fn new(mut patterns: Vec<Pattern>) -> Self {
        // A prefix sorts just ahead of all that it covers.
        patterns.sort_by(|a, b| (a.stem(), !a.is_prefix()).cmp(&(b.stem(), !b.is_prefix())));
        patterns.dedup_by(|later, kept| kept.covers(later));
        // Most tokens may publish nothing, and the default takes no memory.
        Self(if patterns.is_empty() { Arc::default() } else { patterns.into() })
    }

    pub fn patterns(&self) -> &[Pattern] {
        &self.0
    }

    pub fn matches(&self, channel: &str) -> bool {
        self.candidate(channel).is_some_and(|pattern| pattern.matches(channel))
    }

    pub fn covers(&self, wanted: &Pattern) -> bool {
        self.candidate(wanted.stem()).is_some_and(|pattern| pattern.covers(wanted))
    }

    /// Whatever sorts between a prefix and a name that it matches is covered by that prefix,
    /// and so is not in the set. That leaves one candidate.
    fn candidate(&self, name: &str) -> Option<&Pattern> {
        self.0[..self.0.partition_point(|pattern| pattern.stem() <= name)].last()
    }
}

/// Some of one tenant's channels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interest {
    pub tenant: Tenant,
    pub channels: ChannelSet,
}

impl Interest {
    pub fn matches(&self, record: &Record) -> bool {
        self.channels.matches(record.channel()) && record.tenant() == &self.tenant
    }
}

/// A hash of a tenant's channel or prefix, for indexes that hold no text.
///
/// A match is only a candidate: events are always checked against the [`Interest`] itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelKey(u64);

impl ChannelKey {
    pub fn exact(tenant: &Tenant, channel: &str) -> Self {
        Self::new(tenant, channel.as_bytes(), false)
    }

    pub fn prefix(tenant: &Tenant, stem: &[u8]) -> Self {
        Self::new(tenant, stem, true)
    }

    pub fn of(tenant: &Tenant, pattern: &Pattern) -> Self {
        Self::new(tenant, pattern.stem().as_bytes(), pattern.is_prefix())
    }

    /// One key of a channel's state.
    pub fn state(name: &Name) -> Self {
        Self(HASHER.hash_one(name))
    }

    fn new(tenant: &Tenant, name: &[u8], is_prefix: bool) -> Self {
        Self(HASHER.hash_one((tenant.as_str(), name, is_prefix)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pattern() -> impl Strategy<Value = Pattern> {
        r"[!ab]{1,3}|[!ab]{0,3}\*".prop_map(|text| text.parse().unwrap())
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1000))]

        #[test]
        fn a_set_agrees_with_trying_each_pattern(
            patterns in prop::collection::vec(pattern(), 0..6),
            wanted in pattern(),
            channel in "[!ab]{1,4}",
        ) {
            let set = ChannelSet::new(patterns.clone());
            prop_assert_eq!(set.matches(&channel), patterns.iter().any(|p| p.matches(&channel)));
            prop_assert_eq!(set.covers(&wanted), patterns.iter().any(|p| p.covers(&wanted)));
            prop_assert!(set.patterns().iter().filter(|p| p.matches(&channel)).count() <= 1);
        }
    }
}
