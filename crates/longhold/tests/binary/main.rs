//! The built `longhold` command, tested from outside with real sockets, disks and programs.
//!
//! These need Linux, and the programs that `scripts/install-test-tools` installs.

mod backup;
mod browser;
mod crowds;
mod dead_peer;
mod descriptors;
mod drain;
mod durability;
mod first_run;
mod full_disk;
mod http2;
mod nginx;
mod overload;
mod proxy_timeout;
mod publish;
mod real_input;
mod restart;
mod serve;
mod settings;
mod support;
mod tail;
mod tls;
mod token;
