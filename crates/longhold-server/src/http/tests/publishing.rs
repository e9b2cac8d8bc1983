use longhold_protocol::{ErrorCode, Page, Tenant};
use serde_json::json;

use super::rig::{Rig, granting};
use crate::testing::event;

const ONE: &str = "POST /v1/channels/a/events";

async fn page(rig: &Rig) -> Page {
    serde_json::from_str(&rig.get("/v1/events?wait=0").await.body).unwrap()
}

#[tokio::test(start_paused = true)]
async fn data_comes_back_as_it_was_sent() {
    let deep = "[".repeat(100) + &"]".repeat(100);
    let brackets = format!(r#""\\\"{}""#, "[".repeat(200));
    let largest = format!("\"{}\"", "x".repeat((256 << 10) - 2));
    let odd = "{\"z\":9007199254740993, \"a\":1.10,\r\n\"z\":\"\\u0000\\ud800\",\"e\":1E+400}";
    for data in [odd, "null", "-0", &deep, &brackets, &largest] {
        let rig = Rig::new(&[]).await;
        let one = rig.call(ONE, "", format!(r#"{{"type":"t\u00e9","data":{data}}}"#)).await;
        let batch = format!(r#"{{"events":[{{"data":{data},"channel":"b"}}]}}"#);
        let batch = rig.call("POST /v1/events", "", batch).await;
        let events = page(&rig).await.events;
        assert_eq!((one.status, one.json()), (201, json!({"id": events[0].id})));
        assert_eq!((batch.status, batch.json()), (201, json!({"ids": [events[1].id]})));
        assert_eq!((&*events[0].kind, &*events[1].kind), ("té", "message"));
        assert!(events.iter().all(|event| event.data.get() == data));
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_may_come_as_people_really_send_it() {
    let rig = Rig::new(&[]).await;
    let plain = r#"{"data":"é"}"#;
    let windows = "\u{feff}{\r\n  \"Data\": \"é\",\r\n  \"type\": null\r\n}\r\n\r\n";
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases = [
        ("", plain.as_bytes()),
        ("Content-Type: application/x-www-form-urlencoded\r\n", plain.as_bytes()),
        ("Content-Type: text/plain\r\n", windows.as_bytes()),
        ("", &utf16),
        ("", r#"{"channel":"a","data":"é"}"#.as_bytes()),
    ];
    for (headers, body) in cases {
        assert_eq!(rig.call(ONE, headers, body).await.status, 201, "{headers} {body:?}");
    }
    assert_eq!(rig.call(ONE, "", r#"{"type":"ping"}"#).await.status, 201);
    assert_eq!(rig.get("/v1/events").await.data(), json!(["é", "é", "é", "é", "é", null]));
}

#[tokio::test(start_paused = true)]
async fn an_idempotency_key_stores_once_for_each_tenant() {
    let mut rig = Rig::new(&[]).await;
    let key = "Idempotency-Key: order 7\r\n";
    let batch = r#"{"events":[{"channel":"a","data":1},{"channel":"b","data":2}]}"#;
    let first = rig.call("POST /v1/events", key, batch).await;
    let again = rig.call("POST /v1/events", key, format!("\u{feff}{batch}\r\n")).await;
    assert_eq!((again.status, again.json()), (201, first.json()));
    rig.call(ONE, key, r#"{"data":1}"#).await.assert_error(409, "idempotency_conflict", "new key");
    let ids: Vec<_> = page(&rig).await.events.iter().map(|event| event.id).collect();
    assert_eq!(first.json(), json!({"ids": ids}));

    rig.token = granting(json!({"tenant": "other", "publish": ["*"], "subscribe": ["*"]}));
    assert_eq!(rig.call(ONE, key, r#"{"data":3}"#).await.status, 201);
    assert_eq!(rig.get("/v1/events").await.data(), json!([3]));
}

#[tokio::test(start_paused = true)]
async fn publishing_in_process_has_the_same_limits() {
    let rig = Rig::new(&[("limits.event_bytes", "600"), ("limits.batch_bytes", "1KiB")]).await;
    let text = |bytes| event("a", json!("x".repeat(bytes)));
    for (events, key, code) in [
        (vec![], None, ErrorCode::BadRequest),
        (vec![text(1), text(599)], None, ErrorCode::TooLarge),
        (vec![text(598), text(598)], None, ErrorCode::TooLarge),
        (vec![text(1).with_type("a\nb")], None, ErrorCode::BadRequest),
        (vec![text(1)], Some(""), ErrorCode::BadRequest),
    ] {
        let refused = rig.gateway.publish_batch(&Tenant::default(), events, key).await;
        assert_eq!(refused.unwrap_err().code, code);
    }
    assert!(page(&rig).await.events.is_empty());
}
