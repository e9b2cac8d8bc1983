//! The workloads, and the figures that several of them give.

mod live;
mod scale;
mod stored;

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use crate::crowd::Manners;
use crate::ledger::Selection;
use crate::meter::Usage;
use crate::report::{Figures, Unit};
use crate::run::Run;

/// Within the default `hold.max`, and longer than most workloads.
const LONG_HOLD: Duration = Duration::from_secs(50);

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Memory for each parked poll
    Park,
    /// One event to every waiter
    #[value(alias = "fanout")]
    FanOut,
    /// Events at a fixed rate, each to one waiter
    Latency,
    /// As many publishes as the server will take
    Publish,
    /// One reader going through a channel's stored events
    #[value(alias = "catchup")]
    CatchUp,
    /// Every connection dropped at once, while events go on
    Storm,
    /// Polls that time out and return, with a trickle of events
    Hold,
    /// Catch-up from the disk, after a restart
    Cold,
    /// Latency without and with readers of old events
    Backlog,
}

impl Workload {
    /// How many, from the first, run when none is named.
    pub const USUAL: usize = 6;

    pub async fn measure(self, run: &Rc<Run>) -> anyhow::Result<Figures> {
        let duration = |seconds| run.options.sizes.duration.unwrap_or(Duration::from_secs(seconds));
        match self {
            Self::Park => live::park(run, duration(3)).await,
            Self::FanOut => live::fan_out(run).await,
            Self::Latency => live::latency(run, duration(15)).await,
            Self::Publish => stored::publish(run, duration(5)).await,
            Self::CatchUp => stored::catch_up(run, duration(5)).await,
            Self::Storm => scale::storm(run, duration(10)).await,
            Self::Hold => scale::hold(run, duration(60)).await,
            Self::Cold => stored::cold(run).await,
            Self::Backlog => stored::backlog(run, duration(10)).await,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Channels of their own for each waiter. Returns the waiters' selections, and all the channels.
fn private_channels(run: &Run) -> (Vec<Selection>, Vec<usize>) {
    let (mut ledger, each) = (run.ledger.borrow_mut(), run.options.clients.channels);
    let all = ledger.add_channels(run.options.sizes.waiters * each).channels;
    let selections = all.clone().step_by(each).map(|first| ledger.by_name(first..first + each));
    (selections.collect(), all.collect())
}

/// Waiters that do the same work whatever the server says.
fn eager(run: &Run) -> Manners {
    Manners { hold: run.options.clients.hold.unwrap_or(LONG_HOLD), ..Manners::default() }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl Figures {
    fn of_waiters(run: &Run) -> Self {
        let mut figures = Self::default();
        figures.count("waiters", "waiters", run.options.sizes.waiters);
        figures
    }

    /// Of the deliveries since the ledger's latencies were reset.
    fn latencies(&mut self, run: &Run) {
        let latencies = &run.ledger.borrow().latencies;
        for (key, label, quantile) in [
            ("latency_p50_ms", "latency, median", 0.5),
            ("latency_p99_ms", "latency, 99%", 0.99),
            ("latency_p999_ms", "latency, 99.9%", 0.999),
            ("latency_max_ms", "latency, worst", 1.0),
        ] {
            let time = latencies.value_at_quantile(quantile) as f64 / 1e3;
            self.add(key, label, Unit::Milliseconds, (!latencies.is_empty()).then_some(time));
        }
    }

    fn cpu_for_each(&mut self, thing: &str, count: u64, seconds: Option<f64>) {
        let (key, label) = (format!("cpu_us_per_{thing}"), format!("server CPU for each {thing}"));
        self.add(&key, &label, Unit::Microseconds, seconds.map(|it| it * 1e6 / count as f64));
    }

    fn load(&mut self, usage: &Usage) {
        let percent = |seconds: Option<f64>| seconds.map(|it| it / usage.elapsed * 100.0);
        let (server, own) = (percent(usage.server_cpu), percent(usage.own_cpu));
        self.add("peak_memory_bytes", "server memory at its peak", Unit::Bytes, usage.peak_memory);
        self.add("cpu_percent", "server CPU, of one core", Unit::Percent, server);
        if let Some(ratio) = usage.cpu_ratio {
            let label = "server CPU, of all its cores";
            self.add("cpu_percent_of_all_cores", label, Unit::Percent, ratio * 100.0);
        }
        self.add("bench_cpu_percent", "the bench's own CPU, of one core", Unit::Percent, own);
    }
}
