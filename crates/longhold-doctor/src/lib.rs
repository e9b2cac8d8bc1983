#![doc = include_str!("../README.md")]
#![doc(hidden)]

pub mod doctor;
mod number;
pub mod plan;
mod platform;
pub mod proxy_config;
mod terminal;
mod time;
