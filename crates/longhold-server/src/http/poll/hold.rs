//! A poll from its first read to its end.

use std::pin::pin;
use std::time::Duration;

use longhold_protocol::{ApiError, ErrorCode};
use tokio::time::{Instant, sleep_until};

use super::{Poll, draining, page};
use crate::clock::millis;
use crate::engine::Engine;
use crate::http::reply::{Deadline, Reply};
use crate::hub::Seat;
use crate::log::Page;
use crate::policy::{pressure, retry};
use crate::store::PageLimit;
use crate::telemetry::Ending;

/// Added so that a delay is rounded up, and a small one is not lost.
const ALMOST_1_MS: Duration = Duration::from_nanos(999_999);

impl Poll {
    /// Dropping the future, as a disconnect does, releases the waiter.
    pub async fn answer(&self, engine: &Engine) -> Reply {
        let mut hold = Hold::begin(self, engine);
        let mut reader = engine.log.reader(&self.interest, self.after, self.grants.tags());
        let mut timer = pin!(sleep_until(self.trace.began + self.hold()));
        loop {
            // In a block, so that a parked poll has no room set aside for a page.
            {
                let bytes = engine.settings.limits.reply_bytes;
                let found = reader.read(PageLimit { events: self.limit.into(), bytes }).await;
                match found.and_then(|page| hold.judge(page)) {
                    Ok(Some(reply)) => return reply,
                    Ok(None) => {}
                    Err(error) => return hold.refuse(error),
                }
            }
            tokio::select! {
                biased;
                () = &mut timer => hold.time_is_up = true,
                at = reader.woken() => hold.woken_at = Some(at),
            }
        }
    }
}

struct Hold<'a> {
    poll: &'a Poll,
    engine: &'a Engine,
    /// Taken once the poll has to wait.
    seat: Option<Seat<'a, Poll>>,
    woken_at: Option<Instant>,
    time_is_up: bool,
    has_ended: bool,
}

impl<'a> Hold<'a> {
    fn begin(poll: &'a Poll, engine: &'a Engine) -> Self {
        engine.telemetry.tracer.started(&poll.trace, poll.hold());
        let time_is_up = poll.hold_ms == 0;
        Self { poll, engine, seat: None, woken_at: None, time_is_up, has_ended: false }
    }

    /// `None` means "wait".
    fn judge(&mut self, mut page: Page) -> Result<Option<Reply>, ApiError> {
        let Self { poll, engine, .. } = *self;
        let now_ms = engine.clock.now_ms();
        engine.auth.revocations.check(&poll.grants, now_ms)?;
        let is_parked = self.seat.is_some();
        let ending = if now_ms >= poll.grants.lifetime.expires_ms {
            page.withhold();
            Ending::TokenExpired
        } else if !page.scan.records.is_empty() {
            if is_parked { Ending::DataAfterWait } else { Ending::ImmediateData }
        } else if self.time_is_up {
            poll.at_timeout
        } else if page.more {
            Ending::EarlyTimeout
        } else if engine.is_draining() {
            if is_parked { Ending::Drain } else { return Err(draining()) }
        } else {
            if !is_parked {
                self.seat = Some(engine.seats.take(poll)?);
                poll.heartbeat.iter().for_each(|heartbeat| heartbeat.parked(page.scan.through));
            }
            return Ok(None);
        };
        let share = page::fit(&mut page, &engine.unsent);
        let delay = if page.more { Duration::ZERO } else { self.delay() };
        let footer = page::Footer { now_ms, delay_ms: millis(delay + ALMOST_1_MS) };
        let mut reply = page::reply(page, poll.hold_ms.into(), footer, poll.wants_204);
        reply.body.share_of_budget = share;
        Ok(Some(self.end(reply, ending)))
    }

    fn delay(&self) -> Duration {
        let (settings, roll) = (&self.engine.settings, fastrand::f64());
        if self.engine.is_draining() {
            return retry::spread(settings.drain.delay_min..settings.drain.delay_max, roll);
        }
        let load = self.engine.telemetry.monitor.load();
        pressure::delay(&settings.pressure, self.poll.crowding.into(), &load, roll)
    }

    fn refuse(&mut self, mut error: ApiError) -> Reply {
        let ending = match error.code {
            ErrorCode::CursorExpired => {
                let configured = self.engine.settings.retention.snapshot_url.clone();
                let own = || format!("{}/v1/cursor", self.poll.mount);
                error.snapshot_url = Some(configured.unwrap_or_else(own));
                Ending::CursorExpired
            }
            ErrorCode::TokenRevoked => Ending::TokenRevoked,
            ErrorCode::Draining => Ending::Drain,
            ErrorCode::Overloaded | ErrorCode::TooManyWaiters => Ending::LoadShedding,
            _ => Ending::StoreError,
        };
        self.end(error.into(), ending)
    }

    fn end(&mut self, mut reply: Reply, ending: Ending) -> Reply {
        let (Self { poll, engine, .. }, now) = (&*self, Instant::now());
        if let (Ending::DataAfterWait, Some(woken_at)) = (ending, self.woken_at) {
            engine.telemetry.metrics.delivery_latency.observe((now - woken_at).as_secs_f64());
            engine.telemetry.monitor.delivered(now - woken_at);
        }
        // A backlog gets no deadline, or a slow line could never catch up.
        if self.seat.is_some() {
            let hold_ends = now.max(poll.trace.began + poll.hold());
            reply.deadline = Some(Deadline(hold_ends + engine.settings.hold.grace));
        }
        reply.request_id = Some(poll.trace.id.clone());
        self.report(ending, now - poll.trace.began);
        reply
    }

    fn report(&mut self, ending: Ending, took: Duration) {
        let (poll, telemetry) = (self.poll, &self.engine.telemetry);
        self.has_ended = true;
        telemetry.metrics.poll_ended(ending, took, poll.hold());
        telemetry.tracer.ended(&poll.trace, poll.hold(), took, ending);
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            let took = self.poll.trace.began.elapsed();
            self.report(Ending::closed(took, self.poll.hold()), took);
        }
    }
}
