//! `longhold postgres import`.

use test_postgres::Postgres;

use super::*;
use crate::support::api::JOB;
use crate::support::process::run;

#[test]
fn a_sqlite_log_moves_with_its_cursors_state_keys_revocations_and_secret() {
    let (server, mut old) =
        (Postgres::start(), Setup::new().set("retention.bytes", "400KiB").start());
    let batch = |api: &Api, from: usize| {
        api.publish_batch((from..from + 1000).map(|n| (format!("c{}", n % 7), n.to_string())))
    };
    let mut ids: Vec<_> = (0..5).flat_map(|thousands| batch(&old.api, thousands * 1000)).collect();
    old.terminate_and_restart();
    ids.extend(batch(&old.api, 5000));
    let keyed = |api: &Api| {
        send(
            api.post("/v1/channels/c/events", r#"{"data":"\u0000"}"#)
                .header("Idempotency-Key", "k"),
        )
        .id()
    };
    let (key_id, tag) =
        (keyed(&old.api), old.api.set(&format!("{JOB}?final=true&ttl=9999"), "1.10"));
    let revoked = old.api_with_token(&["--sub", "u"]);
    send(old.admin().post("/v1/revocations", r#"{"sub":"u"}"#)).json(201);
    wait_until("the oldest are trimmed", || {
        old.api.poll(&format!("after={}", ids[0])).status == 410
    });
    let pages = |api: &Api| {
        [
            format!("after={}", ids[4990]),
            format!("after={}&channel=c3", ids[3000]),
            format!("after={}", ids[5999]),
        ]
        .map(|query| api.poll(&query).json(200)["events"].take())
    };
    let before = pages(&old.api);

    let import = |old: &crate::support::gateway::Gateway| {
        run(&mut old.command(&["postgres", "import", "--store", &server.url()]))
    };
    import(&old).fails(1, "another gateway is running");
    old.kill();
    import(&old).fails(0, "Copied");
    server.psql().run("UPDATE longhold.settings SET event_bytes = 999");
    import(&old).fails(1, "not empty");
    assert_eq!(server.psql().number("SELECT event_bytes FROM longhold.settings"), 999);
    // The old log may go on by mistake. Its new cursors must not pass for the database's.
    old.start_again();
    let stray = old.api.publish("c", "0");

    let new = on(&server.url()).set("limits.tail_bytes", "0").start();
    let api = Api::new(&new.api.url, old.api.token.clone());
    assert_eq!(pages(&api), before);
    api.poll(&format!("after={}", ids[0])).assert_expired("retention");
    assert_eq!(keyed(&api), key_id);
    let job = send(api.get(JOB));
    assert_eq!((job.etag(), &*job.body), (tag, "1.10"));
    send(api.put(JOB, 2)).assert_error(409, "state_final");
    Api::new(&api.url, revoked.token).poll("").assert_error(401, "token_revoked");
    let head = api.head();
    api.publish("c", "7");
    assert_eq!(data_of(&api.events_after(&head)), ["7"]);
    api.poll(&format!("after={stray}")).assert_expired("unknown_log");
}
