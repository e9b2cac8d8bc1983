//! A gateway's system calls, as strace records them.

use std::collections::HashMap;
use std::fs;

use crate::support::gateway::{Gateway, Setup};
use crate::support::tools;

#[derive(Clone)]
pub struct Call {
    /// Lines of the trace. Other threads' calls may come between the two.
    pub began: usize,
    pub ended: usize,
    pub text: String,
}

/// The gateway stays the test's own child, and strace ends when it does.
pub fn traced(setup: Setup, flags: &str) -> Setup {
    let strace = tools::require("strace", "strace");
    setup.after_shell(&format!(r#"set -- '{}' -Dfy -o trace {flags} "$@""#, strace.display()))
}

/// Kills the gateway.
pub fn calls_of(gateway: &mut Gateway) -> Vec<Call> {
    gateway.kill();
    // strace shares its output, so this waits for the last line.
    gateway.process.finish();
    let trace = fs::read_to_string(gateway.home().join("trace")).unwrap();
    let (mut calls, mut unfinished) = (Vec::<Call>::new(), HashMap::new());
    for (number, line) in trace.lines().enumerate() {
        let (thread, text) = line.split_once(' ').unwrap();
        if let Some(start) = text.strip_suffix("<unfinished ...>") {
            unfinished.insert(thread, calls.len());
            calls.push(Call { began: number, ended: usize::MAX, text: start.trim().into() });
        } else if let Some(index) = unfinished.remove(thread) {
            calls[index].ended = number;
            calls[index].text += text.split_once("resumed>").map_or("", |(_, rest)| rest);
        } else {
            calls.push(Call { began: number, ended: number, text: text.trim().into() });
        }
    }
    calls
}

impl Call {
    pub fn syncs(&self, file: &str) -> bool {
        self.is(&["fsync", "fdatasync"])
            && self.target().ends_with(file)
            && self.text.contains(" = 0")
    }

    pub fn writes_to(&self, file: &str) -> bool {
        self.is(&["write", "pwrite64"]) && self.target().ends_with(file)
    }

    pub fn sends(&self) -> bool {
        self.is(&["write", "writev", "sendto", "sendmsg"]) && self.target().starts_with("socket:")
    }

    fn is(&self, names: &[&str]) -> bool {
        self.text.split_once('(').is_some_and(|(name, _)| names.contains(&name))
    }

    /// What its descriptor is open on.
    fn target(&self) -> &str {
        self.text.split(['<', '>']).nth(1).unwrap_or_default()
    }
}
