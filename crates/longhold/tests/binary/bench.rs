//! `longhold bench`.
