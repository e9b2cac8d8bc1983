//! The probe, and what the gateway remembers of it.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_tungstenite::client_async;

use super::rig::{Peer, Rig, START_S, sign};
use crate::testing::START_MS;

fn without_grants(user: &str) -> String {
    sign(&json!({"exp": START_S + 86_400, "sub": user}))
}

async fn rig(changes: &[(&str, &str)]) -> Rig {
    Rig { token: without_grants("alice"), ..Rig::new(changes).await }
}

async fn open(rig: &Rig, line: &str) -> Peer {
    let mut peer = rig.connect();
    peer.send(rig.request(line, "", "")).await;
    sleep(Duration::from_secs(1)).await;
    peer
}

async fn attempts(rig: &Rig, id: &str) -> Value {
    rig.get(&format!("/v1/probes/{id}")).await.json()["attempts"].clone()
}

#[tokio::test(start_paused = true)]
async fn a_probe_outlasts_the_longest_hold_and_tells_what_came_and_went() {
    let rig = rig(&[("cors.origins", "https://app.example.com")]).await;
    let headers = "Origin: https://app.example.com\r\nCookie: session=hush\r\n";
    let answer = rig.call("POST /v1/probe?wait=70.5&id=a:1", headers, "{}").await;
    let report = answer.json();
    assert_eq!([&report["id"], &report["outcome"]], ["a:1", "complete"]);
    assert_eq!([&report["held_ms"], &report["server_time_ms"]], [70_500, START_MS + 70_500]);
    assert_eq!(
        report["hold"],
        json!({"base_ms": 25_000, "jitter_ms": 2000, "min_ms": 5000, "max_ms": 55_000, "grace_ms": 1000})
    );
    assert_eq!(report["http_version"], "HTTP/1.1");
    assert_eq!(report["origin_allowed"], true);
    let names = ["authorization", "content-length", "cookie", "host", "origin"];
    assert_eq!(report["request_headers"], json!(names));
    assert!(!answer.body.contains("hush") && !answer.body.contains(&rig.token));
    let exposed = answer.header("access-control-expose-headers").unwrap().to_lowercase();
    for (name, value) in report["reply_headers"].as_object().unwrap() {
        assert_eq!(answer.header(name), value.as_str());
        assert!(exposed.contains(name) || ["cache-control", "content-type"].contains(&&**name));
    }

    let again = rig.call("GET /v1/probe?id=a:1", "Origin: https://other.example\r\n", "").await;
    assert_ne!(again.json()["nonce"], report["nonce"]);
    assert_eq!(again.json()["origin_allowed"], false);
    let metrics = rig.gateway.engine.metrics();
    let mut polls = metrics.lines().filter(|line| line.starts_with("longhold_polls_total"));
    assert!(polls.all(|line| line.ends_with(" 0")), "{metrics}");
}

#[tokio::test(start_paused = true)]
async fn heartbeats_go_out_as_they_fall_due() {
    let rig = rig(&[]).await;
    let (began, mut peer) = (Instant::now(), open(&rig, "GET /v1/probe?wait=7&heartbeat=2").await);
    peer.receive().await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 2);
    let answer = peer.answer().await;
    assert!(answer.body.starts_with("   {"), "{}", answer.body);
    assert_eq!([&answer.json()["heartbeats"], &answer.json()["held_ms"]], [3, 7000]);
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_told_to_its_own_user_alone() {
    let mut rig = rig(&[]).await;
    drop(open(&rig, "GET /v1/probe?wait=60&id=x").await);
    drop(open(&rig, "POST /v1/probe?wait=60&heartbeat=0.3&id=x").await);
    rig.get("/v1/probe?wait=2&id=x").await;
    let _still_open = open(&rig, "GET /v1/probe?wait=60&id=x").await;
    let seen = |at_ms: u64, duration_ms: u64, outcome: &str| json!({"started_ms": START_MS + at_ms, "duration_ms": duration_ms, "outcome": outcome});
    let expected = [
        seen(0, 1000, "closed"),
        seen(1000, 1000, "closed"),
        seen(2000, 2000, "answered"),
        seen(4000, 1000, "open"),
    ];
    assert_eq!(attempts(&rig, "x").await, json!(expected));
    assert_eq!(attempts(&rig, "y").await, json!([]));

    let elsewhere = json!({"exp": START_S + 60, "sub": "alice", "longhold": {"tenant": "acme"}});
    for stranger in [without_grants("bob"), sign(&elsewhere)] {
        rig.token = stranger;
        assert_eq!(attempts(&rig, "x").await, json!([]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_or_a_drain_ends_a_probe() {
    let mut rig = rig(&[]).await;
    let mut revoked = open(&rig, "GET /v1/probe?wait=60").await;
    rig.token = without_grants("bob");
    let mut drained = open(&rig, "GET /v1/probe?wait=60&heartbeat=0.4").await;
    rig.revoke("alice").await;
    assert_eq!(revoked.answer().await.json()["outcome"], "token_revoked");
    rig.gateway.drain();
    let report = drained.answer().await.json();
    assert_eq!((&report["outcome"], &report["held_ms"]), (&json!("drain"), &json!(1000)));
    rig.get("/v1/probe").await.assert_error(503, "draining", "shutting down");
}

#[tokio::test(start_paused = true)]
async fn bad_probes_are_refused() {
    let rig = rig(&[]).await;
    for (target, mentions) in [
        ("/v1/probe?wait=600.1", "600 seconds at most"),
        ("/v1/probe?wait=soon", "`wait`"),
        ("/v1/probe?wiat=5", "did you mean `wait`"),
        ("/v1/probe?heartbeat=0.01", "under 0.1"),
        ("/v1/probe?id=a%0d%0ab", "`id`"),
        ("/v1/probes/%ff", "UTF-8"),
    ] {
        rig.get(target).await.assert_error(400, "bad_request", mentions);
    }
    assert_eq!(rig.get("/v1/probe?wait=600").await.json()["held_ms"], 600_000);
}

#[tokio::test(start_paused = true)]
async fn the_ticket_gets_a_handshake_and_nothing_more() {
    let rig = rig(&[]).await;
    let report = rig.get("/v1/probe").await.json();
    let target = format!("/v1/socket?ticket={}", report["socket_ticket"].as_str().unwrap());
    let handshake = client_async(format!("ws://localhost{target}"), rig.connect().stream);
    let (mut socket, _) = handshake.await.unwrap();
    let message = socket.next().await.unwrap().unwrap();
    assert!(message.to_text().unwrap().contains(r#""error":"token_expired""#), "{message}");
    assert!(socket.next().await.unwrap().unwrap().is_close());

    let stripped = rig.bare(&format!("GET {target}"), "", "").await;
    stripped.assert_error(400, "bad_request", "pass the Upgrade");
}
