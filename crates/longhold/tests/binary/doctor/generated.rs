//! What `proxy-config` prints, run for real.

use super::proxies::{Kind, Proxy};
use super::{diagnose, setup, together};
use crate::support::api::{Api, padded, try_send};
use crate::support::certificate::{CHAIN_FILE, Certificate, KEY_FILE};
use crate::support::gateway::Gateway;
use crate::support::process::run;

const ORIGIN: &str = "https://app.example.com";

fn generated(kind: Kind, gateway: &Gateway, prefix: &str, flags: &[&str]) -> Proxy {
    Proxy::start(kind, |address| {
        let mut command = gateway.command(&["proxy-config", &format!("{kind:?}")]);
        command.args(["--upstream", &gateway.address, "--listen", &address.to_string()]);
        command.env("LONGHOLD_SERVER_PREFIX", prefix);
        command.env("LONGHOLD_HOLD_BASE", "3s").env("LONGHOLD_HOLD_MAX", "3500ms");
        run(command.args(flags)).succeeds()
    })
}

/// Traefik listens before it has read its routes.
fn wait_for_route(proxy: &mut Proxy, api: &Api) {
    let is_routed = || try_send(api.get("/ready")).is_ok_and(|reply| reply.status == 200);
    proxy.process.wait_until("the route works", |_| is_routed());
}

#[test]
fn each_configuration_passes_the_doctor() {
    // Without auth, the gateway also checks that Host is passed on.
    let gateway = setup().no_auth().set("cors.origins", ORIGIN).start();
    let check = |kind| {
        let mut proxy = generated(kind, &gateway, "", &[]);
        let api = Api::new(&proxy.url, gateway.api.token.clone());
        wait_for_route(&mut proxy, &api);
        diagnose(&gateway, &proxy.url, &["--origin", ORIGIN]).is_sound().passes("cors");
        // More than nginx takes by default.
        let batch = (0..10).map(|number| ("c".to_owned(), padded(number, 200_000)));
        assert_eq!(api.publish_batch(batch).len(), 10);
    };
    together(&[&|| check(Kind::Nginx), &|| check(Kind::Haproxy), &|| check(Kind::Caddy), &|| {
        check(Kind::Traefik)
    }]);
}

#[test]
fn each_passes_with_tls_a_name_a_prefix_and_two_gateways() {
    let secret = "a secret that both of the gateways know";
    let start = || setup().proxied().set("auth.secret", secret).start();
    let (gateway, second) = (start(), start());
    let certificate = Certificate::for_name("localhost");
    certificate.install(gateway.home());
    let file = |name: &str| gateway.home().join(name).to_str().unwrap().to_owned();
    let (chain, key) = (file(CHAIN_FILE), format!("{}.key", file(CHAIN_FILE)));
    std::fs::rename(file(KEY_FILE), &key).unwrap();
    let token = gateway.api.token.as_deref().unwrap();
    let check = |kind| {
        let flags = ["--certificate", &chain, "--key", &key, "--server-name", "localhost"];
        let flags = [&flags[..], &["--upstream", &second.address]].concat();
        let mut proxy = generated(kind, &gateway, "/live", &flags);
        let url = format!("https://{}/live", proxy.address.replace("127.0.0.1", "localhost"));
        wait_for_route(&mut proxy, &Api::new(&url, None));
        let found = diagnose(&gateway, &url, &["--certificate", &chain, "--token", token]);
        found.is_sound().passes("http1_only");
    };
    together(&[&|| check(Kind::Nginx), &|| check(Kind::Haproxy), &|| check(Kind::Caddy), &|| {
        check(Kind::Traefik)
    }]);
}

#[test]
fn traefiks_timeout_is_found_too() {
    let gateway = setup().start();
    let mut traefik = Proxy::start(Kind::Traefik, |address| {
        let mut command = gateway.command(&["proxy-config", "traefik"]);
        command.args(["--upstream", &gateway.address, "--listen", &address.to_string()]);
        run(&mut command).succeeds().replace("HeaderTimeout: 65s", "HeaderTimeout: 2s")
    });
    let api = Api::new(&traefik.url, None);
    wait_for_route(&mut traefik, &api);
    let cut = serde_json::json!({"status": 504, "layer": "traefik", "is_guess": false});
    diagnose(&gateway, &traefik.url, &[]).finds(1, &["cut"]).cut(2000, cut);
}
