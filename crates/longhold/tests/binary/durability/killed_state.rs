//! State across `kill -9`.

use serde_json::{Value, json};

use crate::support::api::{JOB, send};
use crate::support::gateway::Gateway;
use crate::support::wait_until;

const OTHER: &str = "/v1/channels/exports/state/other";

#[test]
fn values_tags_and_deletions_survive() {
    let mut gateway = Gateway::start();
    let stale = gateway.api.set(JOB, json!({"status": "running", "progress": 1}));
    let tag = send(gateway.api.patch(JOB, json!({"progress": 63}))).etag();
    gateway.api.set(OTHER, 1);
    send(gateway.api.delete(OTHER)).json(200);

    gateway.kill_and_restart();

    let (api, value) = (&gateway.api, json!({"status": "running", "progress": 63}));
    let read = send(api.get(JOB));
    assert_eq!((&read.json(200), &read.etag()), (&value, &tag));
    send(api.get(OTHER)).assert_error(404, "not_found");
    assert_eq!(send(api.get(JOB).header("If-None-Match", &tag)).status, 304);
    assert_eq!(send(api.put(JOB, &read.body)).json(200)["changed"], false);
    send(api.put(JOB, 1).header("If-Match", stale)).assert_error(412, "precondition_failed");
    assert_eq!(send(api.put(JOB, 1).header("If-Match", tag)).json(200)["changed"], true);
}

#[test]
fn a_final_value_stays_final() {
    let mut gateway = Gateway::start();
    let (result, late) = (json!({"status": "done"}), json!({"status": "running"}));
    gateway.api.set(&format!("{JOB}?final=true"), &result);

    gateway.kill_and_restart();

    let api = &gateway.api;
    send(api.put(JOB, &late)).assert_error(409, "state_final");
    send(api.patch(JOB, &late)).assert_error(409, "state_final");
    assert_eq!(api.value(JOB), result);
}

#[test]
fn a_ttl_and_a_lease_fire_after_the_restart_and_only_when_due() {
    const PATIENT: &str = "/v1/channels/exports/state/patient";
    let mut gateway = Gateway::start();
    let running = json!({"status": "running", "progress": 63});
    gateway.api.set(&format!("{PATIENT}?ttl=3600&lease=3600"), &running);
    let cursor = gateway.api.head();
    gateway.api.set(&format!("{JOB}?lease=2"), &running);
    gateway.api.set(&format!("{OTHER}?ttl=2"), 1);

    gateway.kill_and_restart();

    // Only the log is read, so that no read of a key can be what sets its timer off.
    let api = &gateway.api;
    wait_until("both timers fire", || api.events_after(&cursor).len() >= 4);
    let events = api.events_after(&cursor);
    let fired = events[2..].iter().map(|it| (&*it.kind, it.data.get().parse().unwrap()));
    let mut fired: Vec<(_, Value)> = fired.collect();
    fired.sort_by_key(|(kind, _)| *kind);
    let stalled = json!({"status": "stalled", "progress": 63});
    let expected = [
        ("state.deleted", json!({"key": "other"})),
        ("state.put", json!({"key": "42", "value": stalled})),
    ];
    assert_eq!(fired, expected);
    assert_eq!([api.value(JOB), api.value(PATIENT)], [stalled, running]);
    send(api.get(OTHER)).assert_error(404, "not_found");
}
