//! A data folder that is taken from under a running gateway. What it wrote then would be lost.

use std::fs;

use crate::support::api::send;
use crate::support::gateway::Gateway;
use crate::support::process::run;
use crate::support::wait_until;

#[track_caller]
fn assert_acknowledges_nothing(gateway: &Gateway) {
    gateway.api.try_publish("c", "2").assert_error(503, "store_unavailable");
    wait_until("/ready fails", || send(gateway.api.get("/ready")).status != 200);
    send(gateway.api.get("/ready")).assert_error(503, "store_unavailable");
    assert_eq!(send(gateway.api.get("/health")).status, 200);
}

#[test]
fn a_deleted_folder_fails_publishes_and_readiness() {
    let gateway = Gateway::start();
    gateway.api.publish("c", "1");

    fs::remove_dir_all(gateway.data()).unwrap();

    assert_acknowledges_nothing(&gateway);
}

#[test]
fn a_folder_swapped_for_a_backup_fails_publishes_and_readiness_until_a_restart() {
    let mut gateway = Gateway::start();
    gateway.api.publish("c", "1");
    run(&mut gateway.command(&["backup", "copy"])).succeeds();

    fs::rename(gateway.data(), gateway.home().join("aside")).unwrap();
    fs::rename(gateway.home().join("copy"), gateway.data()).unwrap();

    assert_acknowledges_nothing(&gateway);
    gateway.kill_and_restart();
    gateway.api.publish("c", "3");
    assert_eq!(gateway.api.stored(), ["1", "3"]);
}
