//! Each way of reaching the gateway, with other programs as the clients.

mod browser_socket;
mod cross_origin;
mod curl_stream;
mod dead_peer;
mod event_source;
mod hopping;
mod http2;
mod tls;
