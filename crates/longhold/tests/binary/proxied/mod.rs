//! The gateway behind nginx. The other proxies are in `doctor`.

mod polls;
mod restart;
mod state;
mod timeout;
