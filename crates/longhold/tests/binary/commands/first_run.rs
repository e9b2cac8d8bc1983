//! The commands that a new user pastes.

use std::process::Command;

use tempfile::TempDir;

use crate::support::api::{Page, data_of, printed_data};
use crate::support::certificate::Certificate;
use crate::support::gateway::{Gateway, Setup};
use crate::support::process::{Process, run};
use crate::support::{assert_contains, readme, tools};

const AWKWARD_FOLDER: &str = r#"Ann's "live" $data"#;
const HELLO: &str = r#"{"hello":"world"}"#;

#[test]
fn the_readme_publishes_with_curl() {
    let gateway = Gateway::start();
    let block = readme::shell_block("TOKEN=$(longhold token");
    let script = block.replace("http://127.0.0.1:7117", &gateway.api.url);
    assert_contains(&script, &gateway.api.url);

    let printed = run(&mut tools::shell(gateway.home(), &script)).succeeds();

    let events = gateway.api.events_after("start");
    assert_eq!(data_of(&events), [r#"{"job":7}"#]);
    assert_eq!((&*events[0].channel, &*events[0].kind), ("build", "started"));
    assert_contains(&printed, &events[0].id);
}

#[test]
fn the_greetings_commands_work_from_another_folder() {
    let gateway = Setup::new().data(AWKWARD_FOLDER).start();
    paste_the_greeting(&gateway);
    assert!(!gateway.process.stdout().contains("eyJ"), "the greeting shows a token");
}

#[test]
fn the_greetings_commands_work_without_auth() {
    paste_the_greeting(&Setup::new().data(AWKWARD_FOLDER).no_auth().start());
}

#[test]
fn the_greetings_commands_work_with_a_prefix() {
    paste_the_greeting(&Setup::new().set("server.prefix", "/live").start());
}

#[test]
fn the_greetings_commands_work_with_tls_and_a_prefix() {
    let setup = Setup::new().data(AWKWARD_FOLDER).set("server.prefix", "/live");
    let gateway = setup.tls(&Certificate::for_name("events.example")).start();
    let [publish, tail] = commands_in_greeting(&gateway);
    assert_contains(&publish, "--certificate");
    let elsewhere = TempDir::new().unwrap();

    run(&mut tools::shell(elsewhere.path(), &publish)).succeeds();

    assert_tail_prints_hello(&mut tools::shell(elsewhere.path(), &tail));
}

fn paste_the_greeting(gateway: &Gateway) {
    let [publish, curl, tail] = commands_in_greeting(gateway);
    let elsewhere = TempDir::new().unwrap();
    let pasted = |command| tools::shell(elsewhere.path(), command);

    let id = run(&mut pasted(&publish)).succeeds();

    let page: Page = serde_json::from_str(&run(&mut pasted(&curl)).succeeds()).unwrap();
    assert_eq!(data_of(&page.events), [HELLO]);
    assert_eq!(page.events[0].id, id.trim());

    assert_tail_prints_hello(&mut pasted(&tail));
    assert_eq!(elsewhere.path().read_dir().unwrap().count(), 0, "a command left files behind");
}

fn commands_in_greeting<const COUNT: usize>(gateway: &Gateway) -> [String; COUNT] {
    let greeting = gateway.process.stdout();
    let commands: Vec<_> = greeting.lines().filter(|line| line.starts_with("  ")).collect();
    assert_eq!(commands.len(), COUNT, "{greeting}");
    commands.iter().for_each(|command| assert_contains(command, &gateway.api.url));
    std::array::from_fn(|index| commands[index].into())
}

fn assert_tail_prints_hello(command: &mut Command) {
    let mut tail = Process::start_group(command);
    tail.wait_until("tail prints", |it| !it.stdout().is_empty());
    assert_eq!(printed_data(&tail.stdout()), [HELLO]);
}
