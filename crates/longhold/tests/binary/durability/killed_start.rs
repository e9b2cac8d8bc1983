//! `kill -9` at each sync of a start leaves a folder that the next start can use.

use std::net::TcpListener;
use std::path::Path;

use tempfile::TempDir;

use super::copy_folder;
use super::trace::traced;
use crate::support::gateway::{ANY_PORT, Gateway, Setup};
use crate::support::process::run;

#[test]
fn a_first_start_may_be_killed_at_any_step() {
    kill_at_each_sync(|_| {}, &[]);
}

#[test]
fn the_first_start_on_a_backup_may_be_killed_at_any_step() {
    let gateway = Gateway::start();
    gateway.api.publish("c", "1");
    run(&mut gateway.command(&["backup", "copy"])).succeeds();
    kill_at_each_sync(|data| copy_folder(&gateway.home().join("copy"), data), &["1"]);
}

fn kill_at_each_sync(prepare: impl Fn(&Path), stored: &[&str]) {
    // A start that gets through ends by itself, on finding its port taken.
    let taken = TcpListener::bind(ANY_PORT).unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for step in 1.. {
        let folder = TempDir::new().unwrap();
        let data = folder.path().join("data");
        prepare(&data);
        let kill = format!("-e trace=fsync -e inject=fsync:signal=KILL:when={step}");
        let start = run(&mut traced(Setup::new().data(&data), &kill).serve_command(&address));
        if start.code.is_some() {
            start.fails(1, "cannot listen");
            assert!(step > 3, "only {step} steps");
            return;
        }

        let gateway = Setup::new().data(&data).start();
        assert_eq!(gateway.api.stored(), stored, "after step {step}");
        gateway.api.publish("c", "2");
    }
}
