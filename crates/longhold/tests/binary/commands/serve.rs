//! Starting the gateway.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::gateway::{ANY_PORT, Gateway, Setup};
use crate::support::process::run;

#[test]
fn a_second_gateway_on_one_folder_is_refused() {
    let gateway = Gateway::start();
    gateway.api.publish("c", "1");

    run(&mut gateway.setup.serve_command(ANY_PORT)).fails(1, "longhold-data").fails(1, "another");

    gateway.api.publish("c", "2");
    assert_eq!(gateway.api.stored(), ["1", "2"]);
}

#[test]
fn a_port_in_use_is_refused_with_a_remedy() {
    let gateway = Gateway::start();
    run(&mut Setup::new().serve_command(&gateway.address)).fails(1, "choose another port");
}

#[test]
fn only_its_owner_can_read_the_secret_or_its_backup() {
    let gateway = Setup::new().after_shell("umask 0").start();
    run(&mut gateway.command(&["backup", "copy"])).succeeds();

    for folder in [gateway.data(), gateway.home().join("copy")] {
        let mode = folder.join("secret").metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "in {}", folder.display());
    }
}

#[test]
fn no_auth_is_refused_beyond_loopback() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        run(&mut Setup::new().no_auth().serve_command(address)).fails(1, "listen on a loopback");
    }
}

#[test]
fn a_gateway_without_a_terminal_outlives_sighup() {
    let mut gateway = Setup::new().after_shell(r#"set -- setsid "$@""#).start();
    gateway.process.signal(Signal::HUP);
    gateway.process.wait_for_log("ignoring SIGHUP");
    gateway.api.publish("c", "1");
}
