//! Decisions about time, kept apart from I/O. A `roll` is uniform in `0.0..1.0`.

pub mod hold;
pub mod retry;
