//! The longhold gateway: a durable log of events behind an HTTP long poll.
//!
//! Mount it in an axum application with [`Gateway::router`], or let it own a listener with
//! [`Gateway::serve`].
//!
//! ```
//! use longhold_server::protocol::{NewEvent, Tenant};
//! use longhold_server::{Gateway, Settings};
//! use serde_json::{json, value::to_raw_value};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut settings = Settings::default();
//! # let folder = tempfile::tempdir()?;
//! # let data = folder.path().to_str().unwrap();
//! settings.set("store.data", data)?;
//! let gateway = Gateway::open(settings).await?;
//! let app: axum::Router = axum::Router::new().nest("/live", gateway.router());
//!
//! let event = NewEvent::new("tickets".parse()?, to_raw_value(&json!({"id": 9}))?);
//! let id = gateway.publish(&Tenant::default(), event.with_type("created")).await?;
//! assert_eq!(gateway.cursor(), id);
//! # Ok(())
//! # }
//! ```

#![warn(missing_debug_implementations, unnameable_types)]
#![warn(clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod auth;
mod clock;
mod disk;
mod engine;
mod error;
mod gateway;
mod http;
mod hub;
mod intake;
mod log;
mod policy;
mod refusals;
mod settings;
#[cfg(test)]
mod simulation;
mod state;
mod store;
mod sync;
mod telemetry;
#[cfg(test)]
mod testing;

pub use auth::Signer;
pub use disk::backup;
pub use error::Error;
pub use gateway::Gateway;
pub use longhold_protocol as protocol;
pub use settings::Settings;

// The rest is for the command, and no part of the promised interface.

#[doc(hidden)]
pub use settings::{Bounds, parse_duration};

#[doc(hidden)]
pub const PLATFORMS: &str = include_str!("../assets/pages/shared/platforms.json");

#[doc(hidden)]
pub mod postgres {
    pub use crate::store::postgres::{MIGRATIONS, import};
}
