//! `doctor`, `proxy-config` and `plan`, with real proxies. `scripts/install-proxies` gets those.

mod bad_input;
mod cuts;
mod findings;
mod generated;
mod plan;
pub mod proxies;

use std::thread;

use serde_json::Value;

use crate::support::gateway::{Gateway, Setup};
use crate::support::process::{Finished, run};

/// Every cut in these tests comes at 2 s or at 3 s.
fn setup() -> Setup {
    Setup::new().flags(&["--store", "memory"]).set("hold.base", "3s").set("hold.max", "3500ms")
}

/// The doctor's JSON.
#[derive(Debug)]
struct Diagnosis {
    code: Option<i32>,
    json: Value,
}

/// Run in the gateway's folder, where it finds the secret.
fn doctor(gateway: &Gateway, url: &str, flags: &[&str]) -> Finished {
    run(gateway.command(&["doctor", url]).args(flags))
}

#[track_caller]
fn diagnose(gateway: &Gateway, url: &str, flags: &[&str]) -> Diagnosis {
    let finished = doctor(gateway, url, &[flags, &["--json"]].concat());
    assert!(matches!(finished.code, Some(0 | 1)), "{finished:?}");
    Diagnosis { code: finished.code, json: serde_json::from_str(&finished.stdout).unwrap() }
}

/// A run of the doctor is nearly all waiting, so a test's cases run at the same time.
fn together(cases: &[&(dyn Fn() + Sync)]) {
    thread::scope(|scope| {
        for case in cases {
            scope.spawn(case);
        }
    });
}

impl Diagnosis {
    /// Asserts the exit code, and exactly these errors and warnings.
    #[track_caller]
    fn finds(&self, code: i32, expected: &[&str]) -> &Self {
        let findings = self.json["findings"].as_array().unwrap().iter();
        let faults = findings.filter(|finding| finding["severity"] != "note");
        let mut found: Vec<_> = faults.map(|finding| finding["id"].as_str().unwrap()).collect();
        found.sort_unstable();
        assert_eq!((self.code, &found[..]), (Some(code), expected), "{:#}", self.json);
        self
    }

    /// Asserts the cut's time to within half a second, and the fields in `expected`.
    #[track_caller]
    fn cut(&self, after_ms: u64, expected: Value) -> &Self {
        let cut = &self.json["cut"];
        let found_ms = cut["after_ms"].as_u64().unwrap_or_else(|| panic!("{:#}", self.json));
        assert!(found_ms.abs_diff(after_ms) <= 500, "{:#}", self.json);
        assert!(self.json["safe_hold_ms"].as_u64().unwrap() < found_ms, "{:#}", self.json);
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&cut[field], value, "{field} in {:#}", self.json);
        }
        self
    }

    /// Asserts that a finding, with its fixes, has this text.
    #[track_caller]
    fn says(&self, id: &str, text: &str) -> &Self {
        let mut findings = self.json["findings"].as_array().unwrap().iter();
        let finding = findings.find(|finding| finding["id"] == id).map(Value::to_string);
        assert!(finding.is_some_and(|it| it.contains(text)), "no {text:?} in {:#}", self.json);
        self
    }

    /// Asserts that nothing is wrong, and that these checks were really made.
    #[track_caller]
    fn is_sound(&self) -> &Self {
        assert!(self.finds(0, &[]).json["cut"].is_null(), "{:#}", self.json);
        let checks = ["cut", "buffering", "caching", "stripped_headers", "websocket"];
        checks.iter().fold(self, |it, id| it.passes(id)).passes("hidden_disconnects")
    }

    #[track_caller]
    fn passes(&self, id: &str) -> &Self {
        let mut passed = self.json["passed"].as_array().unwrap().iter();
        assert!(passed.any(|check| check["id"] == id), "{id} in {:#}", self.json);
        self
    }
}
