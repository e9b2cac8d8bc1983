//! When a client that was turned away should return.

use std::ops::Range;

use longhold_protocol::{ApiError, ErrorCode};

/// Milliseconds, for a fault that is likely to pass quickly.
pub const SOON: Range<u64> = 1000..3000;
/// Milliseconds, for a gateway with no seat left: seats free up only as holds end.
pub const WHEN_FULL: Range<u64> = 5000..15_000;
/// Milliseconds, for polls that a shutdown ends all at once.
pub const AFTER_DRAIN: Range<u64> = 250..2000;

/// Spreads clients that were turned away together, so that they do not return together.
pub fn spread(window: Range<u64>, roll: f64) -> u64 {
    window.start + ((window.end - window.start) as f64 * roll) as u64
}

/// An error that says to come back at a random time in `window`.
pub fn later(code: ErrorCode, message: impl Into<String>, window: Range<u64>) -> ApiError {
    let mut error = ApiError::new(code, message);
    error.retry_after_ms = Some(spread(window, fastrand::f64()));
    error
}
