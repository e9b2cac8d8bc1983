//! The open-file limit.

use std::fs;
use std::net::TcpStream;

use crate::support::gateway::{Gateway, Setup};

fn limited_to(soft: u32, hard: u32) -> Gateway {
    Setup::new().after_shell(&format!("ulimit -S -n {soft} && ulimit -H -n {hard}")).start()
}

#[test]
fn the_soft_limit_is_raised_to_the_hard_one() {
    let gateway = limited_to(100, 900);
    let limits = fs::read_to_string(format!("/proc/{}/limits", gateway.process.id())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(line.split_whitespace().collect::<Vec<_>>(), ["900", "900", "files"]);
}

#[test]
fn the_gateway_outlives_running_out_of_descriptors() {
    let mut gateway = limited_to(64, 64);
    run_out_of_descriptors(&mut gateway);

    gateway.api.publish("c", "1");
    assert_eq!(gateway.api.stored(), ["1"]);
}

fn run_out_of_descriptors(gateway: &mut Gateway) {
    let _crowd: Vec<_> = (0..200).map(|_| TcpStream::connect(&gateway.address).unwrap()).collect();
    gateway.process.wait_until("the log names the remedy", |it| it.stderr().contains("ulimit -n"));
}
