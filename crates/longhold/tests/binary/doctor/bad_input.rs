//! What cannot be tested gets exit code 2 and its cause, and never a diagnosis.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;

use super::proxies::Proxy;
use super::{doctor, setup, together};
use crate::support::certificate::Certificate;
use crate::support::gateway::{ANY_PORT, Gateway};
use crate::support::process::{Process, run};
use crate::support::{assert_lacks, reserve_port, tools};

#[track_caller]
fn refuses(gateway: &Gateway, url: &str, flags: &[&str], saying: &str) {
    assert_eq!(doctor(gateway, url, flags).fails(2, saying).stdout, "");
}

#[test]
fn what_stands_in_the_way_is_named() {
    let gateway = setup().start();
    let (url, (_reserved, closed)) = (&gateway.api.url, reserve_port());
    refuses(&gateway, &closed.to_string(), &[], "cannot reach");
    refuses(&gateway, "ftp://a", &[], "not a gateway's address");
    refuses(&gateway, &format!("{url}/live"), &[], "prefix");
    refuses(&gateway, url, &["--token", "a.b.c"], "refuses the token");
    refuses(&gateway, url, &["--max", "9h"], "change --max");

    let nginx = |directives| Proxy::nginx(&gateway.address, directives);
    refuses(&gateway, &nginx("return 200 '<html>';").url, &[], "is not a longhold gateway");
    refuses(&gateway, &nginx("return 302 /login;").url, &[], "redirects (302)");
    refuses(&gateway, &nginx("deny all;").url, &[], "wants its own sign-in");
    let stripping = nginx("proxy_set_header Authorization '';");
    refuses(&gateway, &stripping.url, &[], "strips the Authorization header");
    refuses(&gateway, &nginx("set $args '';").url, &[], "drops the query string");
    refuses(
        &gateway,
        &Proxy::nginx(&closed.to_string(), "").url,
        &[],
        "cannot reach what is behind",
    );

    let stranger = setup().tls(&Certificate::for_loopback()).start();
    refuses(&gateway, &stranger.api.url, &[], "certificate");
    refuses(&gateway, &stranger.address, &[], "https://");
    refuses(&gateway, &url.replace("http", "https"), &[], "try http://");
    refuses(&stranger, url, &[], "does not accept the local secret");

    let elsewhere = tempfile::tempdir().unwrap();
    let finished = run(&mut tools::longhold(elsewhere.path(), &["doctor", url, "--json"]));
    let json: serde_json::Value = serde_json::from_str(&finished.stdout).unwrap();
    finished.fails(2, json["error"].as_str().unwrap()).fails(2, "needs a token");
}

/// Answers 401, and to a request with a token, `status` with that token. It passes on each head.
fn stranger(status: u16) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let (address, (heads, received)) = (listener.local_addr().unwrap(), mpsc::channel());
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = heads.send(head.concat());
            let token = head.iter().find_map(|line| line.strip_prefix("authorization: Bearer "));
            let (status, said) = token.map_or((401, r"\u001b[2JSign in"), |token| (status, token));
            let _ = write!(
                socket,
                "HTTP/1.1 {status} No\r\nConnection: close\r\nLocation: /{said}\r\n\r\n\
                 {{\"message\":\"{said}\",\"error\":\"unauthorized\"}}"
            );
        }
    });
    (address.to_string(), received)
}

#[test]
fn a_server_that_is_not_a_gateway_is_sent_no_token_that_was_not_meant_for_it() {
    let (gateway, (address, received)) = (setup().start(), stranger(401));

    let signing = doctor(&gateway, &address, &[]);
    let inheriting = run(gateway.command(&["doctor", &address]).env("LONGHOLD_TOKEN", "s3cret"));

    for finished in [signing, inheriting] {
        assert_lacks(&finished.fails(2, "not as longhold does").stderr, "\u{1b}");
    }
    let heads = received.try_iter().collect::<String>().to_lowercase();
    assert!(heads.contains("/v1/probe") && !heads.contains("authorization"), "{heads}");
    run(gateway.command(&["doctor"]).env("LONGHOLD_TOKEN", "a.b.c")).fails(2, "refuses the token");
}

#[test]
fn a_token_that_a_server_repeats_is_not_printed() {
    let gateway = setup().start();
    for status in [302, 401, 500] {
        let finished = doctor(&gateway, &stranger(status).0, &["--json", "--token", "s3cret"]);
        finished.fails(2, "(the token)");
        assert_lacks(&format!("{}{}", finished.stdout, finished.stderr), "s3cret");
    }
}

#[test]
fn a_gateway_that_goes_away_is_no_cut() {
    let interrupt = |stop: fn(&mut Gateway), saying| {
        let mut gateway = setup().set("hold.max", "20s").start();
        let mut doctor = Process::start(&mut gateway.command(&["doctor"]));
        doctor.wait_for_log("Testing holds");
        // Long enough for every hold to have an age that a timer could have.
        thread::sleep(std::time::Duration::from_secs(2));
        gateway.keep_port();
        stop(&mut gateway);
        assert_eq!(doctor.finish().fails(2, saying).stdout, "");
    };
    together(&[&|| interrupt(Gateway::kill, "stopped answering"), &|| {
        interrupt(|gateway| gateway.process.terminate(), "the gateway")
    }]);
}
