//! `ttl`, `lease` and `final`.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::rig::{JOB, Rig};

const MERGE_PATCH: &str = "Content-Type: application/merge-patch+json\r\n";
const RUNNING: &str = r#"{"status":"running","progress":63}"#;
const STALLED: &str = r#"{"status":"stalled","progress":63}"#;

async fn write(rig: &Rig, method: &str, query: &str, body: &str) -> u16 {
    rig.call(&format!("{method} {JOB}?{query}"), MERGE_PATCH, body).await.status
}

/// Empty if there is none.
async fn value_after(rig: &Rig, seconds: u64) -> String {
    sleep(Duration::from_secs(seconds)).await;
    let answer = rig.get(JOB).await;
    if answer.status == 404 { String::new() } else { answer.body }
}

#[tokio::test(start_paused = true)]
async fn a_dead_workers_job_stalls_once_and_can_go_on() {
    let rig = Rig::new(&[]).await;
    write(&rig, "PUT", "lease=10", RUNNING).await;
    let head = rig.gateway.cursor();
    for (method, query, body) in
        [("PUT", "lease=10", RUNNING), ("PUT", "", RUNNING), ("PATCH", "", "{}")]
    {
        assert_eq!(value_after(&rig, 9).await, RUNNING);
        write(&rig, method, query, body).await;
    }
    assert_eq!((&*value_after(&rig, 9).await, rig.gateway.cursor()), (RUNNING, head));
    assert_eq!(value_after(&rig, 2).await, STALLED);
    sleep(Duration::from_secs(100)).await;
    let told = rig.get(&format!("/v1/events?after={head}")).await.data();
    assert_eq!(told, json!([{"key": "42", "value": {"status": "stalled", "progress": 63}}]));

    for (method, body) in [("PATCH", r#"{"status":"running"}"#), ("PUT", RUNNING)] {
        write(&rig, method, "", body).await;
        assert_eq!([value_after(&rig, 9).await, value_after(&rig, 2).await], [RUNNING, STALLED]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_just_after_a_ttl_has_run_out_starts_afresh() {
    let rig = Rig::new(&[("limits.state_keys", "1")]).await;
    write(&rig, "PUT", "ttl=0.01&final=true", r#"{"old":1}"#).await;
    sleep(Duration::from_millis(20)).await;
    assert_eq!(write(&rig, "PATCH", "", r#"{"new":1}"#).await, 201);
    assert_eq!(value_after(&rig, 5).await, r#"{"new":1}"#);
}

#[tokio::test(start_paused = true)]
async fn a_lease_never_undoes_a_result_or_a_fresh_value() {
    for (method, query, body) in [
        ("PATCH", "", r#"{"status":"Done"}"#),
        ("PUT", "lease=10", r#"{"status":"failed"}"#),
        ("PATCH", "final=true", r#"{"status":"shipped"}"#),
        ("PATCH", "lease=0", "{}"),
        ("PATCH", "", "7"),
        ("PUT", "", r#"{"status":"queued"}"#),
    ] {
        let rig = Rig::new(&[]).await;
        write(&rig, "PUT", "lease=10", RUNNING).await;
        assert_eq!(write(&rig, method, query, body).await, 200);
        assert_eq!(value_after(&rig, 0).await, value_after(&rig, 100).await, "{query} {body}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_ttl_removes_the_key_with_an_event() {
    for (method, query, seconds_left) in [
        ("PATCH", "", Some(5)),
        ("PATCH", "ttl=20", Some(20)),
        ("PATCH", "ttl=0", None),
        ("PUT", "", None),
    ] {
        let rig = Rig::new(&[]).await;
        write(&rig, "PUT", "ttl=10", "1").await;
        sleep(Duration::from_secs(5)).await;
        write(&rig, method, query, "2").await;
        assert_eq!(value_after(&rig, seconds_left.unwrap_or(100) - 1).await, "2");
        assert_eq!(value_after(&rig, 2).await.is_empty(), seconds_left.is_some());
        let last = rig.get("/v1/events").await.json()["events"][2]["type"].clone();
        assert_eq!(last, json!(seconds_left.map(|_| "state.deleted")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_timers_fires_within_a_second() {
    let rig = Rig::new(&[]).await;
    for key in 0..2500 {
        rig.put(&format!("/v1/channels/c/state/{key}?ttl=1"), 1).await;
    }
    sleep(Duration::from_secs(2)).await;
    assert_eq!(rig.get("/v1/snapshot").await.json()["state"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_final_value_stays_until_it_is_deleted_or_expires() {
    let rig = Rig::new(&[]).await;
    write(&rig, "PUT", "", "1").await;
    assert_eq!(write(&rig, "PUT", "final=true&ttl=10", "1").await, 200);
    for method in ["PUT", "PATCH"] {
        rig.call(&format!("{method} {JOB}"), "", "{}").await.assert_error(
            409,
            "state_final",
            "final",
        );
    }
    assert_eq!([value_after(&rig, 9).await, value_after(&rig, 2).await], ["1", ""]);
    assert_eq!(write(&rig, "PUT", "final=TRUE", "3").await, 201);
    assert_eq!(
        [write(&rig, "DELETE", "", "").await, write(&rig, "PUT", "", "4").await],
        [200, 201]
    );
}
