//! What goes into a commit, and what comes of it.

use std::sync::Arc;

use longhold_protocol::{Cursor, NewEvent, Tenant};
use sha2::{Digest, Sha256};

use super::{Record, retention};
use crate::state;

#[derive(Clone, Debug)]
pub enum Change {
    Events(Append),
    State(Box<state::Write>),
}

impl From<Append> for Change {
    fn from(append: Append) -> Self {
        Self::Events(append)
    }
}

impl From<state::Write> for Change {
    fn from(write: state::Write) -> Self {
        Self::State(Box::new(write))
    }
}

impl Change {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Events(append) => append.bytes(),
            Self::State(write) => write.bytes(),
        }
    }
}

/// One publish: at least one event, stored all or none.
#[derive(Clone, Debug)]
pub struct Append {
    pub tenant: Tenant,
    pub events: Vec<NewEvent>,
    pub key: Option<Box<IdempotencyKey>>,
}

impl Append {
    pub fn bytes(&self) -> u64 {
        self.events.iter().map(|event| retention::weight(&self.tenant, event)).sum()
    }
}

#[derive(Clone, Debug)]
pub struct IdempotencyKey {
    pub text: String,
    /// Tells a repeat from another publish under the same key. Part of the stored format.
    pub fingerprint: [u8; 32],
}

impl IdempotencyKey {
    pub fn new(text: &str, events: &[NewEvent]) -> Self {
        let mut hash = Sha256::new();
        for event in events {
            for field in [event.channel.as_str(), &event.kind, event.data.get()] {
                hash.update((field.len() as u64).to_be_bytes());
                hash.update(field);
            }
        }
        Self { text: text.into(), fingerprint: hash.finalize().into() }
    }
}

#[derive(Debug, Default)]
pub struct Commit {
    /// One for each change, in order.
    pub outcomes: Vec<Outcome>,
    /// The events that this group added.
    pub records: Vec<Arc<Record>>,
    /// The log's last position afterwards.
    pub head: u64,
    /// Something else has changed since the last view or commit, and only a view will show it.
    pub has_company: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The id of the first event, stored now or under the same key before. The rest follow it.
    Stored(Cursor),
    /// The key belongs to other events.
    KeyConflict,
    State(state::Outcome),
}
