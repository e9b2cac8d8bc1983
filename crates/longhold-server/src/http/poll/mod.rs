//! The long poll: `GET /v1/events`, `GET /v1/channels/{channel}/events` and `POST /v1/poll`.

mod heartbeat;
mod hold;
mod page;
mod params;

use std::sync::Arc;
use std::time::Duration;

use longhold_protocol::{After, ApiError, ErrorCode, Pattern, Tenant};

pub use heartbeat::{Beat, Heartbeat};
use params::Params;

use super::call::Route;
use super::request::Request;
use crate::auth::Grants;
use crate::clock::millis;
use crate::engine::Engine;
use crate::hub::{Guest, SharedSocket};
use crate::policy::{self, pressure, retry};
use crate::store::Interest;
use crate::telemetry::{Ending, Trace};

/// All that a parked poll keeps of its request. Its size is paid for each of them.
pub struct Poll {
    grants: Arc<Grants>,
    interest: Interest,
    after: After,
    limit: u16,
    hold_ms: u32,
    /// What it means if the hold runs out.
    at_timeout: Ending,
    crowding: f32,
    wants_204: bool,
    heartbeat: Option<Arc<Heartbeat>>,
    socket: Option<Arc<SharedSocket>>,
    mount: Box<str>,
    trace: Trace,
}

impl Poll {
    pub fn prepare(
        engine: &Engine,
        grants: Arc<Grants>,
        request: &Request,
        route: Route,
        from_path: Option<Pattern>,
    ) -> Result<Self, ApiError> {
        let (settings, headers) = (&engine.settings, &request.headers);
        let by_post = matches!(route, Route::PollByPost);
        let params = Params::read(request, from_path, by_post, &settings.limits)?;
        let (after, limit, wants_204) = (params.after(), params.limit(), params.wants_204());
        let beat_interval = params.heartbeat();
        let interest = grants.interest(params.channels)?;

        let wanted = policy::hold::grant(&settings.hold, params.wait, fastrand::f64());
        let squeeze = pressure::squeeze(
            &settings.pressure,
            (wanted, policy::hold::floor(&settings.hold)),
            engine.seats.occupancy(request.link.socket.as_deref()),
            &engine.telemetry.monitor.load(),
        );
        let token_ms = grants.lifetime.expires_ms.saturating_sub(engine.clock.now_ms());
        let token_ms = token_ms.saturating_add(millis(request.waited));
        let (hold_ms, at_timeout) = match millis(squeeze.hold) {
            hold_ms if token_ms < hold_ms => (token_ms, Ending::TokenExpired),
            hold_ms if squeeze.hold < wanted => (hold_ms, Ending::ShortenedTimeout),
            hold_ms => (hold_ms, Ending::Timeout),
        };

        let caller = request.link.peer.map(|peer| headers.forwarded.caller(peer, &settings.server));
        let tracer = &engine.telemetry.tracer;
        let mut trace = tracer.trace(route.name(), caller, headers.user_agent, headers.request_id);
        trace.began -= request.waited;
        let mount = headers.forwarded.prefix().unwrap_or_default() + request.mount;
        Ok(Self {
            grants,
            interest,
            after,
            limit: limit as u16,
            hold_ms: hold_ms as u32,
            at_timeout,
            crowding: squeeze.crowding as f32,
            wants_204,
            heartbeat: beat_interval.map(|every| Arc::new(Heartbeat::new(every, hold_ms, &trace))),
            socket: request.link.socket.clone(),
            mount: mount.into(),
            trace,
        })
    }

    pub fn heartbeat(&self) -> Option<&Arc<Heartbeat>> {
        self.heartbeat.as_ref()
    }

    fn hold(&self) -> Duration {
        Duration::from_millis(self.hold_ms.into())
    }
}

impl Guest for Poll {
    fn tenant(&self) -> &Tenant {
        &self.grants.tenant
    }

    fn user(&self) -> Option<&Arc<str>> {
        self.grants.user.as_ref()
    }

    fn socket(&self) -> Option<&SharedSocket> {
        self.socket.as_deref()
    }
}

pub fn draining() -> ApiError {
    let message = "the gateway is shutting down; try again shortly";
    retry::later(ErrorCode::Draining, message, retry::SOON)
}
