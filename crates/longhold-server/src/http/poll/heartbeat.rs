//! Spaces ahead of the JSON, to reset a proxy's idle timer.
//!
//! Nothing is sent before the first beat is due, so a quick answer keeps its own status.

use std::sync::OnceLock;
use std::time::Duration;

use axum::http::StatusCode;
use longhold_protocol::Cursor;
use tokio::time::sleep;

use super::page::{self, Footer};
use crate::http::reply::{Body, Kind, Reply};
use crate::telemetry::{RequestId, Trace};

pub struct Heartbeat {
    every: Duration,
    hold_ms: u64,
    request_id: RequestId,
    /// Where the poll stood when it was parked.
    parked_at: OnceLock<Cursor>,
}

pub enum Beat {
    Due,
    Answered(Reply),
}

impl Heartbeat {
    pub(super) fn new(every: Duration, hold_ms: u64, trace: &Trace) -> Self {
        Self { every, hold_ms, request_id: trace.id.clone(), parked_at: OnceLock::new() }
    }

    pub(super) fn parked(&self, cursor: Cursor) {
        self.parked_at.get_or_init(|| cursor);
    }

    /// Runs the poll until it is answered, or until it is parked and a beat is due.
    pub async fn next(&self, answer: &mut (impl Future<Output = Reply> + Unpin)) -> Beat {
        loop {
            tokio::select! {
                biased;
                reply = &mut *answer => return Beat::Answered(reply),
                () = sleep(self.every) => {}
            }
            if self.parked_at.get().is_some() {
                return Beat::Due;
            }
        }
    }

    /// The status and headers that go out with the first beat.
    pub fn head(&self) -> Reply {
        let kind = Kind::BeatingPage { hold_ms: self.hold_ms };
        let head = Reply::new(StatusCode::OK, kind, Body::default());
        Reply { request_id: Some(self.request_id.clone()), ..head }
    }

    /// What follows the beats. It is too late for an error's status, so an error becomes an
    /// empty page that moves the cursor past no event, and the next poll meets the error.
    pub fn body(&self, reply: Reply, now_ms: u64) -> Body {
        match (reply.kind, self.parked_at.get()) {
            (Kind::Error { retry_after_ms, .. }, Some(&cursor)) => {
                page::nothing(cursor, Footer { now_ms, delay_ms: retry_after_ms.unwrap_or(0) })
            }
            _ => reply.body,
        }
    }
}
