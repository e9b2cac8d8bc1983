//! Where settings come from, and what a mistake in them looks like.

use std::fs;

use serde_json::json;

use crate::support::api::send;
use crate::support::gateway::{ANY_PORT, Gateway, Setup};
use crate::support::process::run;
use crate::support::{tools, utf16, wait_until};

fn with_file(contents: impl AsRef<[u8]>) -> Setup {
    let setup = Setup::new().flags(&["--config", "longhold.toml"]).no_auth();
    fs::write(setup.home().join("longhold.toml"), contents).unwrap();
    setup
}

fn folders_made_by(setup: Setup) -> Vec<String> {
    let gateway = setup.start();
    let entries = gateway.home().read_dir().unwrap().map(Result::unwrap);
    let folders = entries.filter(|entry| entry.path().is_dir());
    folders.map(|folder| folder.file_name().into_string().unwrap()).collect()
}

#[test]
fn flags_win_over_variables_and_variables_over_the_file() {
    let file = || with_file("[store]\ndata = 'file'\n");
    let variable = || file().set("store.data", "variable");
    assert_eq!(folders_made_by(file()), ["file"]);
    assert_eq!(folders_made_by(variable()), ["variable"]);
    assert_eq!(folders_made_by(variable().data("flag")), ["flag"]);
}

#[test]
fn a_file_saved_on_windows_is_read() {
    let text = "[store]\r\ndata = 'données'\r\n";
    assert_eq!(folders_made_by(with_file(format!("\u{feff}{text}"))), ["données"]);
    assert_eq!(folders_made_by(with_file(utf16(text))), ["données"]);
}

#[test]
fn an_unknown_setting_suggests_the_nearest() {
    run(&mut with_file("[retention]\nagee = '1h'\n").serve_command(ANY_PORT))
        .fails(1, "longhold.toml")
        .fails(1, "did you mean retention.age?");
    run(&mut Setup::new().set("limits.waitres", "5").serve_command(ANY_PORT))
        .fails(1, "did you mean LONGHOLD_LIMITS_WAITERS?");
}

#[test]
fn blank_variables_count_as_unset() {
    let gateway = Gateway::start();
    for blank in ["", " "] {
        for name in ["LONGHOLD_TOKEN", "LONGHOLD_URL", "LONGHOLD_CONFIG"] {
            let mut publish = tools::longhold(gateway.home(), &["publish", "c", "t", "1"]);
            run(publish.env("LONGHOLD_SERVER_LISTEN", &gateway.address).env(name, blank))
                .succeeds();
        }
    }
    assert_eq!(gateway.api.stored(), ["1"; 6]);
}

#[test]
fn what_was_stored_under_higher_limits_holds_up_no_reader_and_no_timer() {
    const JOB: &str = "/v1/channels/jobs/state/1";
    let mut gateway = Gateway::start();
    let large = json!({"text": "x".repeat(200_000)}).to_string();
    gateway.api.publish("c", &large);
    gateway.api.set(JOB, &large);
    for limit in ["event", "reply", "unsent", "queue", "tail", "state", "state_cache"] {
        gateway.setup.change(&format!("limits.{limit}_bytes"), "1KiB");
    }
    gateway.kill_and_restart();
    let api = &gateway.api;

    send(api.patch(&format!("{JOB}?lease=0.001"), "{}")).json(200);
    wait_until("the job has stalled", || api.value(JOB)["status"] == "stalled");
    api.publish("c", "1");

    let stored = api.stored();
    assert_eq!((stored.len(), &stored[0], &*stored[3]), (4, &large, "1"));
    assert_eq!(api.value("/v1/snapshot")["state"][0]["value"], api.value(JOB));
}
