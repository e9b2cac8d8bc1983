//! The gateway's log, on standard error.

use std::io;

use longhold_server::Settings;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Beyond this, lines are dropped: a slow reader of the log must not hold up the gateway.
const QUEUED_LINES_MAX: usize = 16_384;

/// Dropping the guard writes out what is queued.
pub fn start(settings: &Settings) -> WorkerGuard {
    let queue = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES_MAX);
    let (writer, guard) = queue.finish(io::stderr());
    // Reporting a failed write would panic, and the log may be on the disk that is full.
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).log_internal_errors(false);
    let lines = lines.with_target(false);
    let lines = match settings.logs_as_json() {
        true => lines.json().flatten_event(true).boxed(),
        false => lines.boxed(),
    };
    // Other crates' debug lines can show headers and bodies.
    let level = settings.log_level();
    let ours = Targets::new().with_default(level.min(Level::WARN)).with_target("longhold", level);
    tracing_subscriber::registry().with(lines).with(ours).init();
    guard
}
