//! The long poll: `GET /v1/events`, `GET /v1/channels/{channel}/events` and `POST /v1/poll`.

mod page;
mod params;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use longhold_protocol::{After, ApiError, ErrorCode, Pattern};
use tokio::time::sleep;

use params::Params;

use super::reply::Reply;
use super::request::Request;
use crate::Settings;
use crate::auth::Grants;
use crate::clock::millis;
use crate::engine::Engine;
use crate::policy::{hold, retry};
use crate::store::{Interest, PageLimit};

/// All that a parked poll keeps of its request.
pub struct Poll {
    grants: Arc<Grants>,
    interest: Interest,
    after: After,
    limit: usize,
    hold_ms: u64,
    mount: Box<str>,
}

impl Poll {
    pub fn prepare(
        settings: &Settings,
        grants: Arc<Grants>,
        request: &Request,
        from_path: Option<Pattern>,
        by_post: bool,
        now_ms: u64,
    ) -> Result<Self, ApiError> {
        let params = Params::read(request, from_path, by_post, &settings.limits)?;
        let hold = hold::grant(&settings.hold, params.wait, fastrand::f64());
        Ok(Self {
            after: params.after(),
            limit: params.limit(),
            interest: grants.interest(params.channels)?,
            hold_ms: millis(hold).min(grants.expires_ms.saturating_sub(now_ms)),
            mount: request.mount.into(),
            grants,
        })
    }

    /// Dropping the future, as a disconnect does, releases the waiter.
    pub async fn answer(&self, engine: &Engine) -> Reply {
        let mut reader = engine.log.reader(&self.interest, self.after);
        let mut seat = None;
        let mut timer = pin!(sleep(Duration::from_millis(self.hold_ms)));
        let mut time_is_up = self.hold_ms == 0;
        loop {
            // In a block, so that a parked poll has no room set aside for a page.
            {
                let limits = &engine.settings.limits;
                let limit = PageLimit { events: self.limit, bytes: limits.reply_bytes };
                let mut found = match reader.read(limit).await {
                    Ok(found) => found,
                    Err(error) => return self.refuse(error, &engine.settings),
                };
                let now_ms = engine.clock.now_ms();
                if now_ms >= self.grants.expires_ms {
                    found.withhold();
                    time_is_up = true;
                }
                if time_is_up || found.more || !found.scan.records.is_empty() {
                    return page::reply(found, self.hold_ms, now_ms, 0);
                }
                match (engine.is_draining(), &seat) {
                    (true, Some(_)) => {
                        let delay_ms = retry::spread(retry::AFTER_DRAIN, fastrand::f64());
                        return page::reply(found, self.hold_ms, now_ms, delay_ms);
                    }
                    (true, None) => return draining().into(),
                    (false, Some(_)) => {}
                    (false, None) => {
                        let Grants { tenant, user, .. } = &*self.grants;
                        match engine.seats.take(tenant, user.as_ref(), limits) {
                            Ok(taken) => seat = Some(taken),
                            Err(error) => return error.into(),
                        }
                    }
                }
            }
            time_is_up = tokio::select! {
                biased;
                () = &mut timer => true,
                () = reader.woken() => false,
            };
        }
    }

    fn refuse(&self, mut error: ApiError, settings: &Settings) -> Reply {
        if error.code == ErrorCode::CursorExpired {
            let configured = settings.retention.snapshot_url.clone();
            error.snapshot_url = configured.or_else(|| Some(format!("{}/v1/cursor", self.mount)));
        }
        error.into()
    }
}

pub fn draining() -> ApiError {
    retry::later(
        ErrorCode::Draining,
        "the gateway is shutting down; try again shortly",
        retry::SOON,
    )
}
