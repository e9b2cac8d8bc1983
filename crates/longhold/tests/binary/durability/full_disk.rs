//! A real disk with no room left: a small tmpfs in a mount namespace of the gateway's own.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};

use crate::support::api::{JOB, Reply, data_of, padded, send};
use crate::support::eventually;
use crate::support::gateway::{Gateway, Setup};

const DISK_BYTES: usize = 16 << 20;

fn on_a_small_disk(setup: Setup) -> Gateway {
    fs::create_dir(setup.home().join("disk")).unwrap();
    let mount = format!("mount -t tmpfs -o size={DISK_BYTES} tmpfs disk");
    setup.in_namespace("--mount", &mount).data("disk/data").no_auth().start()
}

/// Another program's file on that disk.
fn hog(gateway: &Gateway) -> String {
    let home = gateway.home().canonicalize().unwrap();
    format!("/proc/{}/root{}/disk/hog", gateway.process.id(), home.display())
}

fn fill_the_disk(gateway: &Gateway) {
    let mut file = File::options().create(true).append(true).open(hog(gateway)).unwrap();
    let filled = io::copy(&mut io::repeat(1).take(2 * DISK_BYTES as u64), &mut file);
    assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
}

#[track_caller]
fn assert_told_to_retry(reply: &Reply) {
    reply.assert_error(503, "store_unavailable");
    assert!(reply.header_number("retry-after") >= 1);
}

#[test]
fn reads_go_on_while_another_file_fills_the_disk() {
    outlast_another_file(Setup::new());
}

#[test]
fn reads_from_the_store_itself_go_on_while_another_file_fills_the_disk() {
    outlast_another_file(Setup::new().set("limits.tail_bytes", "0"));
}

fn outlast_another_file(setup: Setup) {
    let gateway = on_a_small_disk(setup);
    let api = &gateway.api;
    let mut acknowledged: Vec<_> = (0..200).map(|n| padded(n, 1000)).collect();
    api.publish_batch(acknowledged.iter().map(|data| ("c".into(), data.clone())));

    for _ in 0..5 {
        // Each time, since the gateway may have freed some room of its own.
        fill_the_disk(&gateway);
        assert_told_to_retry(&api.try_publish("c", r#""refused""#));
        assert_eq!(api.stored(), acknowledged);
    }

    fs::remove_file(hog(&gateway)).unwrap();
    api.publish("c", r#""accepted""#);
    acknowledged.push(r#""accepted""#.into());
    assert_eq!(api.stored(), acknowledged);
}

#[test]
fn a_log_that_fills_the_disk_recovers_as_its_events_expire() {
    let gateway = on_a_small_disk(Setup::new().set("retention.age", "5s"));
    let api = &gateway.api;
    let large = padded("large", 250_000);
    let batch = || (0..4).map(|_| format!(r#"{{"channel":"c","data":{large}}}"#));
    let body = format!(r#"{{"events":[{}]}}"#, batch().collect::<Vec<_>>().join(","));
    let publish = || send(api.post("/v1/events", &body));

    let refusal = eventually(|| Some(publish()).filter(|reply| reply.status != 201));
    assert_told_to_retry(&refusal.expect("the disk should fill"));

    let accepted = eventually(|| Some(publish()).filter(|reply| reply.status != 503));
    let ids = accepted.expect("retention should make room").json(201)["ids"].take();
    let after_third = api.events_after(ids[2].as_str().unwrap());
    assert!(data_of(&after_third) == [large.as_str()], "the last event is not as it was sent");
}

#[test]
fn state_can_be_read_and_deleted_but_not_put_while_another_file_fills_the_disk() {
    let gateway = on_a_small_disk(Setup::new().set("limits.state_cache_bytes", "0"));
    let api = &gateway.api;
    api.set(JOB, 1);

    fill_the_disk(&gateway);
    // A part of the reserve is left, since a delete is a write too.
    let file = File::options().write(true).open(hog(&gateway)).unwrap();
    file.set_len(file.metadata().unwrap().len() - (256 << 10)).unwrap();
    drop(file);

    assert_told_to_retry(&send(api.put(JOB, 2)));
    assert_eq!(api.value(JOB), 1);
    assert_eq!(send(api.delete(JOB)).json(200)["changed"], true);
    send(api.get(JOB)).assert_error(404, "not_found");

    fs::remove_file(hog(&gateway)).unwrap();
    api.set(JOB, 3);
    assert_eq!(api.value(JOB), 3);
}

#[test]
fn state_that_fills_the_disk_can_be_deleted_to_make_room() {
    let gateway = on_a_small_disk(Setup::new().set("retention.bytes", "1MiB"));
    let api = &gateway.api;
    let large = padded("large", 250_000);
    let put = |key: usize| send(api.put(&format!("{JOB}-{key}"), &large));

    let mut replies = (0..DISK_BYTES / large.len()).map(put).enumerate();
    let (keys, refusal) = replies.find(|(_, it)| it.status != 201).expect("the disk should fill");
    assert_told_to_retry(&refusal);

    for key in 0..keys {
        let path = format!("{JOB}-{key}");
        assert!(send(api.get(&path)).body == large, "key {key} is not as it was sent");
        send(api.delete(&path)).json(200);
    }
    let accepted = eventually(|| Some(put(0)).filter(|reply| reply.status != 503));
    accepted.expect("deleting should make room").json(201);
}
