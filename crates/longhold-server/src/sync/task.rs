//! Background work that ends with its owner.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::JoinHandle;

#[must_use = "dropping this stops the task"]
pub struct Task<T = ()>(JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<T> {
        Pin::new(&mut self.0).poll(task).map(|done| done.expect("only its owner stops a task"))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
