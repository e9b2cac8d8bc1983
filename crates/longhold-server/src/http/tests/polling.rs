use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::rig::{Rig, START_S, granting, sign};
use crate::testing::START_MS;

#[tokio::test(start_paused = true)]
async fn a_parked_poll_gets_an_event_without_any_time_passing() {
    let rig = Rig::new(&[]).await;
    let mut peers = [
        rig.park("GET /v1/events?channel=a", "").await,
        rig.park("GET /v1/channels/a/events", "").await,
        rig.park("POST /v1/poll", r#"{"channels":["b","a*"],"after":"now"}"#).await,
    ];
    rig.publish("other", 0).await;
    let id = rig.publish("a", r#"{"n": 1.10}"#).await;
    for peer in &mut peers {
        let answer = peer.answer().await;
        let event = r#""channel":"a","type":"message","data":{"n": 1.10},"time":"2027-01-15T08:00:00.000Z""#;
        let rest =
            r#""more":false,"timeout":false,"server_time_ms":1800000000000,"next_poll_delay_ms":0"#;
        let page = format!(r#"{{"events":[{{"id":"{id}",{event}}}],"next_cursor":"{id}",{rest}}}"#);
        assert_eq!((answer.header("cache-control"), &answer.body), (Some("no-store"), &page));
    }
    assert_eq!(rig.gateway.waiters(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_a_success_that_moves_the_cursor_to_the_head() {
    let rig = Rig::new(&[("retention.bytes", "1KiB")]).await;
    let mut peer = rig.park("GET /v1/events?channel=quiet&wait=10", "").await;
    for number in 0..50 {
        rig.publish("busy", number).await;
    }
    let answer = peer.answer().await;
    assert_eq!((answer.data(), answer.cursor()), (json!([]), rig.gateway.cursor()));
    assert_eq!(answer.json()["timeout"], true);
    assert_eq!(answer.json()["server_time_ms"], START_MS + 10_000);
    assert_eq!(rig.gateway.waiters(), 0);
    assert_eq!(rig.get("/v1/cursor").await.json(), json!({"cursor": answer.cursor()}));
}

#[tokio::test(start_paused = true)]
async fn the_hold_is_the_least_that_anyone_asked_for() {
    let rig = Rig::new(&[]).await;
    for (query, headers, expected_ms) in [
        ("", "", 23_000..=25_000),
        ("wait=0", "", 0..=0),
        ("wait=0.25", "", 250..=250),
        ("wait=1.9999", "", 1999..=1999),
        ("wait=1e300", "", 55_000..=55_000),
        ("wait=9", "X-Long-Poll-Timeout: 3\r\n", 3000..=3000),
        ("wait=9", "Prefer: respond-async, Wait=\"4\"; x\r\nPrefer: wait=5\r\n", 4000..=4000),
    ] {
        let began = Instant::now();
        let answer = rig.call(&format!("GET /v1/events?{query}"), headers, "").await;
        let granted: u128 = answer.header("x-long-poll-timeout-ms").unwrap().parse().unwrap();
        assert!(expected_ms.contains(&granted), "{query} {headers}: {granted}");
        assert_eq!(began.elapsed().as_millis(), granted);
    }
}

#[tokio::test(start_paused = true)]
async fn channels_and_cursors_can_be_spelt_in_every_usual_way() {
    let rig = Rig::new(&[]).await;
    let first = rig.publish("a", 0).await;
    for (channel, number) in [("a", 1), ("b:1", 2), ("c+é", 3), ("b:2", 4)] {
        rig.publish(channel, number).await;
    }
    let resume = format!("Last-Event-ID: {first}\r\n");
    for (line, headers, body, expected) in [
        ("GET /v1/events", "", "", json!([0, 1, 2, 3, 4])),
        ("GET /v1/events?channel=b:*&channel=a&channel=b:1", "", "", json!([0, 1, 2, 4])),
        ("GET /v1/events?channel=b%3A2%2Ca&_=1&x=%ff", "", "", json!([0, 1, 4])),
        ("GET /v1/events?Channels=b:1,%20b:2&AFTER=Start", "", "", json!([2, 4])),
        ("GET /v1/events?channel%5B%5D=c%2B%C3%A9", "", "", json!([3])),
        ("GET /v1/events?channel=c%2Bé", "", "", json!([3])),
        ("GET /v1/channels/c+%C3%A9/events", "", "", json!([3])),
        ("GET /v1/channels/b:*/events", "", "", json!([2, 4])),
        ("GET /v1/events?channel=a&after=now", &resume, "", json!([1])),
        ("GET /v1/events?after=now&wait=0", "Last-Event-ID:\r\n", "", json!([])),
        ("POST /v1/poll", "", "", json!([0, 1, 2, 3, 4])),
        ("POST /v1/poll?limit=1", "", r#"{"channel":"b:*","after":null,"x":[]}"#, json!([2])),
        ("POST /v1/poll", &resume, "\u{feff}{\"limit\":\"2\",\r\n\"wait\":0.5}\r\n", json!([1, 2])),
    ] {
        assert_eq!(rig.call(line, headers, body).await.data(), expected, "{line} {body}");
    }
}

#[tokio::test(start_paused = true)]
async fn pages_are_bounded_in_events_and_bytes() {
    let rig = Rig::new(&[]).await;
    for number in 0..1001 {
        rig.publish("small", number).await;
    }
    let large = json!("x".repeat(200 << 10));
    for _ in 0..6 {
        rig.publish("large", &large).await;
    }
    for (query, sizes) in [
        ("channel=small&limit=5000", &[1000, 1][..]),
        ("channel=small&limit=143", &[143; 7]),
        ("channel=large", &[5, 1]),
    ] {
        let (mut peer, mut after) = (rig.connect(), "start".to_owned());
        for (index, size) in sizes.iter().enumerate() {
            let line = format!("GET /v1/events?{query}&after={after}");
            let answer = peer.exchange(rig.request(&line, "", "")).await;
            assert_eq!(answer.data().as_array().unwrap().len(), *size, "{query}");
            assert_eq!(answer.json()["more"], index + 1 < sizes.len(), "{query}");
            after = answer.cursor().to_string();
        }
    }
    assert_eq!(rig.get("/v1/events").await.data().as_array().unwrap().len(), 100);
    assert_eq!(rig.get("/v1/events?channel=large&limit=2").await.data(), json!([large, large]));
}

#[tokio::test(start_paused = true)]
async fn a_cursor_that_cannot_be_continued_gets_410_and_a_way_back() {
    let own = "https://app.example.com/tickets";
    for (setting, url) in [(None, "/v1/snapshot"), (Some(("retention.snapshot_url", own)), own)] {
        let changes: Vec<_> = [("retention.age", "1m")].into_iter().chain(setting).collect();
        let rig = Rig::new(&changes).await;
        let old = rig.gateway.cursor();
        let head = rig.publish("a", 1).await;
        sleep(Duration::from_secs(61)).await;
        let foreign = Rig::new(&[]).await.publish("a", 1).await;
        for (cursor, reason) in [(old, "retention"), (foreign, "unknown_log")] {
            let answer = rig.get(&format!("/v1/events?after={cursor}")).await;
            answer.assert_error(410, "cursor_expired", "snapshot_url");
            let json = answer.json();
            assert_eq!((&json["reason"], &json["snapshot_url"]), (&json!(reason), &json!(url)));
        }
        for after in [head.to_string(), "start".into()] {
            assert_eq!(rig.get(&format!("/v1/events?wait=0&after={after}")).await.cursor(), head);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waiter_limits_turn_away_only_polls_that_would_wait() {
    let limits = [
        ("limits.waiters_per_user", "1"),
        ("limits.waiters_per_tenant", "2"),
        ("limits.waiters", "3"),
    ];
    let mut rig = Rig::new(&limits).await;
    let user = |tenant: &str, sub: &str| {
        let access = json!({"tenant": tenant, "subscribe": ["*"]});
        sign(&json!({"sub": sub, "exp": START_S + 3600, "longhold": access}))
    };
    let mut parked = Vec::new();
    for (admitted, refused, status, code, setting) in [
        (user("t", "ann"), user("t", "ann"), 429, "too_many_waiters", "waiters_per_user"),
        (user("t", "bo"), user("t", "cy"), 429, "too_many_waiters", "waiters_per_tenant"),
        (user("u", "ann"), user("v", "di"), 503, "overloaded", "limits.waiters,"),
    ] {
        rig.token = admitted;
        parked.push(rig.park("GET /v1/events", "").await);
        rig.token = refused;
        rig.get("/v1/events").await.assert_error(status, code, setting);
        assert_eq!(rig.get("/v1/events?wait=0").await.status, 200);
    }
    rig.token = granting(json!({"subscribe": ["*"], "publish": ["*"]}));
    assert_eq!(rig.call("POST /v1/channels/a/events", "", r#"{"data":1}"#).await.status, 201);
    assert_eq!(rig.get("/v1/events").await.data(), json!([1]));

    drop(parked);
    rig.until_waiters(0).await;
    rig.token = user("t", "ann");
    rig.park("GET /v1/events", "").await;
}

#[tokio::test(start_paused = true)]
async fn draining_answers_the_parked_and_parks_no_more() {
    let rig = Rig::new(&[]).await;
    assert_eq!(rig.get("/ready").await.status, 200);
    let mut peer = rig.park("GET /v1/events", "").await;
    rig.gateway.drain();
    let answer = peer.answer().await;
    assert_eq!((answer.data(), answer.header("connection")), (json!([]), Some("close")));
    assert_eq!(answer.json()["server_time_ms"], START_MS);
    assert!(answer.json()["next_poll_delay_ms"].as_u64() >= Some(1000));
    for target in ["/v1/events", "/ready"] {
        rig.get(target).await.assert_error(503, "draining", "shutting down");
    }
    assert_eq!(rig.get("/health").await.status, 200);
}
