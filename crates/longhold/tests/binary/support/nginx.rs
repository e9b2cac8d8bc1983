//! nginx, in front of a gateway.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use tempfile::TempDir;

use super::api::Api;
use super::gateway::Gateway;
use super::process::Process;
use super::{reserve_port, tools};

pub const HTTP_1_0: &str = "proxy_http_version 1.0;";
pub const KEEP_ALIVE: &str = r#"proxy_http_version 1.1; proxy_set_header Connection "";"#;

pub struct Nginx {
    pub address: String,
    /// Under the gateway's prefix.
    pub api: Api,
    _process: Process,
    folder: TempDir,
}

impl Nginx {
    /// `directives` go in the one `location`.
    pub fn in_front_of(gateway: &Gateway, directives: &str) -> Self {
        // nginx cannot pick a port.
        let (_reserved, address) = reserve_port();
        let upstream = &gateway.address;
        let config = format!(
            "daemon off; master_process off; pid nginx.pid;
             events {{ worker_connections 16000; }}
             http {{
                 log_format methods $request_method; access_log methods.log methods;
                 client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
                 uwsgi_temp_path uwsgi; scgi_temp_path scgi;
                 proxy_read_timeout 1h;
                 upstream gateway {{ server {upstream}; keepalive 6000; }}
                 server {{
                     listen {address} backlog=8192;
                     location / {{ proxy_pass http://gateway; {directives} }}
                 }}
             }}"
        );
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = tools::installed("nginx", "nginx", folder.path());
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        let mut process = Process::start(&mut command);
        process.wait_until("nginx listens", |_| TcpStream::connect(address).is_ok());
        let address = address.to_string();
        let api = Api::new(&gateway.api.url.replace(upstream, &address), gateway.api.token.clone());
        Self { address, api, _process: process, folder }
    }

    pub fn api_at_root(&self) -> Api {
        Api::new(&format!("http://{}", self.address), self.api.token.clone())
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// How many such requests it has answered.
    pub fn requests(&self, method: &str) -> usize {
        let log = fs::read_to_string(self.folder().join("methods.log")).unwrap();
        log.lines().filter(|line| *line == method).count()
    }
}
