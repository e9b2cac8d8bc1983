//! What was acknowledged survives `kill -9`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::support::api::{Api, padded, send};
use crate::support::gateway::{Gateway, Setup};
use crate::support::process::run;
use crate::support::wait_until;

const PUBLISHERS: usize = 200;
const EVENT_BYTES: usize = 500;
/// Fewer than fit in `retention.bytes`.
const KEPT_AT_LEAST: usize = 1500;

#[test]
fn publishers_lose_nothing_to_pruning_a_backup_and_a_crash() {
    let mut gateway = Setup::new().set("retention.bytes", "1MiB").start();
    let api = &gateway.api;
    let acknowledged = Mutex::new(BTreeMap::new());
    for batch in 0..2 {
        let data = |n| padded(format!("old {batch} {n}"), EVENT_BYTES);
        let ids = api.publish_batch((0..1000).map(|n| ("load".into(), data(n))));
        acknowledged.lock().unwrap().extend(ids.into_iter().zip((0..).map(data)));
    }
    let newest = || acknowledged.lock().unwrap().last_key_value().unwrap().0.clone();
    let prefilled = newest();

    let before_backup = thread::scope(|scope| {
        // The load lasts while this lives, so a failed assertion ends it too.
        let load = Arc::new(());
        for publisher in 0..PUBLISHERS {
            let (load, acknowledged) = (Arc::downgrade(&load), &acknowledged);
            scope.spawn(move || {
                for n in (0..).take_while(|_| load.strong_count() > 0) {
                    let data = padded(format!("{publisher} {n}"), EVENT_BYTES);
                    let id = api.publish("load", &data);
                    let earlier = acknowledged.lock().unwrap().insert(id, data);
                    assert_eq!(earlier, None, "an id was given out twice");
                }
            });
        }
        wait_until("the load has begun", || newest() > prefilled);
        let before_backup = newest();
        run(&mut gateway.command(&["backup", "copy"])).succeeds();
        wait_until("pruning reaches the load's own events", || {
            api.poll(&format!("limit=1&after={prefilled}")).status == 410
        });
        before_backup
    });
    // No more pruning, which would move the start of the log while it is being read.
    gateway.setup.change("retention.bytes", "1GiB");
    assert!(!gateway.process.stderr().contains("ERROR"), "{}", gateway.process.stderr());
    gateway.kill_and_restart();

    let acknowledged = acknowledged.into_inner().unwrap();
    let last = last_of_unbroken_log(&gateway.api, &acknowledged);
    assert_eq!(&last, acknowledged.last_key_value().unwrap().0);
    let restored = Setup::new().data(gateway.home().join("copy")).start();
    assert!(last_of_unbroken_log(&restored.api, &acknowledged) >= before_backup);
}

/// Asserts that the log is a long run of the acknowledged events, and returns its last id.
fn last_of_unbroken_log(api: &Api, acknowledged: &BTreeMap<String, String>) -> String {
    let kept = api.events_after("start");
    assert!(kept.len() >= KEPT_AT_LEAST, "only {} events are left", kept.len());
    let mut expected = acknowledged.range(kept[0].id.clone()..);
    for event in &kept {
        assert_eq!(expected.next(), Some((&event.id, &event.data.get().to_owned())));
    }
    kept[kept.len() - 1].id.clone()
}

#[test]
fn an_idempotency_key_survives_a_crash() {
    let publish = |api: &Api, body| {
        send(api.post("/v1/channels/orders/events", body).header("Idempotency-Key", "order-7"))
    };
    let mut gateway = Gateway::start();
    let id = publish(&gateway.api, r#"{"data":1}"#).id();

    gateway.kill_and_restart();

    assert_eq!(publish(&gateway.api, r#"{"data":1}"#).id(), id);
    publish(&gateway.api, r#"{"data":2}"#).assert_error(409, "idempotency_conflict");
    assert_eq!(gateway.api.stored(), ["1"]);
}
