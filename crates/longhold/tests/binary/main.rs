//! The built `longhold` command, tested from outside with real sockets, disks and programs.
//!
//! These need Linux, and the programs that `scripts/install-test-tools` installs.

mod admin;
mod cluster;
mod commands;
mod demo;
mod deploy;
mod doctor;
mod durability;
mod limits;
mod pressure;
mod proxied;
mod support;
mod transports;
