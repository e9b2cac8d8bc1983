#![doc = include_str!("../README.md")]
#![doc(hidden)]

// All the load comes from one thread, so that it leaves the other cores to the server.

mod caller;
mod crowd;
mod dialect;
mod gateway;
mod ledger;
mod meter;
mod net;
mod options;
mod pacer;
mod payload;
mod progress;
mod reader;
mod report;
mod run;
mod tokens;
mod workloads;
mod writers;

use anyhow::bail;
use longhold_server::Settings;
use tokio::task::LocalSet;

pub use crate::options::Options;
pub use crate::report::Report;

/// Runs the workloads in turn, and stops at the first that fails. `local` says where the secret
/// of a gateway at `--url` may be found.
pub async fn measure(options: Options, local: Option<Settings>) -> anyhow::Result<Report> {
    let workloads = options.workloads();
    let open_files = rlimit::increase_nofile_limit(u64::MAX).ok();
    for &workload in &workloads {
        options.check(workload, open_files)?;
    }
    let mut report = Report::new(&options);
    for workload in workloads {
        // Dropping this ends every task of the workload, and with them its gateway.
        let tasks = LocalSet::new();
        tokio::select! {
            outcome = tasks.run_until(run::perform(workload, &options, local.as_ref())) => {
                report.add(outcome?);
            }
            Ok(()) = interrupted() => bail!("interrupted"),
        }
        if report.failure().is_some() {
            break;
        }
    }
    Ok(report)
}

#[cfg(unix)]
async fn interrupted() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        outcome = tokio::signal::ctrl_c() => outcome,
    }
}

#[cfg(not(unix))]
use tokio::signal::ctrl_c as interrupted;
