//! The parts of a running gateway, which every request shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::auth::Auth;
use crate::clock::Clock;
use crate::hub::Seats;
use crate::log::Log;
use crate::settings::StoreKind;
use crate::store::Store;
use crate::store::memory::MemoryStore;
use crate::store::sqlite::SqliteStore;
use crate::{Error, Settings};

pub struct Engine {
    pub settings: Settings,
    pub clock: Clock,
    pub auth: Auth,
    pub log: Log,
    pub seats: Seats,
    draining: AtomicBool,
}

impl Engine {
    pub async fn open(settings: Settings, clock: Clock) -> Result<Self, Error> {
        settings.check()?;
        let opening = tokio::task::spawn_blocking(move || {
            // The store comes first: it is what locks the folder.
            Ok::<_, Error>((open_store(&settings)?, Auth::open(&settings)?, settings))
        });
        let (store, auth, settings) = opening.await.map_err(cannot_open)??;
        let log = Log::open(store, &settings, clock.clone()).await.map_err(cannot_open)?;
        let (seats, draining) = (Seats::default(), AtomicBool::new(false));
        Ok(Self { settings, clock, auth, log, seats, draining })
    }

    /// Ends every hold, and parks no more polls.
    pub fn drain(&self) {
        self.draining.store(true, Ordering::SeqCst);
        self.log.wake_all();
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }
}

fn open_store(settings: &Settings) -> Result<Arc<dyn Store>, Error> {
    Ok(match settings.store.kind {
        StoreKind::Sqlite => Arc::new(SqliteStore::open(&settings.store.data)?),
        StoreKind::Memory => Arc::new(MemoryStore::new().map_err(cannot_open)?),
    })
}

fn cannot_open(cause: impl std::fmt::Display) -> Error {
    Error::Data(format!("cannot open the log: {cause}"))
}
