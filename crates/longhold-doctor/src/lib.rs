//! The inside of `longhold doctor`, `longhold proxy-config` and `longhold plan`.
//!
//! Use those commands. Nothing here is a public API, and any of it may change in any release.

#[doc(hidden)]
pub mod doctor;
mod gateway;
mod number;
#[doc(hidden)]
pub mod plan;
mod platform;
#[doc(hidden)]
pub mod proxy_config;
mod terminal;
mod time;
