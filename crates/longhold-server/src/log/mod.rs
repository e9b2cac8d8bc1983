//! The log: one order of events, written in groups and read through one kind of reader.

mod backlog;
mod live;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use longhold_protocol::{After, ApiError, Cursor, ErrorCode};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use backlog::Backlog;
use live::Live;
pub use reader::{Page, Reader};
use writer::{Job, Task, Writer};

use crate::Settings;
use crate::clock::Clock;
use crate::policy::retry;
use crate::store::{Append, Interest, Outcome, Store, StoreError};

/// How long a request waits for the store before it is answered with 503.
const STORE_TIMEOUT: Duration = Duration::from_secs(20);
/// What a job takes of `limits.queue_bytes` besides its events.
const JOB_BYTES: u64 = 256;

pub struct Log {
    shared: Arc<Shared>,
    backlog: Backlog,
    /// Bounded by `queue_room`.
    jobs: mpsc::UnboundedSender<Job>,
    queue_room: Arc<Semaphore>,
    queue_bytes: usize,
}

/// What the writer's task and the readers both use.
struct Shared {
    store: Arc<dyn Store>,
    live: Mutex<Live>,
    store_answers: AtomicBool,
}

/// The id of a publish's first event, and the number of events.
pub struct Ids {
    pub first: Cursor,
    count: usize,
}

impl Ids {
    pub fn iter(&self) -> impl Iterator<Item = Cursor> + use<> {
        let (position, epoch) = (self.first.position(), self.first.epoch());
        (position..).take(self.count).map(move |position| Cursor::from_parts(position, epoch))
    }
}

impl Log {
    /// Fills the tail from the store, so that clients returning after a restart find it warm.
    pub async fn open(
        store: Arc<dyn Store>,
        settings: &Settings,
        clock: Clock,
    ) -> Result<Self, StoreError> {
        let limits = &settings.limits;
        let live =
            Mutex::new(Live::new(store.view(0, limits.tail_bytes).await?, limits.tail_bytes));
        let shared = Arc::new(Shared { store, live, store_answers: AtomicBool::new(true) });
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(Writer::new(Arc::clone(&shared), settings, clock).run(queue));
        Ok(Self {
            shared,
            backlog: Backlog::default(),
            jobs,
            queue_room: Arc::new(Semaphore::new(limits.queue_bytes)),
            queue_bytes: limits.queue_bytes,
        })
    }

    /// Returns once the events are durable and visible to readers.
    /// Dropping the future does not withdraw them.
    pub async fn publish(&self, append: Append) -> Result<Ids, ApiError> {
        let (count, bytes) = (append.events.len(), append.bytes());
        let (reply, outcome) = oneshot::channel();
        self.enqueue(Task::Append(append, reply), bytes)?;
        match answer(outcome).await? {
            Outcome::Stored(first) => Ok(Ids { first, count }),
            Outcome::KeyConflict => Err(ApiError::new(
                ErrorCode::IdempotencyConflict,
                "this Idempotency-Key was used for other events in the last 24 hours; \
                 use a new key for each publish, and repeat a key only to retry",
            )),
        }
    }

    /// Subscribes first, so that nothing appended from now on can slip past the reader.
    pub fn reader<'a>(&'a self, interest: &'a Interest, after: After) -> Reader<'a> {
        Reader::new(self, interest, after)
    }

    pub fn head(&self) -> Cursor {
        self.shared.live.lock().history.head_cursor()
    }

    pub fn store_answers(&self) -> bool {
        self.shared.store_answers.load(Ordering::Relaxed) && !self.jobs.is_closed()
    }

    /// Makes every waiting reader look again.
    pub fn wake_all(&self) {
        let wakeups = self.shared.live.lock().wake_all();
        wakeups.send();
    }

    /// Finishes the publishes already accepted, and closes the store.
    pub async fn close(&self) {
        // An error means that the writer has already stopped.
        let _ = self.jobs.send(Job::Close);
        self.jobs.closed().await;
    }

    /// Catches up with whatever the store holds now.
    async fn refresh(&self) -> Result<(), ApiError> {
        let (reply, done) = oneshot::channel();
        self.enqueue(Task::Refresh(reply), 0)?;
        answer(done).await
    }

    fn enqueue(&self, task: Task, bytes: u64) -> Result<(), ApiError> {
        // A publish larger than the whole queue goes through when the queue is empty.
        let needed = (bytes + JOB_BYTES).min(self.queue_bytes as u64) as u32;
        let room = Arc::clone(&self.queue_room).try_acquire_many_owned(needed).map_err(|_| {
            let message = "requests are arriving faster than the store takes them \
                           (limits.queue_bytes); nothing was stored, so try again shortly";
            retry::later(ErrorCode::Overloaded, message, retry::SOON)
        })?;
        self.jobs.send(Job::Run(task, room)).map_err(|_| closed())
    }
}

async fn answer<T>(reply: oneshot::Receiver<Result<T, StoreError>>) -> Result<T, ApiError> {
    match timeout(STORE_TIMEOUT, reply).await {
        Ok(Ok(outcome)) => outcome.map_err(|error| unavailable(&error)),
        Ok(Err(_)) => Err(closed()),
        Err(_) => Err(unavailable(&too_slow())),
    }
}

fn too_slow() -> StoreError {
    StoreError::Failed(format!("no answer in {STORE_TIMEOUT:?}"))
}

fn unavailable(error: &StoreError) -> ApiError {
    let message = match error {
        StoreError::Full => "the gateway's disk is full; publishing resumes once space is freed, \
                             so try again later"
            .into(),
        StoreError::Failed(cause) => format!(
            "the store failed ({cause}); try again, and retry a publish with the same \
             Idempotency-Key, since it may have been stored"
        ),
    };
    retry::later(ErrorCode::StoreUnavailable, message, retry::SOON)
}

fn closed() -> ApiError {
    retry::later(ErrorCode::Draining, "the gateway has shut down; try again shortly", retry::SOON)
}
