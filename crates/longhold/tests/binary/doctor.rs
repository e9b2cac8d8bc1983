//! `longhold doctor`.
