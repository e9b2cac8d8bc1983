//! Accepting connections, and seeing them out at shutdown.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{self, Server};
use crate::engine::Engine;

/// With no descriptor to accept with, new connections wait in the kernel's queue this long.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);
/// How many idle connections are closed for each such pause.
const IDLE_CLOSED_PER_PAUSE: usize = 32;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
/// How long open requests get to finish at shutdown.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(engine: Arc<Engine>, listener: TcpListener, shutdown: impl Future<Output = ()>) {
    let (server, all_closed) = Server::new(Arc::clone(&engine));
    tokio::select! {
        () = accept_forever(&listener, &server) => {}
        () = pin!(shutdown) => {}
    }
    engine.drain();
    drop(listener);
    server.close_idle.notify_waiters();
    drop(server);
    if timeout(SHUTDOWN_TIMEOUT, all_closed).await.is_err() {
        tracing::warn!("some requests were still open {SHUTDOWN_TIMEOUT:?} after shutdown began");
    }
}

async fn accept_forever(listener: &TcpListener, server: &Arc<Server>) {
    let mut last_complaint: Option<Instant> = None;
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                // This fails only for a peer that has gone, which the first read finds.
                let _ = socket.set_nodelay(true);
                tokio::spawn(connection::serve(Arc::clone(server), socket));
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if last_complaint.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
                    last_complaint = Some(Instant::now());
                    tracing::warn!(
                        "cannot accept connections: {error}; closing idle ones. \
                         Raise the open-file limit (ulimit -n, or LimitNOFILE in systemd)"
                    );
                }
                (0..IDLE_CLOSED_PER_PAUSE).for_each(|_| server.close_idle.notify_one());
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
