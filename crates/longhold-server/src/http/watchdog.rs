//! A deadline on a reply that hyper is writing. hyper itself would wait for ever.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use tokio::time::{Instant, Sleep, sleep_until};

use super::reply::Deadline;

tokio::task_local! {
    /// For the whole reply, and for its next piece.
    static DEADLINES: [Cell<Option<Instant>>; 2];
}

/// Does nothing outside [`guard`], as in an application's own server.
pub fn finish_by(deadline: Option<Deadline>) {
    let _ = DEADLINES.try_with(|[whole, _]| whole.set(deadline.map(|Deadline(at)| at)));
}

pub fn progress_by(deadline: Option<Instant>) {
    let _ = DEADLINES.try_with(|[_, next]| next.set(deadline));
}

/// `None` if `work` was still waiting at a deadline that it had set itself.
pub async fn guard<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    let watched = poll_fn(|task| {
        if let Poll::Ready(done) = work.as_mut().poll(task) {
            return Poll::Ready(Some(done));
        }
        let earliest = DEADLINES.with(|both| both.iter().filter_map(Cell::get).min());
        let Some(deadline) = earliest else { return Poll::Pending };
        let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        timer.as_mut().reset(deadline);
        timer.as_mut().poll(task).map(|()| None)
    });
    DEADLINES.scope(Default::default(), watched).await
}
