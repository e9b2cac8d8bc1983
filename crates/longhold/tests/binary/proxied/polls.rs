//! Behind a real proxy that compresses replies, drops their headers and adds its own.

use crate::support::api::{HOLD_HEADER, Page, data_of, send};
use crate::support::gateway::Setup;
use crate::support::nginx::{GZIP, HTTP_1_0, KEEP_ALIVE, Nginx};
use crate::support::process::run;
use crate::support::{assert_contains, assert_lacks, tools};

/// Asserts that the reply was compressed and stripped on its way.
fn compressed_page(nginx: &Nginx, after: &str) -> Page {
    let mut curl = tools::curl(nginx.folder());
    curl.args(["--compressed", "--include", "--oauth2-bearer", nginx.api.token.as_ref().unwrap()]);
    curl.arg(format!("{}/v1/events?channel=c&wait=0&limit=2&after={after}", nginx.api.url));
    let printed = run(&mut curl).succeeds();
    let (head, body) = printed.split_once("\r\n\r\n").unwrap();
    let head = head.to_lowercase();
    assert_contains(&head, "content-encoding: gzip");
    assert!(!head.contains(HOLD_HEADER) && !head.contains("etag"), "{head}");
    serde_json::from_str(body).unwrap()
}

#[test]
fn polls_work_through_an_http_1_0_upstream() {
    follow_through_nginx(HTTP_1_0);
}

#[test]
fn polls_work_through_a_keep_alive_upstream() {
    follow_through_nginx(KEEP_ALIVE);
}

fn follow_through_nginx(directives: &str) {
    let gateway = Setup::new().for_parking().start();
    let hiding = format!("{directives} proxy_hide_header ETag; proxy_hide_header {HOLD_HEADER};");
    let nginx = Nginx::in_front_of(&gateway, &(hiding + GZIP));
    assert!(gateway.api.poll("").headers.contains_key(HOLD_HEADER), "there is nothing to strip");
    for data in ["1", "2", "3"] {
        nginx.api.publish("c", data);
    }

    let first = compressed_page(&nginx, "start");
    assert_eq!(data_of(&first.events), ["1", "2"]);
    let second = compressed_page(&nginx, &first.next_cursor);
    assert_eq!(data_of(&second.events), ["3"]);

    let head = nginx.api.publish("other", "0");
    let quiet = send(
        nginx.api.get(&format!("/v1/events?channel=c&wait=0.05&after={}", second.next_cursor)),
    );
    assert_eq!(quiet.page().next_cursor, head);

    let parked = nginx.api.park(&format!("channel=c&after={head}"));
    nginx.api.publish("c", "4");
    assert_eq!(data_of(&parked.reply().page().events), ["4"]);
}

#[test]
fn a_prefix_lets_the_gateway_share_a_host() {
    let gateway = Setup::new().set("server.prefix", "/live").long_holds().start();
    let nginx = Nginx::in_front_of(&gateway, KEEP_ALIVE);
    let (live, root) = (&nginx.api, nginx.api_at_root());
    assert_eq!(live.url, format!("{}/live", root.url));

    let parked = gateway.park(live);
    live.publish("c", "1");
    assert_eq!(data_of(&parked.reply().page().events), ["1"]);

    let foreign = Setup::new().start().api.publish("c", "1");
    assert_eq!(
        live.poll(&format!("after={foreign}")).json(410)["snapshot_url"],
        "/live/v1/snapshot"
    );
    assert_contains(root.poll("").json(404)["message"].as_str().unwrap(), "/live");
    for api in [live, &root] {
        assert_eq!(["/health", "/ready"].map(|path| send(api.get(path)).status), [200; 2]);
    }
}

#[test]
fn a_trusted_proxy_names_the_client_in_the_log() {
    let log = log_of_a_poll_from_afar(Setup::new().set("server.trusted_proxies", "127.0.0.1"));
    assert_contains(&log, &format!("address={CLIENT_ADDRESS}"));
}

#[test]
fn any_other_proxy_is_not_believed() {
    for trusted in ["", "10.0.0.0/8"] {
        let log = log_of_a_poll_from_afar(Setup::new().set("server.trusted_proxies", trusted));
        assert_contains(&log, "address=127.0.0.1");
        assert_lacks(&log, CLIENT_ADDRESS);
    }
}

/// On loopback, but not the address that nginx calls from.
const CLIENT_ADDRESS: &str = "127.0.0.77";

fn log_of_a_poll_from_afar(setup: Setup) -> String {
    const CLAIMED_ADDRESS: &str = "203.0.113.9";
    let mut gateway = setup.set("log.level", "debug").no_auth().start();
    let forwarding = "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; \
                      proxy_set_header Host $http_host;";
    let nginx = Nginx::in_front_of(&gateway, forwarding);
    let mut curl = tools::curl(gateway.home());
    curl.args(["--fail", "--interface", CLIENT_ADDRESS]);
    curl.args(["--header", &format!("X-Forwarded-For: {CLAIMED_ADDRESS}")]);
    run(curl.arg(format!("{}/v1/events?wait=0", nginx.api.url))).succeeds();

    let log = gateway.process.wait_for_log("long_poll_end");
    assert_lacks(&log, CLAIMED_ADDRESS);
    log
}
