//! A number of bytes that many requests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

#[must_use = "dropping this returns the bytes"]
pub struct Share {
    bytes: usize,
    used: Arc<AtomicUsize>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// `None` if that would go over the limit.
    pub fn take(&self, bytes: usize) -> Option<Share> {
        let add = |used: usize| used.checked_add(bytes).filter(|total| *total <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Share { bytes, used: Arc::clone(&self.used) })
    }
}

impl Share {
    pub fn joined(mut self, other: Option<Self>) -> Self {
        self.bytes += other.map_or(0, |mut other| std::mem::take(&mut other.bytes));
        self
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
    }
}
