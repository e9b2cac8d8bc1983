//! Keyed state: what a write does to it. Every store applies these same rules, inside the
//! transaction that appends the write's event.

mod json;
mod rules;
#[cfg(test)]
mod tests;

use longhold_protocol::{Channel, Cursor, Key, NewEvent, Tenant};
use serde_json::value::RawValue;

pub use json::is_object;
pub use rules::decide;

pub const PUT_EVENT: &str = "state.put";
pub const DELETED_EVENT: &str = "state.deleted";
/// What a key counts for besides its text. Part of the stored format.
const KEY_OVERHEAD_BYTES: u64 = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub tenant: Tenant,
    pub channel: Channel,
    pub key: Key,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub value: Box<RawValue>,
    /// The id of the event that gave it this value.
    pub version: Cursor,
    pub timers: Timers,
    pub is_final: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timers {
    pub expires_at_ms: Option<u64>,
    /// Kept after a stall, so that the next write starts the lease again.
    pub lease_ms: Option<u64>,
    pub stalls_at_ms: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub name: Name,
    pub action: Action,
    pub if_match: Option<Tags>,
    pub if_none_match: Option<Tags>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Put(Box<RawValue>, Terms),
    Patch(Box<RawValue>, Terms),
    Delete,
    /// Whatever its timers call for by now.
    Lapse,
}

/// For both times, 0 switches the timer off.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub ttl_ms: Option<u64>,
    pub lease_ms: Option<u64>,
    pub is_final: bool,
    pub quota: Quota,
}

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub value_bytes: usize,
    pub tenant: Totals,
}

/// Of one tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub keys: u64,
    pub bytes: u64,
}

/// The versions that a precondition names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tags {
    Any,
    OneOf(Vec<Cursor>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Created(Cursor),
    Changed(Cursor),
    Unchanged(Cursor),
    Deleted(Cursor),
    Absent,
    PreconditionFailed,
    Final,
    ValueTooLarge,
    TooManyKeys,
    TooManyBytes,
    LeaseNeedsObject,
}

impl Name {
    pub fn weight(&self, value_bytes: usize) -> u64 {
        (self.channel.as_str().len() + self.key.as_str().len() + value_bytes) as u64
            + KEY_OVERHEAD_BYTES
    }

    /// `value` is `None` for a removal.
    fn event(&self, value: Option<&RawValue>) -> NewEvent {
        #[derive(serde::Serialize)]
        struct Data<'a> {
            key: &'a Key,
            #[serde(skip_serializing_if = "Option::is_none")]
            value: Option<&'a RawValue>,
        }
        let data = serde_json::value::to_raw_value(&Data { key: &self.key, value });
        NewEvent::new(self.channel.clone(), data.expect("text and JSON always serialise"))
            .with_type(if value.is_some() { PUT_EVENT } else { DELETED_EVENT })
    }
}

/// The key, and the value unless it was removed, from the data of one of our own events.
pub fn read_event(data: &[u8]) -> Option<(Key, Option<&[u8]>)> {
    let rest = data.strip_prefix(br#"{"key":"#)?.strip_suffix(b"}")?;
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
    let key = values.next()?.ok()?;
    Some((key, rest[values.byte_offset()..].strip_prefix(br#","value":"#)))
}

impl Timers {
    pub fn due_at_ms(&self) -> Option<u64> {
        self.expires_at_ms.into_iter().chain(self.stalls_at_ms).min()
    }
}

impl Tags {
    pub fn contain(&self, version: Option<Cursor>) -> bool {
        version.is_some_and(|version| match self {
            Self::Any => true,
            Self::OneOf(versions) => versions.contains(&version),
        })
    }
}

impl Write {
    pub fn lapse(name: Name) -> Self {
        Self { name, action: Action::Lapse, if_match: None, if_none_match: None }
    }

    /// About what it adds to the store: the value, and the event that repeats it.
    pub fn bytes(&self) -> u64 {
        match &self.action {
            Action::Put(json, _) | Action::Patch(json, _) => 2 * self.name.weight(json.get().len()),
            Action::Delete | Action::Lapse => 0,
        }
    }
}
