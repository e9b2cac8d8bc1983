//! The built `longhold` command, tested from outside with real sockets, disks and programs.
//!
//! These need Linux, and the programs that `scripts/install-test-tools` installs.

mod admin;
mod backup;
mod bench;
mod browser;
mod browser_socket;
mod cluster;
mod crowds;
mod curl_stream;
mod data_folder;
mod dead_peer;
mod demo;
mod descriptors;
mod doctor;
mod drain;
mod durability;
mod event_source;
mod first_run;
mod full_disk;
mod hopping;
mod http2;
mod logs;
mod metrics;
mod nginx;
mod overload;
mod proxy_timeout;
mod publish;
mod real_input;
mod restart;
mod revocation;
mod serve;
mod settings;
mod state_durability;
mod state_proxied;
mod support;
mod tail;
mod tls;
mod token;
mod watch;
