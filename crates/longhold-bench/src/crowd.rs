//! Waiters, each a task that polls again as soon as it is answered.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, sleep_until, timeout};

use crate::dialect::{Pace, Poll, Refusal};
use crate::ledger::{Position, Selection};
use crate::net::{Link, Multiplexed};
use crate::run::Run;

/// Fewer than a listener's queue takes: a connection that overflows it waits a second.
const ARRIVING_MAX: usize = 100;
/// The clients' backoff.
const BACKOFF_FIRST: Duration = Duration::from_millis(500);
const BACKOFF_MAX: Duration = Duration::from_secs(30);
/// The clients heed no longer `Retry-After`.
const PAUSE_MAX: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Default)]
pub struct Manners {
    pub hold: Duration,
    /// The waiters' starts are spread evenly over this.
    pub spread: Duration,
    /// Whether they wait `next_poll_delay_ms`, which would spare the server some of a fixed load.
    pub heed_delay: bool,
    /// Whether they wait after each reply with events, until [`Crowd::resume_from`].
    pub await_cursors: bool,
}

#[derive(Default)]
pub struct Crowd {
    manners: Manners,
    pub replies: Cell<u64>,
    cursors: RefCell<Vec<String>>,
    cursors_given: Notify,
    cut: Notify,
    /// When all were dropped. From then on, waiters retry what fails.
    cut_at: Cell<Option<Instant>>,
    /// For each waiter, the time from the cut until it was back and had caught up.
    pub returns: RefCell<Vec<Option<Duration>>>,
    pub retries: Cell<u64>,
}

struct Waiter {
    run: Rc<Run>,
    crowd: Rc<Crowd>,
    index: usize,
    link: Link,
    poll: Poll,
    position: Position,
    buffer: Vec<u8>,
}

impl Crowd {
    /// Starts a waiter for each selection, and returns once each has had a reply.
    pub async fn gather(
        run: &Rc<Run>,
        selections: Vec<Selection>,
        manners: Manners,
    ) -> anyhow::Result<Rc<Self>> {
        let (count, clients) = (selections.len(), &run.options.clients);
        run.progress.step(&format!("parking {count} waiters"));
        let returns = RefCell::new(vec![None; count]);
        let crowd = Rc::new(Self { manners, returns, ..Self::default() });
        let (began, arriving) = (Instant::now(), Rc::new(Semaphore::new(ARRIVING_MAX)));
        let arrivals = async |count: usize| {
            let permits = timeout(run.options.patience, arriving.acquire_many(count as u32)).await;
            permits.context("new waiters get no reply; use fewer, or raise --patience")??.forget();
            anyhow::Ok(())
        };
        let mut shared = None;
        for (index, Selection { patterns, channels }) in selections.into_iter().enumerate() {
            let start = began + manners.spread.mul_f64(index as f64 / count as f64);
            if start > Instant::now() {
                sleep_until(start.into()).await;
            }
            arrivals(1).await?;
            if let Some(streams) = clients.http2.filter(|streams| index % streams == 0) {
                shared = Some(Multiplexed::new(&run.polled, streams));
            }
            let token = if clients.token_each {
                run.tokens.for_user(format!("bench-{:016x}", fastrand::u64(..)), &patterns)?
            } else {
                run.tokens.shared.clone()
            };
            let waiter = Waiter {
                run: Rc::clone(run),
                crowd: Rc::clone(&crowd),
                index,
                link: shared.clone().map_or_else(|| Link::http1(&run.polled), Link::Http2),
                poll: run.poll(&patterns, token, Pace::AtOnce),
                position: run.ledger.borrow_mut().follow(channels),
                buffer: Vec::new(),
            };
            run.spawn(waiter.live(Rc::clone(&arriving)));
        }
        arrivals(ARRIVING_MAX).await?;
        Ok(crowd)
    }

    /// Lets waiters that await cursors go on, each from its own.
    pub fn resume_from(&self, cursors: Vec<String>) {
        self.cursors.replace(cursors);
        self.cursors_given.notify_waiters();
    }

    /// Resets every connection.
    pub fn cut(&self) {
        self.cut_at.set(Some(Instant::now()));
        self.cut.notify_waiters();
    }
}

impl Waiter {
    async fn live(mut self, arriving: Rc<Semaphore>) -> anyhow::Result<()> {
        let crowd = Rc::clone(&self.crowd);
        let until_cut = async {
            self.catch_up().await?;
            arriving.add_permits(1);
            self.follow().await
        };
        tokio::select! {
            biased;
            () = crowd.cut.notified() => {}
            failure = until_cut => return failure,
        }
        self.link.cut();
        Box::pin(self.come_back()).await
    }

    /// Ends only with a failure.
    async fn follow(&mut self) -> anyhow::Result<()> {
        let mut resumed_at = 0;
        loop {
            if self.crowd.manners.await_cursors && self.position.passed() > resumed_at {
                resumed_at = self.position.passed();
                self.crowd.cursors_given.notified().await;
                self.poll.set_cursor(&self.crowd.cursors.borrow()[self.index]);
            }
            let (_, delay) = self.ask().await?;
            if self.crowd.manners.heed_delay && !delay.is_zero() {
                sleep(delay.min(PAUSE_MAX)).await;
            }
        }
    }

    /// Backs off as the clients do, for as long as the workload lasts.
    async fn come_back(&mut self) -> anyhow::Result<()> {
        let (mut ceiling, mut asked_for) = (BACKOFF_FIRST, Duration::ZERO);
        loop {
            sleep(ceiling.mul_f64(fastrand::f64()).max(asked_for)).await;
            ceiling = (ceiling * 2).min(BACKOFF_MAX);
            let Err(error) = self.catch_up_and_follow().await else { continue };
            asked_for = match error.downcast_ref::<Refusal>() {
                Some(refusal) if refusal.status != 429 && refusal.status < 500 => {
                    return Err(error);
                }
                Some(refusal) => refusal.retry_after.min(PAUSE_MAX),
                None => Duration::ZERO,
            };
            if self.crowd.returns.borrow_mut()[self.index].take().is_some() {
                ceiling = BACKOFF_FIRST;
            }
            self.crowd.retries.update(|count| count + 1);
        }
    }

    async fn catch_up_and_follow(&mut self) -> anyhow::Result<()> {
        self.catch_up().await?;
        let away = self.crowd.cut_at.get().map(|cut_at| cut_at.elapsed());
        self.crowd.returns.borrow_mut()[self.index] = away;
        self.follow().await
    }

    /// Asks without a hold, since a poll that is held gives no sign of having arrived.
    async fn catch_up(&mut self) -> anyhow::Result<()> {
        self.poll.set_pace(Pace::AtOnce);
        while self.ask().await?.0 {}
        self.poll.set_pace(Pace::Hold(self.crowd.manners.hold));
        Ok(())
    }

    /// Returns whether there is more, and the delay that the server asks for.
    async fn ask(&mut self) -> anyhow::Result<(bool, Duration)> {
        self.buffer.clear();
        let reply = self.link.send(&self.poll.request, &mut self.buffer).await?;
        let arrived = Instant::now();
        let body = self.poll.advance(&reply, &self.buffer)?;
        let page = self.run.verify(body, &mut self.position, Some(arrived))?;
        self.crowd.replies.update(|count| count + 1);
        Ok((page.more, Duration::from_millis(page.next_poll_delay_ms)))
    }
}
