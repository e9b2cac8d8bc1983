//! Events going in and coming out.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Channel, Cursor};

/// An event to publish.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NewEvent {
    /// Where it goes.
    pub channel: Channel,
    /// Its `type`: 1–255 bytes without control characters.
    #[serde(rename = "type")]
    pub kind: Cow<'static, str>,
    /// Any JSON. Readers get this very text.
    pub data: Box<RawValue>,
}

impl NewEvent {
    /// An event of type `message`.
    pub fn new(channel: Channel, data: Box<RawValue>) -> Self {
        Self { channel, kind: Cow::Borrowed("message"), data }
    }

    /// Sets the event's `type`.
    #[must_use]
    pub fn with_type(mut self, kind: impl Into<Cow<'static, str>>) -> Self {
        self.kind = kind.into();
        self
    }
}

/// An event as readers get it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Event {
    /// Its identity, and the cursor to resume from once it is handled.
    pub id: Cursor,
    /// Where it was published.
    pub channel: Channel,
    /// Its `type`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The JSON that was published, unchanged.
    pub data: Box<RawValue>,
    /// When it was stored, in RFC 3339. It never decides order.
    pub time: String,
}

/// The reply to a poll.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Page {
    /// In log order.
    pub events: Vec<Event>,
    /// Where to resume once every event here is handled. It moves even without events.
    pub next_cursor: Cursor,
    /// The log goes on beyond `next_cursor`: ask again at once.
    pub more: bool,
    /// The hold ended with nothing to deliver.
    pub timeout: bool,
    /// The gateway's clock, in milliseconds since the Unix epoch.
    pub server_time_ms: u64,
    /// How long to wait before the next poll.
    pub next_poll_delay_ms: u64,
}
