//! HTTP: the routes, and two ways of reaching them.
//!
//! `connection` reads plain requests for events and state straight off the socket. `router` serves
//! everything, under hyper or inside an application. Both turn a request into a [`call::Call`]
//! and send its [`reply::Reply`]; they differ only in framing.

mod admin;
mod asset;
mod call;
mod connection;
mod cors;
mod forwarded;
mod hold;
mod json;
mod listener;
mod params;
mod poll;
mod probe;
mod publish;
mod query;
mod reply;
mod request;
mod router;
mod state;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod watchdog;

pub use connection::Server;
#[cfg(test)]
pub use connection::serve as serve_connection;
pub use listener::serve;
pub use router::mountable as router;
pub use tls::Tls;
