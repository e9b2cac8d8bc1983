//! A crowd that behaves as the clients do, in calm and after an outage.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::time::sleep;

use super::{median, milliseconds, private_channels};
use crate::crowd::{Crowd, Manners};
use crate::meter::growth;
use crate::report::{Figures, Unit};
use crate::run::Run;
use crate::writers;

const HOLD: Duration = Duration::from_secs(20);
const TRICKLE: usize = 100;
/// Room for the clients' longest backoff, twice.
const RECOVERY_MAX: Duration = Duration::from_secs(60);
const STRAGGLER_INTERVAL: Duration = Duration::from_millis(250);

fn manners(run: &Run) -> Manners {
    let hold = run.options.clients.hold.unwrap_or(HOLD);
    Manners { hold, heed_delay: true, ..Manners::default() }
}

async fn trickle(run: &Rc<Run>, channels: &[usize], duration: Duration) -> anyhow::Result<()> {
    let rate = run.options.sizes.rate.unwrap_or(TRICKLE);
    writers::at_rate(run, channels.to_vec(), rate, duration).await
}

pub async fn hold(run: &Rc<Run>, duration: Duration) -> anyhow::Result<Figures> {
    let (selections, channels) = private_channels(run);
    let manners = Manners { spread: manners(run).hold, ..manners(run) };
    let before = run.meter.memory().await;
    let crowd = Crowd::gather(run, selections, manners).await?;
    run.keep_in_step().await?;
    run.progress.step(&format!("holding for {duration:?}"));
    run.ledger.borrow_mut().latencies.reset();
    crowd.replies.take();
    let mark = run.meter.mark();
    trickle(run, &channels, duration).await?;
    let (usage, replies) = (run.meter.since(&mark), crowd.replies.get());
    run.deliveries().await?;

    let mut figures = Figures::of_waiters(run);
    let rate = replies as f64 / usage.elapsed;
    figures.add("requests_per_second", "polls answered a second", Unit::Count, rate);
    figures.cpu_for_each("request", replies, usage.server_cpu);
    let grown = growth(before, usage.peak_memory);
    let each = grown.map(|bytes| bytes / run.options.sizes.waiters as f64);
    figures.add("bytes_per_waiter", "server memory for each waiter", Unit::Bytes, each);
    figures.latencies(run);
    figures.load(&usage);
    Ok(figures)
}

pub async fn storm(run: &Rc<Run>, duration: Duration) -> anyhow::Result<Figures> {
    let (selections, channels) = private_channels(run);
    let crowd = Crowd::gather(run, selections, manners(run)).await?;
    run.settle().await?;
    let before = run.meter.memory().await;
    run.keep_in_step().await?;
    run.progress.step("dropping every connection");
    run.ledger.borrow_mut().latencies.reset();
    let (mark, began) = (run.meter.mark(), Instant::now());
    crowd.cut();
    trickle(run, &channels, duration).await?;
    let away = || crowd.returns.borrow().iter().filter(|time| time.is_none()).count();
    while away() > 0 {
        let limit = RECOVERY_MAX + run.options.patience;
        ensure!(began.elapsed() < limit, "{} waiters were not back after {limit:?}", away());
        tokio::join!(trickle(run, &channels, STRAGGLER_INTERVAL), sleep(STRAGGLER_INTERVAL)).0?;
    }
    let times: Vec<_> =
        crowd.returns.borrow().iter().flatten().map(|&it| milliseconds(it)).collect();
    run.deliveries().await?;
    let usage = run.meter.since(&mark);

    let mut figures = Figures::of_waiters(run);
    let last = times.iter().copied().reduce(f64::max);
    figures.add("half_back_ms", "until half are back", Unit::Milliseconds, median(times));
    figures.add("all_back_ms", "until all are back", Unit::Milliseconds, last);
    figures.count("retries", "attempts that failed or were refused", crowd.retries.get() as usize);
    figures.latencies(run);
    figures.add("memory_before_bytes", "server memory before", Unit::Bytes, before);
    figures.load(&usage);
    Ok(figures)
}
