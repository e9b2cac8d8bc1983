//! `curl -N` on Server-Sent Events.

use crate::support::api::{Api, Event};
use crate::support::certificate::{self, Certificate};
use crate::support::gateway::{Gateway, Setup};
use crate::support::nginx::{HTTP_1_0, Nginx};
use crate::support::process::Process;
use crate::support::streams::server_sent;
use crate::support::{assert_contains, tools};

/// No heartbeat will push an event out of a buffer.
fn quiet() -> Setup {
    Setup::new().set("stream.heartbeat", "2m").set("drain.linger", "0s")
}

#[test]
fn curl_follows_a_stream() {
    let gateway = quiet().start();
    follow_until_drained(&gateway, &gateway.api, &[], "1.1");
}

#[test]
fn curl_follows_a_stream_through_an_http_1_0_upstream() {
    let gateway = quiet().start();
    let nginx = Nginx::in_front_of(&gateway, HTTP_1_0);
    follow_until_drained(&gateway, &nginx.api, &[], "1.1");
}

#[test]
fn curl_follows_a_stream_over_http_2_in_the_clear() {
    let gateway = quiet().start();
    follow_until_drained(&gateway, &gateway.api, &["--http2-prior-knowledge"], "2");
}

#[test]
fn curl_follows_a_stream_over_tls_with_either_version() {
    for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
        let gateway = quiet().tls(&Certificate::for_loopback()).start();
        let flags = [flag, "--cacert", certificate::CHAIN_FILE];
        follow_until_drained(&gateway, &gateway.api, &flags, version);
    }
}

fn follow_until_drained(gateway: &Gateway, through: &Api, flags: &[&str], http_version: &str) {
    let mut published = vec![gateway.api.publish("c", "0")];
    let mut command = tools::curl(gateway.home());
    command.args(flags).args(["-N", "--oauth2-bearer", through.token.as_ref().unwrap()]);
    command.args(["--write-out", "%{stderr}HTTP/%{http_version} %{content_type}"]);
    let mut curl = Process::start(command.arg(format!("{}/v1/stream?channel=c", through.url)));
    curl.wait_until("the backlog ends", |it| it.stdout().contains("event: heartbeat"));

    for data in ["1", "[\n2]", "3"] {
        gateway.api.publish("other", data);
        let id = gateway.api.publish("c", data);
        curl.wait_until("curl prints the event", |it| it.stdout().contains(&id));
        published.push(id);
    }
    gateway.process.terminate();

    let finished = curl.finish();
    assert_contains(&finished.stderr, &format!("HTTP/{http_version} text/event-stream"));
    let messages: Vec<_> = server_sent(finished.succeeds().as_bytes()).collect();
    let events = messages.iter().filter(|message| message.name.is_none());
    let ids = events.map(|message| serde_json::from_str::<Event>(&message.data).unwrap().id);
    assert_eq!(ids.collect::<Vec<_>>(), published);
    let last = messages.last().unwrap();
    assert_eq!(last.name.as_deref(), Some("error"));
    assert_contains(&last.data, r#""error":"draining""#);
}
