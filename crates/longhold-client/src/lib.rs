//! A client for the longhold gateway: it publishes exactly once, and follows without gaps.
//!
//! ```no_run
//! use longhold_client::Client;
//! use longhold_client::protocol::After;
//!
//! # async fn follow(token: String) -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new("http://127.0.0.1:7117")?.with_token(move || token.clone());
//! let mut follower = client.follow(vec!["tickets:*".parse()?], After::Start);
//! loop {
//!     for event in follower.next_page().await?.events {
//!         println!("{} {}", event.kind, event.data);
//!     }
//! }
//! # }
//! ```

mod answer;
mod client;
mod error;
mod follow;
mod pinned;
mod retry;
mod watch;

pub use client::Client;
pub use error::Error;
pub use follow::Follower;
pub use longhold_protocol as protocol;
pub use watch::Watcher;
