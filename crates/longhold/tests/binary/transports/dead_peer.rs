//! A peer that falls silent with no FIN or RST: the link goes down, in a network namespace of the
//! gateway's own.

use std::process::Command;

use crate::support::api::Page;
use crate::support::gateway::{Gateway, Setup};
use crate::support::process::{Process, run};
use crate::support::{assert_contains, tools};

/// The gateway is out of reach from anywhere else.
fn beside(gateway: &Gateway, program: &Command) -> Command {
    let mut nsenter = tools::installed("nsenter", "util-linux", gateway.home());
    nsenter.args(["--user", "--net", "--preserve-credentials", "--target"]);
    nsenter.arg(gateway.process.id().to_string());
    nsenter.arg(program.get_program()).args(program.get_args());
    nsenter
}

fn get(gateway: &Gateway, path: &str) -> Command {
    let url = format!("{}{path}", gateway.api.url);
    beside(gateway, tools::curl(gateway.home()).args(["--no-keepalive", &url]))
}

fn set_link(gateway: &Gateway, state: &str) {
    let mut ip = tools::installed("ip", "iproute2", gateway.home());
    run(&mut beside(gateway, ip.args(["link", "set", "lo", state]))).succeeds();
}

#[test]
fn keep_alive_releases_a_dead_peers_poll_and_spares_a_live_ones() {
    let link_up = format!("{} link set lo up", tools::require("ip", "iproute2").display());
    let setup = Setup::new().no_auth().long_holds().in_namespace("--net", &link_up);
    let mut gateway = setup.set("server.tcp_keepalive", "1s").start();
    let metrics = |gateway: &Gateway| run(&mut get(gateway, "/metrics")).succeeds();
    let mut doomed = Process::start(&mut get(&gateway, "/v1/events?wait=3600"));
    doomed.wait_until("it is parked", |_| metrics(&gateway).contains("\nlonghold_waiters 1"));

    let past_the_probes = run(&mut get(&gateway, "/v1/events?wait=3")).succeeds();
    assert!(serde_json::from_str::<Page>(&past_the_probes).unwrap().timeout);
    assert_contains(&metrics(&gateway), "\nlonghold_waiters 1");

    set_link(&gateway, "down");

    gateway.process.wait_for_log("long_poll_unexpected_close");
    set_link(&gateway, "up");
    assert_contains(&metrics(&gateway), "\nlonghold_waiters 0");
}
