//! Behind a proxy that is less patient than the hold.

use crate::support::api::send;
use crate::support::assert_contains;
use crate::support::gateway::Setup;
use crate::support::nginx::{HTTP_1_0, KEEP_ALIVE, Nginx};

const IMPATIENT: &str = "proxy_read_timeout 2s;";

#[test]
fn a_silent_hold_is_cut_and_the_proxy_is_blamed() {
    let mut gateway = Setup::new().long_holds().start();
    let nginx = Nginx::in_front_of(&gateway, IMPATIENT);

    assert_eq!(send(nginx.api.get("/v1/events?wait=3000")).status, 504);

    let log = gateway.process.wait_for_log("long_poll_unexpected_close");
    assert_contains(&log, "likely_intermediate_proxy");
    gateway.wait_for_waiters(0);
    assert_eq!(gateway.metrics().polls_marked("unexpected_close", "likely_intermediate_proxy"), 1);
}

#[test]
fn heartbeats_outlast_the_timeout_over_http_1_0() {
    hold_with_heartbeats(HTTP_1_0);
}

#[test]
fn heartbeats_outlast_the_timeout_over_http_1_1() {
    hold_with_heartbeats(KEEP_ALIVE);
}

fn hold_with_heartbeats(directives: &str) {
    let gateway = Setup::new().start();
    let nginx = Nginx::in_front_of(&gateway, &format!("{IMPATIENT} {directives}"));
    let head = gateway.api.publish("c", "1");

    let reply = send(nginx.api.get("/v1/events?after=now&wait=3&heartbeat=0.2"));

    let page = reply.page();
    assert!(page.timeout && reply.body.starts_with(' '), "{:?}", reply.body);
    assert_eq!(page.next_cursor, head);
    assert_eq!(gateway.metrics().polls("server_timeout"), 1);
}
