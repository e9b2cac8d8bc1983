//! The other forms of a reply: with heartbeats, and as a 204.

use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep};

use super::rig::{BOTH_PATHS, Rig, as_user};

#[tokio::test(start_paused = true)]
async fn spaces_go_out_on_time_and_the_page_follows_them() {
    let rig = Rig::new(&[]).await;
    for path in BOTH_PATHS {
        let mut peer = rig.connect();
        for (line, body) in [
            ("GET /v1/events?heartbeat=3&wait=10", ""),
            ("POST /v1/poll", r#"{"heartbeat":3,"wait":10}"#),
        ] {
            let began = Instant::now();
            peer.send(rig.request(line, path, body)).await;
            for seconds in [3, 6, 9] {
                peer.receive().await.unwrap();
                assert_eq!(began.elapsed(), Duration::from_secs(seconds));
            }
            let answer = peer.answer().await;
            assert!(answer.body.starts_with("   {"), "{answer:?}");
            assert_eq!((answer.data(), &answer.json()["timeout"]), (json!([]), &json!(true)));
            assert_eq!(answer.header("x-long-poll-timeout-ms"), Some("10000"));
            assert_eq!(answer.header("x-accel-buffering"), Some("no"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn events_of_any_size_follow_the_spaces() {
    let rig = Rig::new(&[]).await;
    for (path, data) in
        BOTH_PATHS.iter().flat_map(|it| [(it, json!(1)), (it, json!("x".repeat(99_999)))])
    {
        let mut peer = rig.connect();
        peer.send(rig.request("GET /v1/events?heartbeat=1&after=now", path, "")).await;
        peer.receive().await.unwrap();
        rig.publish("a", &data).await;
        assert_eq!(peer.answer().await.data(), json!([data]));
    }
}

#[tokio::test(start_paused = true)]
async fn on_http_1_0_the_body_ends_with_the_connection() {
    let rig = Rig::new(&[]).await;
    for headers in ["", "Connection: keep-alive\r\n"] {
        let request = rig.request("GET /v1/events?heartbeat=2&wait=5", headers, "");
        let (mut peer, mut text) = (rig.connect(), String::new());
        peer.send(String::from_utf8(request).unwrap().replace("HTTP/1.1", "HTTP/1.0")).await;
        peer.stream.read_to_string(&mut text).await.unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        assert!(!["chunked", "length", "keep-alive"].iter().any(|it| head.contains(it)), "{head}");
        assert!(body.starts_with("  {\"events\":[]") && body.ends_with('}'), "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_before_the_first_beat_keeps_its_status() {
    let rig = Rig::new(&[]).await;
    let foreign = "GET /v1/events?heartbeat=1&after=0000000000000009-0000000000000009";
    for path in BOTH_PATHS {
        rig.call(foreign, path, "").await.assert_error(410, "cursor_expired", "another log");
        let quick = rig.call("GET /v1/events?heartbeat=5&wait=2", path, "").await;
        assert!(quick.header("content-length").is_some() && quick.body.starts_with('{'));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_after_the_first_beat_skips_nothing_and_meets_the_next_poll() {
    for path in BOTH_PATHS {
        let mut rig = Rig::new(&[]).await;
        let head = rig.publish("a", 1).await;
        rig.token = as_user("ann");
        let mut peer = rig.connect();
        peer.send(rig.request("GET /v1/events?heartbeat=1&after=now", path, "")).await;
        peer.receive().await.unwrap();
        tokio::join!(rig.revoke("ann"), rig.publish("a", 2));
        let answer = peer.answer().await;
        assert_eq!((answer.data(), answer.cursor()), (json!([]), head));
        rig.get("/v1/events").await.assert_error(401, "token_revoked", "revoked");
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_between_beats_is_released_at_once() {
    let rig = Rig::new(&[]).await;
    for path in BOTH_PATHS {
        let mut peer = rig.connect();
        peer.send(rig.request("GET /v1/events?heartbeat=5", path, "")).await;
        sleep(Duration::from_secs(6)).await;
        assert_eq!(rig.gateway.waiters(), 1);
        drop(peer);
        rig.until_waiters(0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_hold_can_be_a_204_with_the_cursor_in_a_header() {
    let rig = Rig::new(&[]).await;
    let head = rig.publish("a", 1).await.to_string();
    for path in BOTH_PATHS {
        let mut peer = rig.connect();
        let empty =
            peer.exchange(rig.request("GET /v1/events?channel=b&empty=204", path, "")).await;
        let names = ["longhold-cursor", "longhold-next-poll-delay-ms", "content-length"];
        assert_eq!(names.map(|name| empty.header(name)), [Some(&*head), Some("0"), None]);
        assert_eq!(empty.status, 204);
        let full = peer.exchange(rig.request("POST /v1/poll", path, r#"{"empty":204}"#)).await;
        assert_eq!(full.data(), json!([1]));
    }
}
