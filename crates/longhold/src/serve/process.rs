//! What the gateway asks of the operating system: logs, descriptors, threads and signals.

use std::io;

use longhold_server::Settings;
use tokio::runtime::{Builder, Runtime};

pub fn start_logging() {
    // Reporting a failed write would panic, and the log may be on the disk that is full.
    let logs = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    logs.with_target(false).init();
}

pub fn raise_open_file_limit(settings: &mut Settings) {
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(open_files) => {
            if let Some(waiters) = settings.fit_open_files(open_files) {
                tracing::info!(
                    "the open-file limit of {open_files} leaves room for {waiters} parked polls"
                );
            }
        }
        Err(error) => tracing::warn!("cannot raise the open-file limit: {error}"),
    }
}

pub fn runtime(threads: usize) -> io::Result<Runtime> {
    let mut builder =
        if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(threads).enable_all().build()
}

/// Ends at SIGTERM or Ctrl-C.
#[cfg(unix)]
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    // Once handled, a file-size limit is a failed write and no longer a killed process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
