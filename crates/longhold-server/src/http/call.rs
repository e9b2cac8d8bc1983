//! The routes that carry events: recognising them, and reading them.

use std::sync::Arc;

use longhold_protocol::{ApiError, ErrorCode};

use super::poll::Poll;
use super::publish::Publish;
use super::request::{Request, channel, unescape};
use crate::auth::Grants;
use crate::engine::Engine;
use crate::intake::too_large;
use crate::settings::Limits;

/// Room for the JSON around one event's data.
const ENVELOPE_BYTES: usize = 4096;
/// Room for one channel in a poll's body.
const POLL_CHANNEL_BYTES: usize = 300;

/// A `channel` is still percent-encoded.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    Poll,
    PollChannel { channel: &'a str },
    PollByPost,
    Publish { channel: &'a str },
    PublishBatch,
}

impl<'a> Route<'a> {
    pub fn find(method: &str, path: &'a str) -> Option<Self> {
        let channel = path.strip_prefix("/v1/channels/").and_then(|it| it.strip_suffix("/events"));
        match (method, path, channel) {
            ("GET", "/v1/events", _) => Some(Self::Poll),
            ("GET", _, Some(channel)) => Some(Self::PollChannel { channel }),
            ("POST", "/v1/poll", _) => Some(Self::PollByPost),
            ("POST", _, Some(channel)) => Some(Self::Publish { channel }),
            ("POST", "/v1/events", _) => Some(Self::PublishBatch),
            _ => None,
        }
    }

    /// For logs. The reference to a reference is half the size for a parked poll to keep.
    pub fn name(self) -> &'static &'static str {
        match self {
            Self::Poll => &"GET /v1/events",
            Self::PollChannel { .. } => &"GET /v1/channels/{channel}/events",
            Self::PollByPost => &"POST /v1/poll",
            Self::Publish { .. } => &"POST /v1/channels/{channel}/events",
            Self::PublishBatch => &"POST /v1/events",
        }
    }

    pub fn is_publish(self) -> bool {
        matches!(self, Self::Publish { .. } | Self::PublishBatch)
    }

    pub fn body_limit(self, limits: &Limits) -> usize {
        match self {
            Self::Publish { .. } => limits.event_bytes + ENVELOPE_BYTES,
            Self::PublishBatch => limits.batch_bytes,
            _ => limits.channels_per_poll * POLL_CHANNEL_BYTES + ENVELOPE_BYTES,
        }
    }

    pub fn body_too_large(self, limits: &Limits) -> ApiError {
        let (limit, what, remedy) = match self {
            Self::Publish { .. } => (
                limits.event_bytes,
                "bytes of data (limits.event_bytes)",
                "publish a reference to the content instead",
            ),
            Self::PublishBatch => {
                (limits.batch_bytes, "bytes (limits.batch_bytes)", "send smaller batches")
            }
            _ => (limits.channels_per_poll, "channels (limits.channels_per_poll)", "use a prefix"),
        };
        too_large(format!("the body is too large for the limit of {limit} {what}; {remedy}"))
    }
}

/// A request that has passed every check, and no longer borrows the bytes that it came in.
pub enum Call {
    Poll(Poll),
    Publish(Publish),
}

impl Call {
    pub fn prepare(
        engine: &Engine,
        route: Route,
        grants: Arc<Grants>,
        request: &Request,
    ) -> Result<Self, ApiError> {
        if route.is_publish() {
            engine.auth.check_writer(&request.headers.credentials, &grants)?;
        }
        let limits = &engine.settings.limits;
        let poll =
            |grants, only| Poll::prepare(engine, grants, request, route, only).map(Self::Poll);
        match route {
            Route::Poll | Route::PollByPost => poll(grants, None),
            Route::PollChannel { channel: name } => {
                poll(grants, Some(channel(&unescape(name, ErrorCode::BadChannel)?)?))
            }
            Route::Publish { channel: name } => {
                let channel = channel(&unescape(name, ErrorCode::BadChannel)?)?;
                Publish::one(&grants, channel, request, limits).map(Self::Publish)
            }
            Route::PublishBatch => Publish::batch(&grants, request, limits).map(Self::Publish),
        }
    }
}
