//! One HTTP/1 connection, kept outside hyper so that it waits without buffers.
//!
//! Plain polls and small publishes are answered here. Any other request is replayed into hyper,
//! which gives the socket back once it has answered.

mod frame;
mod handoff;
mod inspect;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use frame::Framing;
pub use inspect::SMALL_BODY_BYTES;
use inspect::{Inspection, Work, inspect};
use wire::{Socket, Wire};

use super::call::Call;
use super::request::too_slow;
use crate::engine::Engine;

/// A connection is not closed for being idle before this: its client is about to poll again.
const IDLE_MIN: Duration = Duration::from_secs(1);

/// What the connections of one listener share.
pub struct Server {
    engine: Arc<Engine>,
    router: Router,
    /// Each notification closes one idle connection, longest idle first.
    pub close_idle: Notify,
    _on_last_drop: oneshot::Sender<()>,
}

impl Server {
    /// The future ends when the server and all of its connections are gone.
    pub fn new(engine: Arc<Engine>) -> (Arc<Self>, impl Future) {
        let (_on_last_drop, dropped) = oneshot::channel();
        let router = super::router(Arc::clone(&engine));
        (Arc::new(Self { engine, router, close_idle: Notify::new(), _on_last_drop }), dropped)
    }
}

/// This future is all that a parked poll costs, so whatever is large and rare is boxed.
pub fn serve(server: Arc<Server>, socket: impl Socket) -> impl Future<Output = ()> {
    let mut wire = Wire::new(socket, server.engine.settings.server.write_timeout);
    async move {
        let engine = &*server.engine;
        // A new connection has to say something as promptly as it has to finish saying it.
        let mut patience = &engine.settings.server.header_timeout;
        while let Some(work) = next_request(&mut wire, &server, patience).await {
            patience = &engine.settings.server.idle_timeout;
            let (reply, mut framing) = match work {
                Work::Call(Call::Poll(poll), framing) => tokio::select! {
                    biased;
                    reply = poll.answer(engine) => (reply, framing),
                    () = wire.disconnected() => return,
                },
                Work::Call(Call::Publish(publish), framing) => {
                    (publish.commit(engine).await, framing)
                }
                Work::Refuse(reply, framing) => (*reply, framing),
                Work::ForHyper if Box::pin(handoff::serve(&mut wire, &server)).await => continue,
                Work::ForHyper => return Box::pin(wire.linger()).await,
            };
            framing.close |= engine.is_draining();
            if frame::send(&mut wire, reply, framing).await.is_err() {
                return;
            }
            if framing.close {
                return Box::pin(wire.linger()).await;
            }
        }
    }
}

/// `None` if the connection ends first.
async fn next_request(
    wire: &mut Wire<impl Socket>,
    server: &Server,
    patience: &Duration,
) -> Option<Work> {
    if !wire.has_request() {
        let idle_since = Instant::now();
        match timeout_at(idle_since + IDLE_MIN.min(*patience), wire.request_begins()).await {
            Ok(began) => began?,
            Err(_) => Box::pin(stay_idle(wire, server, idle_since + *patience)).await?,
        }
    }
    match inspect(wire, &server.engine) {
        Inspection::Complete(work) => Some(work),
        partial => Box::pin(read_rest(wire, &server.engine, partial)).await,
    }
}

async fn stay_idle(wire: &mut Wire<impl Socket>, server: &Server, until: Instant) -> Option<()> {
    let unwanted = server.close_idle.notified();
    if server.engine.is_draining() {
        return None;
    }
    tokio::select! {
        biased;
        began = wire.request_begins() => began,
        () = unwanted => None,
        () = sleep_until(until) => None,
    }
}

async fn read_rest(
    wire: &mut Wire<impl Socket>,
    engine: &Engine,
    mut state: Inspection,
) -> Option<Work> {
    let timeouts = &engine.settings.server;
    let head_deadline = Instant::now() + timeouts.header_timeout;
    loop {
        let arrived = match state {
            Inspection::Complete(work) => return Some(work),
            Inspection::PartialHead => {
                let line = wire.read_line(engine.settings.limits.header_bytes);
                let arrived = timeout_at(head_deadline, line).await;
                arrived.map_err(|_| too_slow("header", timeouts.header_timeout))
            }
            Inspection::PartialBody { total } => {
                let deadline = Instant::now() + timeouts.body_timeout;
                let arrived = timeout_at(deadline, wire.read_up_to(total)).await;
                arrived.map_err(|_| too_slow("body", timeouts.body_timeout))
            }
        };
        match arrived {
            Ok(still_open) => still_open?,
            Err(error) => return Some(Work::Refuse(Box::new(error.into()), Framing::LAST)),
        }
        state = inspect(wire, engine);
    }
}
