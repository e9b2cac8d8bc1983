//! Input past each stated limit is refused by a gateway that has too little memory to take it in.

mod endless;
mod just_over;

use crate::support::gateway::{Gateway, Setup};

/// The kernel refuses the gateway any more.
const MEMORY_BYTES: usize = 256 << 20;

/// No timer can end a request here, so each refusal comes from a limit.
fn capped() -> Setup {
    let setup = Setup::new().set("server.threads", "2");
    let setup = setup.set("server.header_timeout", "1h").set("server.body_timeout", "1h");
    setup.after_shell(&format!("ulimit -c 0 && ulimit -d {}", MEMORY_BYTES >> 10))
}

/// With a token that may do anything.
fn start(setup: Setup) -> Gateway {
    let mut gateway = setup.start();
    gateway.api = gateway.api_with_token(&["--admin", "--publish", "*", "--subscribe", "*"]);
    gateway
}

#[track_caller]
fn assert_unharmed(gateway: &Gateway) {
    gateway.api.publish("c", "1");
    assert_eq!(gateway.api.stored(), ["1"]);
}
