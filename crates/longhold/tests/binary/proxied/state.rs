//! State and snapshots behind nginx.

use std::thread;

use serde_json::json;

use crate::support::api::{JOB, send};
use crate::support::gateway::{Gateway, Setup};
use crate::support::nginx::{GZIP, HTTP_1_0, KEEP_ALIVE, Nginx};
use crate::support::process::run;
use crate::support::{eventually, tools};

#[test]
fn a_tag_that_came_with_a_compressed_value_earns_a_304() {
    let gateway = Gateway::start();
    let nginx = Nginx::in_front_of(&gateway, &format!("{KEEP_ALIVE} {GZIP}"));
    let conditional_read = || {
        let mut curl = tools::curl(nginx.folder());
        curl.args(["--compressed", "--oauth2-bearer", nginx.api.token.as_ref().unwrap()]);
        curl.args(["--etag-compare", "tag", "--etag-save", "tag"]);
        curl.args(["--write-out", "|%{http_code}|%header{content-encoding}"]);
        run(curl.arg(format!("{}{JOB}", nginx.api.url))).succeeds()
    };

    for value in [r#"{"progress":1}"#, r#"{"progress":2}"#] {
        nginx.api.set(JOB, value);
        assert_eq!(conditional_read(), format!("{value}|200|gzip"));
        assert_eq!(conditional_read(), "|304|");
    }
}

#[test]
fn a_held_read_gets_each_kind_of_change() {
    for directives in [HTTP_1_0, KEEP_ALIVE] {
        let gateway = Setup::new().long_holds().start();
        let nginx = Nginx::in_front_of(&gateway, directives);
        let api = &nginx.api;
        let read =
            |tag: &str, wait| api.get(&format!("{JOB}?wait={wait}")).header("If-None-Match", tag);
        let held_during = |tag: &str, change| {
            let request = read(tag, 3000.0);
            let held = thread::spawn(|| send(request));
            gateway.wait_for_waiters(1);
            assert!(send(change).status < 300);
            held.join().unwrap()
        };

        let created = held_during(r#""none""#, api.put(JOB, 1));
        assert_eq!(created.json(200), 1);
        let changed = held_during(&created.etag(), api.put(JOB, 2));
        assert_eq!(changed.json(200), 2);
        let run_out = send(read(&changed.etag(), 0.05));
        assert_eq!((run_out.status, run_out.etag()), (304, changed.etag()));
        held_during(&changed.etag(), api.delete(JOB)).assert_error(404, "not_found");
    }
}

#[test]
fn the_snapshot_url_works_under_the_gateways_prefix() {
    let gateway = short_retention().proxied().start();
    recover_from_a_410(&gateway, &Nginx::as_documented(&gateway));
}

#[test]
fn the_snapshot_url_works_under_a_prefix_that_nginx_takes_off() {
    let gateway = short_retention().set("server.trusted_proxies", "127.0.0.1").start();
    let stripping = "location /live/ {
                         proxy_pass http://gateway/; proxy_set_header X-Forwarded-Prefix /live;
                     }
                     return 404;";
    recover_from_a_410(&gateway, &Nginx::in_front_of(&gateway, stripping));
}

fn short_retention() -> Setup {
    Setup::new().set("retention.age", "1s")
}

fn recover_from_a_410(gateway: &Gateway, nginx: &Nginx) {
    let (api, root) = (&gateway.api, nginx.api_at_root());
    let poll = |after: &str| {
        let channels = "channel=export*&channel=c%2B%2B%26%C3%A9";
        send(root.get(&format!("/live/v1/events?wait=0&{channels}&after={after}")))
    };
    let old_cursor = api.head();
    api.set(JOB, 1);
    api.set("/v1/channels/c++&é/state/k", 2);
    api.set("/v1/channels/unwanted/state/k", 3);

    let refusal = eventually(|| Some(poll(&old_cursor)).filter(|reply| reply.status != 200));
    let refusal = refusal.expect("the cursor should expire");
    refusal.assert_expired("retention");

    let snapshot = root.value(refusal.json(410)["snapshot_url"].as_str().unwrap());
    let mut state = snapshot["state"].as_array().unwrap().clone();
    state.sort_by_key(|entry| entry["value"].as_u64());
    let expected = [
        json!({"channel": "exports", "key": "42", "value": 1}),
        json!({"channel": "c++&é", "key": "k", "value": 2}),
    ];
    assert_eq!(state, expected);
    assert!(poll(snapshot["cursor"].as_str().unwrap()).page().events.is_empty());
}
