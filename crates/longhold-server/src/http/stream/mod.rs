//! The same events and cursors as a poll's, on a connection that stays open.

mod commands;
mod feed;
mod socket;
mod sse;

use std::time::Duration;

use longhold_protocol::{After, ApiError, ErrorCode};

use feed::Feed;
pub use socket::{Socket, not_an_upgrade};
pub use sse::{Sink, Stream};

use super::call::Route;
use super::hold::Terms;
use super::params::Params;
use super::request::Request;
use crate::auth::Verdict;
use crate::engine::{Engine, draining};
use crate::hub::Seat;
use crate::telemetry::{Ending, Transport};

/// A browser shows its page no status, and `EventSource` never retries after one. So a refusal
/// that a client can get over is kept, to be told in the stream.
type Opening = Result<(Terms, Feed), ApiError>;

fn open(engine: &Engine, verdict: Verdict, asked: (Route, &Request)) -> Result<Opening, ApiError> {
    let grants = match verdict {
        Err(error) if error.code == ErrorCode::TokenExpired || error.retry_after_ms.is_some() => {
            return Ok(Err(error));
        }
        verdict => verdict?,
    };
    let params = Params::read(asked.0, asked.1, &engine.settings.limits)?;
    let after = pinned(params.after(), engine);
    let heartbeat = params.heartbeat().unwrap_or(engine.settings.stream.heartbeat);
    let feed =
        Feed::new(grants.clone(), params.channels, after, heartbeat, asked.1.public_mount())?;
    Ok(Ok((Terms::new(engine, grants, asked, Some(Duration::ZERO)), feed)))
}

/// `now` means the time of asking, and not that of the first read.
fn pinned(after: After, engine: &Engine) -> After {
    match after {
        After::Now => engine.log.head().into(),
        after => after,
    }
}

/// Counts a stream from its start to its end, and keeps its seat.
struct Session<'a> {
    terms: &'a Terms,
    engine: &'a Engine,
    transport: Transport,
    seat: Option<Seat<'a, Terms>>,
    reason: &'static str,
}

impl<'a> Session<'a> {
    fn begin(terms: &'a Terms, engine: &'a Engine, transport: Transport) -> Self {
        engine.telemetry.metrics.stream_began(transport);
        Self { terms, engine, transport, seat: None, reason: "closed" }
    }

    fn take_seat(&mut self) -> Result<(), ApiError> {
        if self.engine.is_draining() {
            return Err(draining());
        }
        self.seat = Some(self.engine.seats.take(self.terms)?);
        Ok(())
    }

    /// Frees the seat at once: saying goodbye may take a while.
    fn end(mut self, error: Option<&ApiError>) {
        if let Some(error) = error {
            self.reason = Ending::of(error.code).names().0;
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let telemetry = &self.engine.telemetry;
        telemetry.metrics.stream_ended(self.transport, self.reason);
        telemetry.tracer.stream_ended(&self.terms.trace, self.reason);
    }
}
