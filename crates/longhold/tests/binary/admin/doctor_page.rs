//! `/doctor`, behind nginx set up well and badly.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::driver::Page;
use crate::support::gateway::{ANY_PORT, Gateway, Setup};
use crate::support::nginx::{KEEP_ALIVE, Nginx};
use crate::support::{assert_contains, assert_lacks};

fn gateway(hold_max: &str) -> Gateway {
    Setup::new().proxied().set("hold.base", "1s").set("hold.max", hold_max).start()
}

/// Starts the test from a link.
fn begin(url: &str, gateway: &Gateway, longest_s: &str) -> Page {
    let token = gateway.api.token.as_ref().unwrap();
    let mut page = Page::open(&format!("{url}/doctor#token={token}"));
    page.fill("longest", longest_s);
    page.click("Start the test");
    page
}

/// Runs the test, and returns its report.
fn examine(url: &str, gateway: &Gateway, longest_s: &str) -> String {
    let (mut page, token) = (begin(url, gateway, longest_s), gateway.api.token.as_ref().unwrap());
    page.wait_for("Copy the report");
    let report = page.evaluate("document.getElementById('report').value");
    let report = report.as_str().unwrap();
    token.split('.').for_each(|part| assert_lacks(report, part));
    report.into()
}

/// The seconds that follow `before`.
#[track_caller]
fn seconds_after(report: &str, before: &str) -> f64 {
    let (_, rest) = report.split_once(before).unwrap_or_else(|| panic!("no {before}:\n{report}"));
    rest.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_sound_path_is_cleared() {
    let gateway = gateway("3s");
    let report = examine(&Nginx::as_documented(&gateway).api.url, &gateway, "3");
    assert_contains(&report, "Fine: Holds of up to 3.0 s get through");
    assert_contains(&report, "Fine: WebSocket upgrades get through");
    assert_contains(&report, "Note: This browser gets HTTP/1.1 alone");
    assert!(!report.contains("Problem:") && !report.contains("Warning:"), "{report}");
}

#[test]
fn an_idle_timer_is_found_through_a_retry_with_its_layer_and_its_fix() {
    let gateway = gateway("55s");
    let directives = "proxy_read_timeout 2s; error_page 504 = /live/v1/probe?$args;
                      proxy_hide_header ETag; proxy_set_header Prefer '';";
    let nginx = Nginx::in_front_of(&gateway, &format!("{KEEP_ALIVE} {directives}"));
    let report = examine(&nginx.api.url, &gateway, "4");
    assert!((seconds_after(&report, "Problem: Holds are cut at ") - 2.0).abs() <= 0.5, "{report}");
    for part in [
        "with a 504",
        "The error page is that of nginx. It is an idle timer",
        "proxy_read_timeout 65s;",
        "A request that timed out is sent 2 times",
        "From requests: prefer. From replies: etag.",
        "Warning: WebSocket upgrades are blocked",
    ] {
        assert_contains(&report, part);
    }
}

#[test]
fn buffering_hidden_disconnects_and_a_wrong_clock_are_found() {
    let gateway = gateway("3s");
    let directives = "proxy_ignore_headers X-Accel-Buffering; proxy_ignore_client_abort on;
                      gzip on; gzip_types application/json;";
    let nginx = Nginx::in_front_of(&gateway, &format!("{KEEP_ALIVE} {directives}"));
    let mut page = Page::open(&format!("{}/doctor", nginx.api.url));
    page.click("Start the test");
    page.wait_for("This test needs a token");
    page.fill("token", "<b>mistyped");
    page.click("Start the test");
    page.wait_for("not a well-formed JWT");

    page.evaluate("{ const { now } = Date; Date.now = () => now() + 600_000; }");
    page.fill("token", gateway.api.token.as_ref().unwrap());
    page.fill("longest", "3");
    page.click("Start the test");
    let text = page.wait_for("Copy the report");
    for part in ["Replies are buffered", "A proxy hides disconnects", "clock is 10 min ahead"] {
        assert_contains(&text, part);
    }
}

#[test]
fn a_reply_that_is_not_to_the_probe_is_no_diagnosis() {
    let gateway = gateway("3s");
    for (directives, message) in [
        ("location /live/v1 { return 200 '<b>Sign in</b>'; }", "Something other than the gateway"),
        ("set $args '';", "a proxy drops the query string"),
    ] {
        let nginx = Nginx::in_front_of(&gateway, directives);
        assert_lacks(&begin(&nginx.api.url, &gateway, "3").wait_for(message), "Checks");
    }
}

#[test]
fn a_gateway_that_goes_away_is_no_diagnosis() {
    let mut gateway = gateway("55s");
    let mut page = begin(&gateway.api.url, &gateway, "30");
    page.wait_for("2 s so far");
    gateway.keep_port();
    gateway.kill();
    assert_lacks(&page.wait_for("The gateway stopped answering"), "breaks live updates");
}

#[test]
fn a_total_timer_that_leaves_no_sign_is_not_blamed_on_anyone() {
    let gateway = gateway("55s");
    let url = relay(&gateway, Duration::from_secs(2));
    let report = examine(&url, &gateway, "4");
    assert!((seconds_after(&report, "Problem: Holds are cut at ") - 2.0).abs() <= 0.5, "{report}");
    assert_contains(&report, "Nothing shows which layer does it");
    assert_contains(&report, "It is a total timer");
}

/// Waiting out real silence takes half a minute.
#[test]
fn silence_is_bracketed_and_an_outage_or_a_refusal_is_no_timer() {
    let gateway = gateway("3s");
    let mut page = Page::open(&format!("{}/doctor", gateway.api.url));
    let limits = page.evaluate(
        r#"import("./doctor/files/doctor/cut.js").then(({ limitOf }) => {
            const hold = (waitMs, ending, cutMs, delayMs = 0) => ({ waitMs, cutMs, delayMs, exchange: { ending } });
            return [
                [hold(20e3, "answered"), hold(40e3, "silence"), hold(60e3, "silence")],
                [hold(20e3, "answered"), hold(40e3, "silence"), hold(60e3, "answered")],
                [hold(40e3, "reset", 9000), hold(60e3, "reset", 9000), hold(60e3, "reset", 8200, 800)],
                [hold(40e3, "status", 5), hold(60e3, "status", 6), hold(60e3, "status", 4, 800)],
            ].map(limitOf).map((limit) => limit ? [limit.lowMs, limit.highMs] : null);
        })"#,
    );
    assert_eq!(limits, json!([[20_000, 40_000], null, null, null]));
}

/// Closes a connection once a probe on it has gone on for `limit`.
fn relay(gateway: &Gateway, limit: Duration) -> String {
    let (listener, upstream) = (TcpListener::bind(ANY_PORT).unwrap(), gateway.address.clone());
    let url = format!("http://{}/live", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(mut server) = TcpStream::connect(&upstream) else { return };
            let mut replies = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut replies.0, &mut replies.1));
            thread::spawn(move || {
                let mut bytes = [0; 8192];
                while let Ok(length @ 1..) = client.read(&mut bytes) {
                    let is_probe = String::from_utf8_lossy(&bytes[..length]).contains("/probe?");
                    let _ = server.write_all(&bytes[..length]);
                    client.set_read_timeout(is_probe.then_some(limit)).unwrap();
                }
                let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
            });
        }
    });
    url
}
