//! Ways to publish. Each keeps to one request at a time for any channel.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::caller::Caller;
use crate::dialect::{self, Dialect};
use crate::pacer::Pacer;
use crate::run::Run;

/// Both are within a gateway's default limits.
const BATCH_EVENTS: usize = 1000;
const BATCH_BYTES: usize = 2 << 20;
/// A schedule that ends later than this, and a twentieth of its length, was not kept.
const OVERRUN_MAX: Duration = Duration::from_millis(250);

/// Publishes one event, whose latency counts from `due`.
pub async fn one(
    run: &Run,
    caller: &mut Caller,
    channel: usize,
    due: Instant,
) -> anyhow::Result<()> {
    run.options.dialect.publish(&mut caller.request, &mut run.ledger.borrow_mut(), channel, due);
    caller.send().await?;
    run.ledger.borrow_mut().acknowledge(channel);
    Ok(())
}

/// Publishes to these channels in this order, in batches if the server has them. Hands longhold's
/// replies to `acknowledged`.
pub async fn fill_and(
    run: &Run,
    mut channels: impl Iterator<Item = usize>,
    mut acknowledged: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut caller = run.publisher()?;
    if run.options.dialect == Dialect::Nchan {
        for channel in channels {
            one(run, &mut caller, channel, Instant::now()).await?;
        }
        return Ok(());
    }
    let batch_events = BATCH_EVENTS.min(BATCH_BYTES / run.options.sizes.event_bytes);
    loop {
        let batch: Vec<_> = channels.by_ref().take(batch_events).collect();
        if batch.is_empty() {
            return Ok(());
        }
        dialect::publish_batch(&mut caller.request, &mut run.ledger.borrow_mut(), &batch);
        acknowledged(caller.send().await?)?;
        batch.into_iter().for_each(|channel| run.ledger.borrow_mut().acknowledge(channel));
    }
}

pub async fn fill(run: &Run, channels: impl Iterator<Item = usize>) -> anyhow::Result<()> {
    fill_and(run, channels, |_| Ok(())).await
}

/// Every writer publishes again as soon as it has its reply.
pub async fn flood(run: &Rc<Run>, channels: Vec<usize>, duration: Duration) -> anyhow::Result<()> {
    let (turns, end) = (Turns::new(run, channels), Instant::now() + duration);
    let mut writers = JoinSet::new();
    for writer in 0..turns.writers {
        let (run, turns, mut caller) = (Rc::clone(run), Rc::clone(&turns), run.publisher()?);
        writers.spawn_local(async move {
            for (_, channel) in turns.of(writer).take_while(|_| Instant::now() < end) {
                one(&run, &mut caller, channel, Instant::now()).await?;
            }
            Ok(())
        });
    }
    finish(writers).await
}

/// Publishes `rate` events a second for `duration`. Each is due at a time fixed beforehand, so a
/// server that falls behind cannot slow the schedule, and the wait counts as latency.
pub async fn at_rate(
    run: &Rc<Run>,
    channels: Vec<usize>,
    rate: usize,
    duration: Duration,
) -> anyhow::Result<()> {
    let turns = Turns::new(run, channels);
    let events = (duration.as_secs_f64() * rate as f64).ceil() as usize;
    let period = Duration::from_secs_f64(1.0 / rate as f64);
    let (began, mut pacer) = (Instant::now(), Pacer::new(period)?);
    let due = move |event: usize| began + period.mul_f64(event as f64 + 1.0);
    let released = Rc::new(Cell::new(0));
    let bells: Rc<[Notify]> = (0..turns.writers).map(|_| Notify::new()).collect();
    let mut writers = JoinSet::new();
    for writer in 0..turns.writers {
        let (run, turns, mut caller) = (Rc::clone(run), Rc::clone(&turns), run.publisher()?);
        let (released, bells) = (Rc::clone(&released), Rc::clone(&bells));
        writers.spawn_local(async move {
            for (event, channel) in turns.of(writer).take_while(|&(event, _)| event < events) {
                while event >= released.get() {
                    bells[writer].notified().await;
                }
                one(&run, &mut caller, channel, due(event)).await?;
            }
            Ok(())
        });
    }
    let release = async {
        while released.get() < events {
            pacer.tick().await?;
            let now = Instant::now();
            while released.get() < events && due(released.get()) <= now {
                bells[turns.writer_of(released.get())].notify_one();
                released.update(|count| count + 1);
            }
        }
        Ok(())
    };
    tokio::try_join!(release, finish(writers))?;
    if began.elapsed() > duration + duration / 20 + OVERRUN_MAX {
        run.fell_behind.set(true);
    }
    Ok(())
}

pub async fn finish(mut tasks: JoinSet<anyhow::Result<()>>) -> anyhow::Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    Ok(())
}

/// Events go round the channels, and each channel belongs to one writer.
struct Turns {
    channels: Vec<usize>,
    writers: usize,
}

impl Turns {
    fn new(run: &Run, mut channels: Vec<usize>) -> Rc<Self> {
        // In the order of their creation, the server's caches would have an easy time.
        fastrand::shuffle(&mut channels);
        Rc::new(Self { writers: run.options.sizes.writers.min(channels.len()), channels })
    }

    fn writer_of(&self, event: usize) -> usize {
        event % self.channels.len() % self.writers
    }

    /// The writer's events, as their numbers and channels, without end.
    fn of(&self, writer: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..).step_by(self.channels.len()).flat_map(move |lap| {
            let own = self.channels.iter().enumerate().skip(writer).step_by(self.writers);
            own.map(move |(place, &channel)| (lap + place, channel))
        })
    }
}
