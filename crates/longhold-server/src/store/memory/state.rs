//! The memory store's keyed state.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use longhold_protocol::{Cursor, NewEvent, Tenant};

use crate::state::{Entry, Name, Outcome, Totals, Write, decide};
use crate::store::{DueList, ListQuery, Listing};

/// Tenant, channel and key, as plain text so that a range can begin anywhere.
type Place = [String; 3];

#[derive(Default)]
pub struct State {
    entries: BTreeMap<Place, (Name, Entry)>,
    due: BTreeSet<(u64, Place)>,
    totals: HashMap<Tenant, Totals>,
}

fn place_of(name: &Name) -> Place {
    [name.tenant.as_str(), name.channel.as_str(), name.key.as_str()].map(String::from)
}

impl State {
    pub fn get(&self, name: &Name) -> Option<&Entry> {
        self.entries.get(&place_of(name)).map(|(_, entry)| entry)
    }

    /// The caller appends the event, as `next_id`.
    pub fn write(
        &mut self,
        write: &Write,
        next_id: Cursor,
        now_ms: u64,
    ) -> (Outcome, Option<NewEvent>) {
        let (name, place) = (&write.name, place_of(&write.name));
        let totals = self.totals.get(&name.tenant).copied().unwrap_or_default();
        let decision = decide(write, (self.get(name), totals), next_id, now_ms);
        let Some(effect) = decision.effect else { return (decision.outcome, None) };
        if let Some(due_ms) =
            self.entries.remove(&place).and_then(|(_, old)| old.timers.due_at_ms())
        {
            self.due.remove(&(due_ms, place.clone()));
        }
        if let Some(entry) = effect.entry {
            self.due.extend(entry.timers.due_at_ms().map(|due_ms| (due_ms, place.clone())));
            self.entries.insert(place, (name.clone(), entry));
        }
        match effect.totals.keys {
            0 => self.totals.remove(&name.tenant),
            _ => self.totals.insert(name.tenant.clone(), effect.totals),
        };
        (decision.outcome, effect.event)
    }

    pub fn due(&self, now_ms: u64) -> Vec<Name> {
        let mut list = DueList::default();
        for (_, place) in self.due.iter().take_while(|(due_ms, _)| *due_ms <= now_ms) {
            let (name, entry) = &self.entries[place];
            if !list.add(name.clone(), entry.value.get().len()) {
                break;
            }
        }
        list.names
    }

    pub fn list(&self, query: &ListQuery, cursor: Cursor) -> Listing {
        let (mut listing, tenant) = (Listing::new(cursor, query.limit), &query.interest.tenant);
        for (pattern, (channel, key)) in query.starts() {
            let start = [tenant.as_str(), channel, key].map(String::from);
            let later = self.entries.range((Bound::Excluded(start), Bound::Unbounded));
            for (_, (name, entry)) in later {
                if name.tenant != *tenant || !pattern.matches(name.channel.as_str()) {
                    break;
                }
                if !listing.offer((
                    name.channel.clone(),
                    name.key.clone(),
                    entry.value.get().into(),
                )) {
                    return listing;
                }
            }
        }
        listing
    }
}
