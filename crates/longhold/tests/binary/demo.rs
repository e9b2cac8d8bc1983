//! `longhold demo`.
