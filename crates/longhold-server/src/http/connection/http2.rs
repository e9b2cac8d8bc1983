//! An HTTP/2 connection, with the time limits that hyper does not keep.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::header::ORIGIN;
use axum::http::{Request, Response};
use axum::response::IntoResponse;
use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::rt::Executor;
use hyper::server::conn::http2;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Server;
use super::arrival::{IDLE_MIN, unwanted};
use super::inspect::head_too_large;
use super::wire::{Socket, Wire};
use crate::Settings;
use crate::http::cors::Permit;
use crate::http::reply::append_header;
use crate::http::request::Link;
use crate::http::watchdog;

/// A body goes to hyper in pieces, so that a peer that takes none of it can be noticed.
const PIECE_BYTES: usize = 16 << 10;
const SEND_BUFFER_BYTES: usize = 4 * PIECE_BYTES;
/// How long a peer with no open stream gets to acknowledge the end.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn serve(wire: &mut Wire<impl Socket>, server: &Arc<Server>) {
    let limits = &server.engine.settings.limits;
    let link = Link { peer: Some(wire.peer), socket: Some(Arc::default()) };
    let streams = Streams { server: Arc::clone(server), open: watch::Sender::new(0) };
    let mut open = streams.open.subscribe();
    let service = service_fn(|request| answer(request, link.clone(), server));
    let mut connection = pin!(
        http2::Builder::new(streams)
            .max_concurrent_streams(limits.streams_per_connection as u32)
            // hyper refuses beyond this with no word of why, so ours comes first.
            .max_header_list_size(4 * limits.header_bytes as u32)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .serve_connection(TokioIo::new(wire), service)
    );
    tokio::select! {
        _ = &mut connection => return,
        _ = server.closing.wait() => {}
        () = idle_too_long(server, &mut open) => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = quiet_for(&mut open, async || sleep(GOODBYE_TIMEOUT).await) => {}
    }
}

async fn idle_too_long(server: &Server, open: &mut watch::Receiver<usize>) {
    let timeouts = &server.engine.settings.server;
    if timeout(timeouts.header_timeout, open.changed()).await.is_ok() {
        let idle = || async {
            let until = Instant::now() + timeouts.idle_timeout;
            sleep(IDLE_MIN).await;
            unwanted(server, until).await;
        };
        quiet_for(open, idle).await;
    }
}

/// Ends once a `wait` runs from start to finish with no stream open.
async fn quiet_for<F: Future>(open: &mut watch::Receiver<usize>, wait: impl Fn() -> F) {
    while open.wait_for(|count| *count == 0).await.is_ok() {
        tokio::select! {
            biased;
            _ = open.changed() => {}
            _ = wait() => return,
        }
    }
}

fn answer(
    mut request: Request<Incoming>,
    link: Link,
    server: &Server,
) -> impl Future<Output = Result<Response<Paced>, Infallible>> + use<> {
    request.extensions_mut().insert(link);
    let write_timeout = server.engine.settings.server.write_timeout;
    let response = match refuse_large_head(&request, &server.engine.settings) {
        Some(refusal) => Err(Box::new(refusal)),
        None => Ok(Box::pin(TowerToHyperService::new(server.router.clone()).call(request))),
    };
    async move {
        let response = match response {
            Ok(routed) => routed.await?,
            Err(refusal) => *refusal,
        };
        watchdog::finish_by(response.extensions().get().copied());
        watchdog::progress_by(Some(Instant::now() + write_timeout));
        Ok(response.map(|body| Paced { body, rest: Bytes::new(), write_timeout }))
    }
}

fn refuse_large_head(request: &Request<Incoming>, settings: &Settings) -> Option<Response<Body>> {
    let fields = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    (fields.sum::<usize>() + target > settings.limits.header_bytes).then(|| {
        let mut response = head_too_large(settings.limits.header_bytes).into_response();
        let origin = request.headers().get(ORIGIN).map(|origin| origin.as_bytes());
        let add = |name, value: &str| append_header(&mut response, name, value);
        Permit::of(origin, &settings.cors).headers(&settings.cors, add);
        response
    })
}

/// Runs each stream as a task, and counts them.
#[derive(Clone)]
struct Streams {
    server: Arc<Server>,
    open: watch::Sender<usize>,
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (Self { server, open }, stream) = (self.clone(), Box::pin(stream));
        // Watchers care only whether there are any.
        open.send_if_modified(|count| std::mem::replace(count, *count + 1) == 0);
        tokio::spawn(async move {
            // Dropping the stream resets it, and leaves the others alone.
            if watchdog::guard(stream).await.is_none() {
                server.engine.telemetry.metrics.replies_dropped.inc();
            }
            open.send_if_modified(|count| std::mem::replace(count, *count - 1) == 1);
        });
    }
}

/// A body that moves the watchdog's deadline with each piece that hyper takes.
struct Paced {
    body: Body,
    rest: Bytes,
    write_timeout: Duration,
}

impl HttpBody for Paced {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.rest.is_empty() {
            // Between heartbeats it is the peer that waits for us.
            watchdog::progress_by(None);
            let frame = ready!(Pin::new(&mut self.body).poll_frame(task)).transpose()?;
            self.rest = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
        }
        watchdog::progress_by(Some(Instant::now() + self.write_timeout));
        // A copy, so that a last piece stuck in hyper's buffer does not keep the whole reply alive.
        let length = self.rest.len().min(PIECE_BYTES);
        let piece = Bytes::copy_from_slice(&self.rest.split_to(length));
        Poll::Ready((length > 0).then(|| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |bytes| {
            SizeHint::with_exact(bytes + self.rest.len() as u64)
        })
    }
}
