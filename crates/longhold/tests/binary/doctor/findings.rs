//! Faults other than a cut. Each is found, and nothing else with it.

use super::proxies::{ABORT, NGINX_BUFFERING, Proxy};
use super::{Diagnosis, diagnose, setup, together};
use crate::support::gateway::Gateway;

const ORIGIN: &str = "https://app.example.com";
const CACHE: &str =
    "proxy_cache replies; proxy_ignore_headers Cache-Control; proxy_cache_valid 1m;";

fn gateway() -> Gateway {
    setup().set("hold.base", "2s").set("hold.max", "2s").set("cors.origins", ORIGIN).start()
}

fn through(gateway: &Gateway, proxy: Proxy) -> Diagnosis {
    diagnose(gateway, &proxy.url, &["--origin", ORIGIN])
}

#[test]
fn faults_of_nginx_are_found() {
    let gateway = gateway();
    let nginx = |directives: &str| through(&gateway, Proxy::nginx(&gateway.address, directives));
    let check = |directives: &str, code, id, text| {
        nginx(directives).finds(code, &[id]).says(id, text);
    };
    together(&[
        &|| check(NGINX_BUFFERING, 0, "buffering", "proxy_buffering off;"),
        &|| check("proxy_hide_header ETag;", 0, "stripped_headers", "Replies lose ETag."),
        &|| check("proxy_set_header Connection '';", 0, "websocket", "proxy_set_header Upgrade"),
        &|| check("proxy_ignore_client_abort on;", 0, "hidden_disconnects", "client_abort off;"),
        &|| check("proxy_hide_header Access-Control-Expose-Headers;", 0, "cors_exposure", "ETag"),
        &|| check("add_header Access-Control-Allow-Origin *;", 1, "cors", "doubled"),
        &|| {
            let rewrite =
                r#"sub_filter_types *; sub_filter '"server_time_ms":1' '"server_time_ms":2';"#;
            nginx(rewrite).says("clock_drift", "ahead of");
        },
        &|| {
            nginx("limit_except GET OPTIONS { deny all; }").finds(1, &["post_blocked"]);
        },
        &|| {
            let found = nginx(CACHE);
            assert_eq!(found.says("caching", "proxy_cache off;").code, Some(1));
        },
        &|| {
            let found = nginx(&format!("{CACHE} proxy_cache_key $uri;"));
            assert!(found.says("caching", "even for another query").json["cut"].is_null());
        },
    ]);
}

#[test]
fn faults_of_haproxy_caddy_and_the_gateway_are_found() {
    let gateway = gateway();
    let haproxy = |lines: &[&str]| through(&gateway, Proxy::haproxy(&gateway.address, lines));
    let caddy = |lines| through(&gateway, Proxy::caddy(&gateway.address, "", lines));
    together(&[
        &|| {
            haproxy(&[]).finds(0, &["hidden_disconnects"]).says("hidden_disconnects", ABORT);
        },
        &|| {
            let found = haproxy(&[ABORT, "http-request del-header Idempotency-Key"]);
            found.finds(0, &["stripped_headers"]).says("stripped_headers", "Requests lose Idem");
        },
        &|| {
            haproxy(&[ABORT, "http-response wait-for-body time 1m"])
                .says("buffering", "wait-for-body");
        },
        &|| {
            let found = caddy("flush_interval -1");
            found.finds(0, &["hidden_disconnects"]).says("hidden_disconnects", "flush_interval");
        },
        &|| {
            caddy("buffer_responses").says("buffering", "buffer_responses");
        },
        &|| {
            let found =
                diagnose(&gateway, &gateway.api.url, &["--origin", "HTTPS://Other.example/a"]);
            found.finds(1, &["cors"]).says("cors", r#"origins = [\"https://other.example\"]"#);
            found.says("http1_only", "only over TLS");
        },
        &|| {
            // Compression and an ETag that it weakens are no fault.
            let gzip = crate::support::nginx::GZIP;
            through(&gateway, Proxy::nginx(&gateway.address, gzip)).is_sound().passes("cors");
        },
    ]);
}
