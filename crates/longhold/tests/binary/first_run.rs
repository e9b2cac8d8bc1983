//! The commands that a new user pastes.

use tempfile::TempDir;

use crate::support::api::{Page, data_of, printed_data};
use crate::support::gateway::{Gateway, Setup};
use crate::support::process::{Process, run};
use crate::support::{assert_contains, readme, tools};

const AWKWARD_FOLDER: &str = r#"Ann's "live" $data"#;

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

fn paste_the_greeting(gateway: &Gateway) {
    let greeting = gateway.process.stdout();
    let commands: Vec<_> = greeting.lines().filter(|line| line.starts_with("  ")).collect();
    let [publish, curl, tail] = commands[..] else { panic!("not three commands:\n{greeting}") };
    let elsewhere = TempDir::new().unwrap();
    let pasted = |command| {
        assert_contains(command, &gateway.api.url);
        tools::shell(elsewhere.path(), command)
    };
    let hello = [r#"{"hello":"world"}"#];

    let id = run(&mut pasted(publish)).succeeds();

    let page: Page = serde_json::from_str(&run(&mut pasted(curl)).succeeds()).unwrap();
    assert_eq!(data_of(&page.events), hello);
    assert_eq!(page.events[0].id, id.trim());

    let mut tail = Process::start_group(&mut pasted(tail));
    tail.wait_until("tail prints", |it| !it.stdout().is_empty());
    assert_eq!(printed_data(&tail.stdout()), hello);
    assert_eq!(elsewhere.path().read_dir().unwrap().count(), 0, "a command left files behind");
}
