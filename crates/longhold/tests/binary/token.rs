//! `longhold token`, and the tokens that the other commands sign for themselves.

use tempfile::TempDir;

use crate::support::api::{Api, printed_data};
use crate::support::gateway::Gateway;
use crate::support::process::run;
use crate::support::tools;

fn with_token(gateway: &Gateway, flags: &[&str]) -> Api {
    let token = run(gateway.command(&["token"]).args(flags)).succeeds();
    Api::new(&gateway.api.url, Some(token.trim().into()))
}

#[test]
fn a_token_grants_only_what_was_asked_for() {
    let gateway = Gateway::start();
    gateway.api.publish("tickets:1", "1");
    gateway.api.publish("payroll", "2");
    let api = with_token(&gateway, &["--subscribe", "tickets:*", "--publish", "notes,chat"]);

    api.publish("chat", "3");
    api.try_publish("tickets:1", "4").assert_error(403, "forbidden");
    api.poll("channel=chat").assert_error(403, "forbidden");
    assert_eq!(api.stored(), ["1"]);
    // An explicit token wins over the secret that is at hand.
    run(&mut gateway.command(&["tail", "payroll", "--token", &api.token.unwrap()]))
        .fails(1, "payroll");
}

#[test]
fn tenants_do_not_share_a_channel() {
    let gateway = Gateway::start();
    gateway.api.publish("c", "1");
    run(&mut gateway.command(&["publish", "c", "t", "2", "--tenant", "acme"])).succeeds();

    assert_eq!(gateway.api.stored(), ["1"]);
    assert_eq!(with_token(&gateway, &["--tenant", "acme"]).stored(), ["2"]);
    let printed = run(&mut gateway.command(&["tail", "--no-follow", "--tenant", "acme"]));
    assert_eq!(printed_data(&printed.succeeds()), ["2"]);
}

#[test]
fn away_from_the_secret_commands_need_a_token() {
    let gateway = Gateway::start();
    let elsewhere = TempDir::new().unwrap();
    let args = ["publish", "c", "t", "1", "--url", &gateway.api.url];
    let publish = || tools::longhold(elsewhere.path(), &args);

    run(&mut tools::longhold(elsewhere.path(), &["token"])).fails(1, "there is no secret");
    run(&mut publish()).fails(1, "pass --token");
    run(publish().env("LONGHOLD_TOKEN", gateway.api.token.as_ref().unwrap())).succeeds();
    assert_eq!(gateway.api.stored(), ["1"]);
}
