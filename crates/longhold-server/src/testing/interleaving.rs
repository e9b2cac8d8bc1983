//! Lets shuttle try every order in which tasks can take the log's lock.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use shuttle::scheduler::DfsScheduler;
use shuttle::{Config, FailurePersistence, Runner};

thread_local! {
    /// Shuttle runs all of its tasks on the thread of the test.
    static IS_EXPLORING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `scene` once for each schedule, and returns their number. A task that is never woken
/// fails it, since no timer ever fires.
pub fn explore<F: Future<Output = ()>>(scene: impl Fn() -> F + Send + Sync + 'static) -> usize {
    let mut timers = tokio::runtime::Builder::new_current_thread();
    let timers = timers.enable_time().start_paused(true).build().unwrap();
    let _entered = timers.enter();
    let mut config = Config::new();
    (config.stack_size, config.failure_persistence) = (1 << 20, FailurePersistence::None);
    Runner::new(DfsScheduler::new(None, false), config).run(move || {
        shuttle::future::block_on(scene());
        IS_EXPLORING.set(false);
    })
}

/// Ends the setting of a scene, whose orders are of no interest.
pub fn begin_race() {
    IS_EXPLORING.set(true);
}

/// The lock that the product uses, with a chance for any other task to run once it is released.
pub struct Mutex<T>(parking_lot::Mutex<T>);

/// Fields are dropped in order.
pub struct Guard<'a, T>(parking_lot::MutexGuard<'a, T>, Switch);

struct Switch;

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        Guard(self.0.lock(), Switch)
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        if IS_EXPLORING.get() && !std::thread::panicking() {
            shuttle::thread::sleep(Duration::ZERO);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
