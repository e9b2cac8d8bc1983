//! `/metrics`, and who may read it.

use crate::support::api::{Api, send};
use crate::support::gateway::{ANY_PORT, Gateway, Setup};
use crate::support::metrics::{Metrics, SHED_WAITERS, WAITERS};
use crate::support::process::run_with_input;
use crate::support::tools;

#[test]
fn metrics_count_real_traffic_and_promtool_accepts_them() {
    let gateway = Setup::new().for_parking().start();
    let api = &gateway.api;
    let parked = api.park("after=now");
    assert_eq!(gateway.metrics().count(WAITERS), 1);
    api.publish("c", "1");
    parked.reply().page();
    api.poll("").page();
    send(api.get("/v1/events?after=now&wait=0.01")).page();

    let metrics = gateway.metrics();

    for reason in ["load_shedding", "data_after_wait", "immediate_data", "server_timeout"] {
        assert_eq!(metrics.polls(reason), 1, "{reason}");
        let durations = format!(r#"longhold_poll_duration_seconds_count{{reason="{reason}"}}"#);
        assert_eq!(metrics.count(&durations), 1, "{reason}");
    }
    for series in [
        SHED_WAITERS,
        "longhold_published_events_total",
        "longhold_log_events",
        "longhold_delivery_latency_seconds_count",
        r#"longhold_hold_ratio_count{reason="server_timeout"}"#,
    ] {
        assert_eq!(metrics.count(series), 1, "{series}");
    }
    assert_eq!(metrics.count(WAITERS), 0);
    let mut promtool = tools::installed("promtool", "prometheus", gateway.home());
    run_with_input(promtool.args(["check", "metrics"]), &metrics.text).succeeds();
}

#[test]
fn the_main_address_wants_an_admin_token() {
    let gateway = Gateway::start();
    send(Api::new(&gateway.api.url, None).get("/metrics")).assert_error(401, "unauthorized");
    send(gateway.api.get("/metrics")).assert_error(403, "forbidden");
    assert_eq!(send(gateway.api_with_token(&["--admin"]).get("/metrics")).status, 200);
}

#[test]
fn the_admin_address_wants_no_token_and_carries_no_events() {
    let gateway = Setup::new().set("admin.listen", ANY_PORT).start();
    let greeting = gateway.process.stdout();
    let url = greeting.split_whitespace().find_map(|word| word.strip_suffix("/metrics")).unwrap();
    gateway.api.publish("c", "1");

    let anyone = Api::new(url, None);
    assert_eq!(Metrics::of(send(anyone.get("/metrics"))).count("longhold_log_events"), 1);
    assert_eq!(["/health", "/ready"].map(|path| send(anyone.get(path)).status), [200; 2]);

    for api in [anyone, Api::new(url, gateway.api.token.clone())] {
        api.poll("").assert_error(404, "not_found");
        api.try_publish("c", "2").assert_error(404, "not_found");
        send(api.get("/v1/cursor")).assert_error(404, "not_found");
    }
    assert_eq!(gateway.api.stored(), ["1"]);
}
