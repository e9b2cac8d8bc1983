//! Going back to an earlier copy of the log.

use std::fs;

use tempfile::TempDir;

use crate::support::api::{JOB, data_of, send};
use crate::support::gateway::Gateway;
use crate::support::process::run;
use crate::support::tools;

#[test]
fn a_restored_backup_knows_which_cursors_it_lost() {
    restore_a_copy_made_by(|gateway| {
        run(&mut gateway.command(&["backup", "copy"])).succeeds();
    });
}

#[test]
fn a_restored_copy_of_the_folder_knows_which_cursors_it_lost() {
    restore_a_copy_made_by(|gateway| {
        gateway.kill();
        run(tools::command("cp", gateway.home()).arg("-R").arg(gateway.data()).arg("copy"))
            .succeeds();
        gateway.start_again();
    });
}

fn restore_a_copy_made_by(copy: impl FnOnce(&mut Gateway)) {
    let mut gateway = Gateway::start();
    let before = gateway.api.publish("c", "1");
    gateway.api.publish("c", "2");
    copy(&mut gateway);
    let lost = gateway.api.publish("c", r#""lost""#);

    restore_the_copy(&mut gateway);

    // The token is the old one, so the secret was restored too.
    let api = &gateway.api;
    assert_eq!(data_of(&api.events_after(&before)), ["2"]);
    for data in ["3", "4", "5"] {
        api.poll(&format!("after={lost}")).assert_expired("unknown_log");
        api.publish("c", data);
    }
    api.poll(&format!("after={lost}")).assert_expired("unknown_log");
    assert_eq!(data_of(&api.events_after(&before)), ["2", "3", "4", "5"]);
}

fn restore_the_copy(gateway: &mut Gateway) {
    gateway.kill();
    fs::remove_dir_all(gateway.data()).unwrap();
    fs::rename(gateway.home().join("copy"), gateway.data()).unwrap();
    gateway.start_again();
}

#[test]
fn a_backup_holds_state_and_the_tags_that_it_lost_match_nothing() {
    let mut gateway = Gateway::start();
    let kept = gateway.api.set(JOB, 1);
    run(&mut gateway.command(&["backup", "copy"])).succeeds();
    let lost = gateway.api.set(JOB, 2);

    restore_the_copy(&mut gateway);

    let api = &gateway.api;
    let restored = send(api.get(JOB));
    assert_eq!((&*restored.body, restored.etag()), ("1", kept));
    // This write has the lost one's place in the log.
    api.set(JOB, 3);
    assert_eq!(send(api.get(JOB).header("If-None-Match", lost)).json(200), 3);
}

#[test]
fn a_backup_overwrites_nothing() {
    let gateway = Gateway::start();
    let earlier = gateway.home().join("taken/log.db");
    fs::create_dir(gateway.home().join("taken")).unwrap();
    fs::write(&earlier, "precious").unwrap();

    for destination in ["taken", "taken/log.db", "longhold-data"] {
        run(&mut gateway.command(&["backup", destination])).fails(1, "already exists");
    }
    assert_eq!(fs::read_to_string(earlier).unwrap(), "precious");
}

#[test]
fn a_folder_without_a_log_is_not_backed_up() {
    let folder = TempDir::new().unwrap();
    run(&mut tools::longhold(folder.path(), &["backup", "copy", "--data", "."]))
        .fails(1, "there is no log in");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
