//! Behind a real proxy that compresses replies and drops their headers.

use std::fs;
use std::net::TcpStream;

use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::support::api::{Api, Page, data_of, send};
use crate::support::gateway::{ANY_PORT, Gateway, Setup};
use crate::support::process::{Process, run};
use crate::support::{assert_contains, tools};

const HOLD_HEADER: &str = "x-long-poll-timeout-ms";

struct Nginx {
    api: Api,
    _process: Process,
    folder: TempDir,
}

impl Nginx {
    fn in_front_of(gateway: &Gateway, directives: &str) -> Self {
        // nginx cannot pick a port. One that is bound but not listening stays free for it alone.
        let reserved = TcpSocket::new_v4().unwrap();
        reserved.set_reuseaddr(true).unwrap();
        reserved.bind(ANY_PORT.parse().unwrap()).unwrap();
        let (address, upstream) = (reserved.local_addr().unwrap(), &gateway.address);
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{
                 access_log off;
                 client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
                 uwsgi_temp_path uwsgi; scgi_temp_path scgi;
                 gzip on; gzip_types application/json; gzip_min_length 0;
                 upstream gateway {{ server {upstream}; keepalive 4; }}
                 server {{
                     listen {address};
                     location / {{
                         proxy_pass http://gateway;
                         proxy_read_timeout 1h;
                         proxy_hide_header ETag; proxy_hide_header {HOLD_HEADER};
                         {directives}
                     }}
                 }}
             }}"
        );
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = tools::command(tools::require("nginx", "nginx"), folder.path());
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        let mut process = Process::start(&mut command);
        process.wait_until("nginx listens", |_| TcpStream::connect(address).is_ok());
        let api = Api::new(&format!("http://{address}"), gateway.api.token.clone());
        Self { api, _process: process, folder }
    }

    /// Asserts that the reply was compressed and stripped on its way.
    fn compressed_page(&self, after: &str) -> Page {
        let script = r#"curl -sS --compressed -i -H "Authorization: Bearer $TOKEN" "$URL""#;
        let mut curl = tools::shell(self.folder.path(), script);
        curl.env(
            "URL",
            format!("{}/v1/events?channel=c&wait=0&limit=2&after={after}", self.api.url),
        );
        let printed = run(curl.env("TOKEN", self.api.token.as_ref().unwrap())).succeeds();
        let (head, body) = printed.split_once("\r\n\r\n").unwrap();
        let head = head.to_lowercase();
        assert_contains(&head, "content-encoding: gzip");
        assert!(!head.contains(HOLD_HEADER) && !head.contains("etag"), "{head}");
        serde_json::from_str(body).unwrap()
    }
}

#[test]
fn polls_work_through_an_http_1_0_upstream() {
    follow_through_nginx("proxy_http_version 1.0;");
}

#[test]
fn polls_work_through_a_keep_alive_upstream() {
    follow_through_nginx(r#"proxy_http_version 1.1; proxy_set_header Connection "";"#);
}

fn follow_through_nginx(directives: &str) {
    let gateway = Setup::new().for_parking().start();
    let nginx = Nginx::in_front_of(&gateway, directives);
    assert!(gateway.api.poll("").headers.contains_key(HOLD_HEADER), "there is nothing to strip");
    for data in ["1", "2", "3"] {
        nginx.api.publish("c", data);
    }

    let first = nginx.compressed_page("start");
    assert_eq!(data_of(&first.events), ["1", "2"]);
    let second = nginx.compressed_page(&first.next_cursor);
    assert_eq!(data_of(&second.events), ["3"]);

    let head = nginx.api.publish("other", "0");
    let quiet = send(
        nginx.api.get(&format!("/v1/events?channel=c&wait=0.05&after={}", second.next_cursor)),
    );
    assert_eq!(quiet.page().next_cursor, head);

    let parked = nginx.api.park(&format!("channel=c&after={head}"));
    nginx.api.publish("c", "4");
    assert_eq!(data_of(&parked.reply().page().events), ["4"]);
}
