//! Everything an operator can change. `docs/settings.md` gives the reason for each default.

mod keys;
mod sources;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

pub use values::duration as parse_duration;

use crate::Error;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A gateway's settings, named as in the TOML file: `hold.base`, `store.data` and so on.
///
/// ```
/// use longhold_server::Settings;
///
/// let mut settings = Settings::default();
/// settings.set("store.kind", "memory")?.set("retention.age", "2h")?;
/// # Ok::<(), longhold_server::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) server: Server,
    pub(crate) store: Store,
    pub(crate) auth: Auth,
    pub(crate) hold: Hold,
    pub(crate) limits: Limits,
    pub(crate) retention: Retention,
}

#[derive(Clone, Debug)]
pub(crate) struct Server {
    pub listen: SocketAddr,
    pub threads: Option<usize>,
    pub header_timeout: Duration,
    pub body_timeout: Duration,
    pub write_timeout: Duration,
    pub idle_timeout: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub kind: StoreKind,
    pub data: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StoreKind {
    Sqlite,
    Memory,
}

#[derive(Clone, Debug)]
pub(crate) struct Auth {
    pub enabled: bool,
    pub secret: Option<Secret>,
}

#[derive(Clone)]
pub(crate) struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("(secret)")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Hold {
    pub base: Duration,
    pub jitter: Duration,
    pub max: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub waiters: usize,
    pub waiters_per_user: usize,
    pub waiters_per_tenant: usize,
    pub channels_per_poll: usize,
    pub event_bytes: usize,
    pub batch_events: usize,
    pub batch_bytes: usize,
    pub header_bytes: usize,
    pub reply_bytes: usize,
    pub queue_bytes: usize,
    pub tail_bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Retention {
    pub age: Duration,
    pub bytes: Option<u64>,
    pub snapshot_url: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            server: Server {
                listen: (Ipv4Addr::LOCALHOST, 7117).into(),
                threads: None,
                header_timeout: seconds(10),
                body_timeout: seconds(30),
                write_timeout: seconds(30),
                idle_timeout: seconds(65 * 60),
            },
            store: Store { kind: StoreKind::Sqlite, data: "longhold-data".into() },
            auth: Auth { enabled: true, secret: None },
            hold: Hold { base: seconds(25), jitter: seconds(2), max: seconds(55) },
            limits: Limits {
                waiters: 200_000,
                waiters_per_user: 32,
                waiters_per_tenant: 100_000,
                channels_per_poll: 1000,
                event_bytes: 256 * KIB,
                batch_events: 1000,
                batch_bytes: 4 * MIB,
                header_bytes: 32 * KIB,
                reply_bytes: MIB,
                queue_bytes: 64 * MIB,
                tail_bytes: 16 * MIB,
            },
            retention: Retention { age: seconds(24 * 3600), bytes: None, snapshot_url: None },
        }
    }
}

impl Settings {
    /// The address in `server.listen`.
    pub fn listen(&self) -> SocketAddr {
        self.server.listen
    }

    /// The data folder in `store.data`.
    pub fn data(&self) -> &std::path::Path {
        &self.store.data
    }

    /// Whether requests need a token.
    pub fn auth_enabled(&self) -> bool {
        self.auth.enabled
    }

    /// Whether events outlive the process.
    pub fn is_durable(&self) -> bool {
        self.store.kind != StoreKind::Memory
    }

    /// How many threads should serve connections: `server.threads`, or else every core
    /// but the one left for the store.
    pub fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.server.threads.unwrap_or_else(|| (cores() - 1).max(1))
    }

    /// Lowers `limits.waiters` so that parked polls leave descriptors for publishers and the
    /// store. Returns the new limit if it had to change.
    pub fn fit_open_files(&mut self, open_files: u64) -> Option<usize> {
        let open_files = usize::try_from(open_files).unwrap_or(usize::MAX);
        let spare = (open_files / 20).max(128).min(open_files / 2);
        let room = (open_files - spare).max(1);
        (room < self.limits.waiters).then(|| {
            self.limits.waiters = room;
            room
        })
    }

    /// Refuses settings that contradict each other. [`Gateway::open`](crate::Gateway::open)
    /// does this too.
    pub fn check(&self) -> Result<(), Error> {
        let Self { hold, limits, .. } = self;
        if hold.base > hold.max {
            return Err(Error::Settings(format!(
                "hold.base ({:?}) is above hold.max ({:?}); lower the one or raise the other",
                hold.base, hold.max
            )));
        }
        if limits.event_bytes >= limits.batch_bytes {
            return Err(Error::Settings(format!(
                "limits.event_bytes ({}) leaves no room in limits.batch_bytes ({}); \
                 raise limits.batch_bytes",
                limits.event_bytes, limits.batch_bytes
            )));
        }
        self.check_exposure(self.server.listen)
    }

    pub(crate) fn check_exposure(&self, address: SocketAddr) -> Result<(), Error> {
        if self.auth.enabled || address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        Err(Error::Settings(format!(
            "with --no-auth (auth.enabled = false) anyone who reaches {address} could read and \
             publish; listen on a loopback address such as 127.0.0.1, or leave auth on"
        )))
    }

    pub(crate) fn retention_bytes(&self) -> u64 {
        self.retention.bytes.unwrap_or(if self.is_durable() { 10 << 30 } else { 256 << 20 })
    }
}
