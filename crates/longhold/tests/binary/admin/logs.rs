//! What the gateway writes to standard error, and what it never does.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;

use reqwest::header::HeaderValue;
use serde_json::Value;

use crate::support::api::{Api, send};
use crate::support::gateway::{Gateway, Setup};
use crate::support::process::run;
use crate::support::{assert_contains, assert_lacks, tools};

const FORMATS: [&str; 2] = ["text", "json"];

fn logging(format: &str, level: &str) -> Setup {
    Setup::new().long_holds().set("log.format", format).set("log.level", level)
}

/// Stops the gateway, so that nothing is still queued.
fn whole_output(mut gateway: Gateway) -> String {
    gateway.process.terminate();
    let finished = gateway.process.finish();
    finished.stderr.clone() + &finished.succeeds()
}

/// The fields of each line with this message. In text, values with spaces are quoted.
fn lines_named(name: &str, output: &str, format: &str) -> Vec<BTreeMap<String, String>> {
    let of_json = |line: &str| {
        let fields: BTreeMap<String, Value> = serde_json::from_str(line).unwrap();
        assert_eq!(fields["message"], name);
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        fields.into_iter().map(|(key, value)| (key, text(value))).collect()
    };
    let of_text = |line: &str| {
        let words = shlex::split(line).unwrap_or_else(|| panic!("a quote is open in {line}"));
        let pairs = words.iter().filter_map(|word| word.split_once('='));
        pairs.map(|(key, value)| (key.into(), value.into())).collect()
    };
    let lines = output.lines().filter(|line| line.contains(name));
    lines.map(|line| if format == "json" { of_json(line) } else { of_text(line) }).collect()
}

fn abandon_a_poll(gateway: &Gateway, headers: &str) {
    let token = gateway.api.token.as_ref().unwrap();
    let mut socket = TcpStream::connect(&gateway.address).unwrap();
    let head = "GET /v1/events?after=now&wait=3000 HTTP/1.1\r\nHost: localhost";
    write!(socket, "{head}\r\nAuthorization: Bearer {token}\r\n{headers}\r\n").unwrap();
    gateway.wait_for_waiters(1);
    drop(socket);
    gateway.wait_for_waiters(0);
}

#[test]
fn each_line_says_who_asked_for_what_and_how_it_ended() {
    for format in FORMATS {
        let gateway = logging(format, "debug").start();
        let request = gateway.api.post("/v1/poll", r#"{"wait":0.05}"#);
        let reply = send(request.header("User-Agent", "patient/1"));
        abandon_a_poll(&gateway, "User-Agent: hasty/2\r\nX-Request-Id: from-proxy\r\n");
        let output = whole_output(gateway);

        let id = reply.headers["x-request-id"].to_str().unwrap();
        let timed_out = [id, "127.0.0.1", "patient/1", "POST /v1/poll", "50"];
        let abandoned = ["from-proxy", "127.0.0.1", "hasty/2", "GET /v1/events", "3000000"];
        let assert_lines = |name, expected: &[[&str; 5]]| {
            let lines = lines_named(name, &output, format);
            let keys = ["request_id", "address", "user_agent", "route", "hold_ms"];
            let found: Vec<_> = lines.iter().map(|line| keys.map(|key| &*line[key])).collect();
            assert_eq!(found, expected, "{name} in:\n{output}");
            lines
        };
        assert_lines("long_poll_start", &[timed_out, abandoned]);
        let ends = assert_lines("long_poll_end", &[timed_out, abandoned]);
        let closes = assert_lines("long_poll_unexpected_close", &[abandoned]);
        assert_eq!(
            [&ends[0]["reason"], &ends[1]["reason"]],
            ["server_timeout", "unexpected_close"]
        );
        assert!(ends[0]["duration_ms"].parse::<u64>().unwrap() >= 50);
        assert_eq!(closes[0]["duration_ms"], ends[1]["duration_ms"]);
        assert_eq!(closes[0]["detail"], "likely_intermediate_proxy");
    }
}

#[test]
fn at_info_only_sampled_polls_log_their_start_and_end() {
    for format in FORMATS {
        for (sample, logged) in [("0", 0), ("1", 2)] {
            let gateway = logging(format, "info").set("log.sample", sample).start();
            gateway.api.poll("").page();
            abandon_a_poll(&gateway, "");
            let output = whole_output(gateway);

            let names = ["long_poll_start", "long_poll_end", "long_poll_unexpected_close"];
            let counts = names.map(|name| lines_named(name, &output, format).len());
            assert_eq!(counts, [logged, logged, 1], "{output}");
        }
    }
}

#[test]
fn no_credential_or_event_data_is_logged() {
    const PRIVATE: &str = "confidential";
    for format in FORMATS {
        let gateway = logging(format, "debug")
            .set("auth.secret", &PRIVATE.repeat(3))
            .set("auth.cookie", "session")
            .set("limits.event_bytes", "1KiB")
            .start();
        let (api, anonymous) = (&gateway.api, Api::new(&gateway.api.url, None));
        let narrow = gateway.api_with_token(&["--subscribe", "other"]);
        let (token, data) = (api.token.clone().unwrap(), format!(r#""{PRIVATE}""#));
        let with_cookie = |cookie: &str| {
            let cookies = format!("theme={PRIVATE}; session={cookie}");
            send(anonymous.get("/v1/events").header("Cookie", cookies))
        };

        let statuses = [
            api.try_publish("c", &data),
            api.poll(""),
            with_cookie(&token),
            with_cookie(PRIVATE),
            Api::new(&api.url, Some(format!("{token}x"))).poll(""),
            anonymous.poll(&format!("access_token={token}")),
            narrow.try_publish("c", &data),
            api.try_publish("c", PRIVATE),
            api.try_publish("c", &format!(r#""{}""#, PRIVATE.repeat(100))),
            api.poll(&format!("after={PRIVATE}")),
            send(api.get(&format!("/{token}"))),
        ];
        let statuses = statuses.map(|reply| reply.status);
        assert_eq!(statuses, [201, 200, 200, 401, 401, 401, 403, 400, 413, 400, 404]);
        abandon_a_poll(&gateway, &format!("Cookie: session={token}\r\n"));
        let mut curl = tools::curl(gateway.home());
        curl.args(["--http2-prior-knowledge", "--oauth2-bearer", &token]);
        assert_contains(&run(curl.arg(format!("{}/v1/events", api.url))).succeeds(), PRIVATE);

        let output = whole_output(gateway);
        assert_contains(&output, "long_poll_end");
        for private in token.split('.').chain([PRIVATE]) {
            assert_lacks(&output, private);
        }
    }
}

#[test]
fn an_awkward_user_agent_stays_within_its_field() {
    // A tab, a terminal's escape in eight bits, and two line breaks that Unicode knows.
    let agent = "a\" route=\"forged\\\" \\n\t\u{9b}31m\u{85}\u{2028}z";
    for format in FORMATS {
        let gateway = logging(format, "debug").start();
        let header = HeaderValue::from_bytes(agent.as_bytes()).unwrap();
        send(gateway.api.get("/v1/events?wait=0").header("User-Agent", header)).page();
        let output = whole_output(gateway);

        let [line] = &lines_named("long_poll_end", &output, format)[..] else { panic!("{output}") };
        assert_eq!(line["route"], "GET /v1/events");
        if format == "json" {
            assert_eq!(line["user_agent"], agent);
        } else {
            assert!(line["user_agent"].starts_with("a\" route=\"forged"), "{output}");
            assert!(!output.contains(['\t', '\u{1b}', '\u{9b}', '\u{85}', '\u{2028}']), "{output}");
        }
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_nothing() {
    // Two lines each, which is more than the pipe and the gateway's queue hold together.
    const POLLS: usize = 9000;
    let never_read = "mkfifo log && exec 2<>log";
    let mut gateway = logging("text", "debug").no_auth().after_shell(never_read).start();

    let mut h2load = tools::installed("h2load", "nghttp2-client", gateway.home());
    h2load.args(["--h1", "-c", "4", "-n", &POLLS.to_string()]);
    let report = run(h2load.arg(format!("{}/v1/events?wait=0", gateway.api.url))).succeeds();

    assert_contains(&report, &format!("status codes: {POLLS} 2xx"));
    gateway.api.publish("c", "1");
    assert_eq!(gateway.api.stored(), ["1"]);
    gateway.process.terminate();
    gateway.process.finish().succeeds();
}
