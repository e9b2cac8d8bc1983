//! With `--no-auth`, a web page in a real browser is still kept out.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::{env, thread};

use tempfile::TempDir;

use crate::support::api::send;
use crate::support::gateway::{ANY_PORT, Setup};
use crate::support::process::Process;
use crate::support::tools;

const PUBLISH_PATH: &str = "/v1/channels/c/events";
const BODY: &str = r#"{"data":"plain text"}"#;

/// Serves `page` at every path. Returns its URL, and the paths that are asked for.
fn serve_page(page: String) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (paths, receiver) = mpsc::channel();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n";
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let (paths, reply) = (paths.clone(), format!("{head}{page}"));
            // A browser opens connections that it never uses.
            thread::spawn(move || {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                if let Some(path) = request.first().and_then(|line| line.split(' ').nth(1)) {
                    let _ = paths.send(path.to_owned());
                    let _ = socket.write_all(reply.as_bytes());
                }
            });
        }
    });
    (url, receiver)
}

fn chromium(profile: &Path, url: &str) -> Command {
    let program = env::var("CHROMIUM").unwrap_or_else(|_| "chromium".into());
    let mut command = tools::command(tools::require(&program, "chromium"), profile);
    command.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    command.args(["--disable-background-networking", "--disable-component-update"]);
    command.args(["--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
    if rustix::process::geteuid().is_root() {
        command.arg("--no-sandbox");
    }
    command.arg(format!("--user-data-dir={}", profile.display())).arg(url);
    // A killed browser leaves its scratch files behind.
    command.env("TMPDIR", profile).env("XDG_CONFIG_HOME", profile).env("XDG_CACHE_HOME", profile);
    command
}

#[test]
fn a_page_of_another_origin_can_neither_publish_nor_read() {
    let gateway = Setup::new().no_auth().start();
    let (api, url) = (&gateway.api, &gateway.api.url);
    // The page's very request works from a program that is not a browser.
    send(api.post(PUBLISH_PATH, BODY).header("Content-Type", "text/plain")).id();
    let (origin, paths) = serve_page(format!(
        r#"<script type="module">
        const outcome = (request) => request.then((reply) => reply.type, () => "failed");
        const publish = await outcome(fetch("{url}{PUBLISH_PATH}", {{
            method: "POST", mode: "no-cors", headers: {{"Content-Type": "text/plain"}}, body: '{BODY}',
        }}));
        const read = await outcome(fetch("{url}/v1/events?wait=0"));
        fetch(`/report?publish=${{publish}}&read=${{read}}`);
        </script>"#
    ));

    let profile = TempDir::new().unwrap();
    let mut browser = Process::start_group(&mut chromium(profile.path(), &origin));
    let mut report = None;
    browser.wait_until("the page reports", |_| {
        report = paths.try_iter().find(|path| path.starts_with("/report"));
        report.is_some()
    });

    // "opaque" means that the browser sent the request, and the gateway answered it.
    assert_eq!(report.unwrap(), "/report?publish=opaque&read=failed");
    assert_eq!(api.stored(), [r#""plain text""#]);
    // The browser would hide the reply anyway; the gateway does not rely on that.
    send(api.get("/v1/events?wait=0").header("Origin", origin)).assert_error(403, "forbidden");
}
