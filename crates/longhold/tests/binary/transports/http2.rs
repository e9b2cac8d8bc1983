//! HTTP/2, as nghttp2's clients speak it.

use crate::support::api::{Page, data_of};
use crate::support::certificate::Certificate;
use crate::support::gateway::{Gateway, Setup};
use crate::support::metrics::{SHED_WAITERS, WAITERS};
use crate::support::process::Process;
use crate::support::{assert_contains, tools, wait_until};

const STREAMS: usize = 500;
const OPEN_FILES: usize = 512;
/// More than may park under that limit, but few enough that all can connect.
const CONNECTIONS: usize = 400;

fn in_the_clear() -> Setup {
    Setup::new().long_holds().set("hold.base", "1h").set("hold.min", "1h")
}

fn over_tls() -> Setup {
    in_the_clear().tls(&Certificate::for_loopback())
}

fn start_polls(gateway: &Gateway, program: &str, flags: &str) -> Process {
    let mut command = tools::installed(program, "nghttp2-client", gateway.home());
    let bearer = format!("authorization: Bearer {}", gateway.api.token.as_ref().unwrap());
    command.args(flags.split(' ')).args(["--header", &bearer]);
    Process::start(command.arg(format!("{}/v1/events?after=now&wait=3000", gateway.api.url)))
}

#[track_caller]
fn assert_statuses(mut h2load: Process, succeeded: usize, refused: usize) {
    let counts = format!("status codes: {succeeded} 2xx, 0 3xx, 0 4xx, {refused} 5xx");
    assert_contains(&h2load.finish().succeeds(), &counts);
}

#[test]
fn every_poll_on_a_connection_gets_the_event() {
    for setup in [in_the_clear(), over_tls()] {
        let gateway = setup.start();
        // A window that all replies fit in keeps them from being printed in mixed pieces.
        let flags = format!("--multiply {STREAMS} --connection-window-bits 24");
        let mut nghttp = start_polls(&gateway, "nghttp", &flags);
        gateway.wait_for_waiters(STREAMS);

        gateway.api.publish("c", "1");

        let bodies = nghttp.finish().succeeds();
        let pages = serde_json::Deserializer::from_str(&bodies).into_iter::<Page>();
        let received: Vec<_> = pages.map(|page| data_of(&page.unwrap().events)).collect();
        assert_eq!(received, [["1"]; STREAMS]);
    }
}

#[test]
fn sigterm_answers_every_poll_on_a_connection() {
    for setup in [in_the_clear(), over_tls()] {
        // Without lingering, the connection is told to close while its replies are unwritten.
        let mut gateway = setup.set("drain.linger", "0s").start();
        let h2load = start_polls(&gateway, "h2load", &format!("-n {STREAMS} -m {STREAMS}"));
        gateway.wait_for_waiters(STREAMS);

        gateway.process.terminate();

        assert_statuses(h2load, STREAMS, 0);
        gateway.process.finish().succeeds();
    }
}

#[test]
fn the_open_file_limit_binds_http_1_but_not_http_2() {
    for setup in [in_the_clear(), over_tls()] {
        let gateway = setup.after_shell(&format!("ulimit -n {OPEN_FILES}")).start();

        let polls = 8 * STREAMS;
        let h2load = start_polls(&gateway, "h2load", &format!("-n {polls} -c 8 -m {STREAMS}"));
        gateway.wait_for_waiters(polls);
        gateway.api.publish("c", "1");
        assert_statuses(h2load, polls, 0);

        let flags = format!("--h1 -n {CONNECTIONS} -c {CONNECTIONS}");
        let h2load = start_polls(&gateway, "h2load", &flags);
        wait_until("every poll is parked or shed", || {
            let metrics = gateway.metrics();
            metrics.count(WAITERS) + metrics.count(SHED_WAITERS) == CONNECTIONS
        });
        let shed = gateway.metrics().count(SHED_WAITERS);
        assert!((1..CONNECTIONS / 2).contains(&shed), "{shed} were shed");
        gateway.api.publish("c", "2");
        assert_statuses(h2load, CONNECTIONS - shed, shed);
    }
}
