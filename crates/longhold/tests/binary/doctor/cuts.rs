//! Finding the timeout.

use serde_json::json;

use super::proxies::{ABORT, NGINX_BUFFERING, Proxy, forgetful_firewall};
use super::{diagnose, doctor, setup, together};
use crate::support::{assert_contains, assert_lacks};

const NGINX_2S: &str = "proxy_read_timeout 2s;";
const CADDY_2S: &str = "transport http {\nresponse_header_timeout 2s\n}";

#[test]
fn each_proxys_timeout_is_found_and_named() {
    let gateway = setup().start();
    let at = &gateway.address;
    let check = |proxy: Proxy, layer: &str, fix: &str| {
        let cut = json!({"status": 504, "timer": "idle", "layer": layer, "is_guess": false});
        diagnose(&gateway, &proxy.url, &[]).finds(1, &["cut"]).cut(2000, cut).says("cut", fix);
    };
    together(&[
        &|| check(Proxy::nginx(at, NGINX_2S), "nginx", "proxy_read_timeout 14s;"),
        &|| {
            check(
                Proxy::haproxy(at, &[ABORT, "timeout server 2s"]),
                "haproxy",
                "timeout server 14s",
            )
        },
        &|| check(Proxy::caddy(at, "", CADDY_2S), "caddy", "response_header_timeout 14s"),
        &|| {
            // A limit on writing passes silent holds, and then loses their replies.
            let caddy = Proxy::caddy(at, "servers {\ntimeouts {\nwrite 2s\n}\n}", "");
            let cut =
                json!({"status": null, "ending": "truncation", "timer": "total", "is_guess": true});
            diagnose(&gateway, &caddy.url, &[])
                .finds(1, &["cut"])
                .cut(2000, cut)
                .says("cut", "write 0");
        },
        &|| {
            // As a firewall does, it knows no HTTP and only hangs up.
            let relay = Proxy::haproxy(at, &["mode tcp", "timeout server 2s", "timeout client 2s"]);
            let cut = json!({"status": null, "ending": "reset", "timer": "idle", "layer": null});
            diagnose(&gateway, &relay.url, &[]).finds(1, &["cut"]).cut(2000, cut);
        },
        &|| {
            let nginx = Proxy::nginx(at, NGINX_2S);
            let finished = doctor(&gateway, &nginx.url, &[]);
            assert_eq!(finished.code, Some(1), "{finished:?}");
            assert_contains(&finished.stdout, "The likely layer is nginx");
            assert_contains(&finished.stdout, "\n      proxy_read_timeout 14s;\n");
            assert_lacks(&finished.stdout, "\u{1b}");
        },
    ]);
}

#[test]
fn silence_retries_and_chains_do_not_mislead() {
    let gateway = setup().start();
    let at = &gateway.address;
    together(&[
        &|| {
            let found = diagnose(&gateway, &forgetful_firewall(at), &["--max", "3"]);
            let cut = json!({"ending": "silence", "timer": "idle", "layer": null});
            found.finds(1, &["cut"]).cut(2000, cut);
        },
        &|| {
            let nginx = Proxy::nginx_with(&format!("server {at} max_fails=0;").repeat(2), NGINX_2S);
            let found = diagnose(&gateway, &nginx.url, &[]);
            found.finds(1, &["cut", "retries"]).cut(2000, json!({"attempts": 2, "layer": "nginx"}));
            found.says("retries", "proxy_next_upstream error;");
        },
        &|| {
            let nginx =
                Proxy::nginx_with(&format!("server {at} fail_timeout=6s;").repeat(2), NGINX_2S);
            let found = diagnose(&gateway, &nginx.url, &[]);
            found.cut(2000, json!({"status": 504})).says("ejection", "max_fails=0");
        },
        &|| {
            let lines = [ABORT, "timeout server 2s", "retries 2", "retry-on response-timeout"];
            let haproxy = Proxy::haproxy(at, &lines);
            let found = diagnose(&gateway, &haproxy.url, &[]);
            found
                .finds(1, &["cut", "retries"])
                .cut(2000, json!({"attempts": 3, "layer": "haproxy"}));
        },
        &|| {
            let caddy = Proxy::caddy(at, "", "");
            let haproxy = Proxy::haproxy(&caddy.address, &[ABORT, "timeout server 2s"]);
            let nginx =
                Proxy::nginx(&haproxy.address, "proxy_read_timeout 3s; proxy_buffering off;");
            let cut =
                json!({"status": 504, "timer": "idle", "layer": "haproxy", "is_guess": false});
            diagnose(&gateway, &nginx.url, &[]).finds(1, &["cut"]).cut(2000, cut);
        },
        &|| {
            // Heartbeats that are held back make an idle timer look like a total one.
            let nginx = Proxy::nginx(at, NGINX_BUFFERING);
            let caddy = Proxy::caddy(&nginx.address, "", CADDY_2S);
            let cut = json!({"timer": "unknown", "layer": "caddy"});
            diagnose(&gateway, &caddy.url, &[]).finds(1, &["buffering", "cut"]).cut(2000, cut);
        },
    ]);
}

#[test]
fn the_verdict_is_about_the_gateways_own_holds() {
    let gateway = setup().set("hold.base", "1s").set("hold.max", "1s").start();
    let (patient, open) = (setup().set("hold.max", "55s").start(), setup().no_auth().start());
    together(&[
        &|| {
            let nginx = Proxy::nginx(&gateway.address, NGINX_2S);
            diagnose(&gateway, &nginx.url, &["--max", "3"]).finds(0, &[]).cut(2000, json!({}));
        },
        &|| {
            let found = diagnose(&patient, &patient.api.url, &["--max", "2s"]);
            found.finds(0, &[]).says("untested_holds", "55 s");
            assert_eq!(found.json["safe_hold_ms"], 2000);
        },
        &|| {
            diagnose(&open, &open.api.url, &[]).is_sound();
        },
        &|| {
            // Holds that wait for a connection fail at one age too, and that is no cut.
            let lines = [ABORT, "timeout queue 1s", "default-server maxconn 8"];
            let haproxy = Proxy::haproxy(&open.address, &lines);
            let found = diagnose(&open, &haproxy.url, &[]);
            assert!(found.finds(0, &["turned_away"]).json["cut"].is_null());
        },
    ]);
}
