//! A deadline on a reply that hyper is writing. hyper itself would wait for ever.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use tokio::time::{Instant, Sleep, sleep_until};

tokio::task_local! {
    static DEADLINE: Cell<Option<Instant>>;
}

/// For code that runs inside [`guard`].
pub fn set(deadline: Option<Instant>) {
    DEADLINE.with(|current| current.set(deadline));
}

/// `None` if `work` was still waiting at the deadline that it had set itself.
pub async fn guard<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    let watched = poll_fn(|task| {
        if let Poll::Ready(done) = work.as_mut().poll(task) {
            return Poll::Ready(Some(done));
        }
        let Some(deadline) = DEADLINE.with(Cell::get) else { return Poll::Pending };
        let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        timer.as_mut().reset(deadline);
        timer.as_mut().poll(task).map(|()| None)
    });
    DEADLINE.scope(Cell::new(None), watched).await
}
