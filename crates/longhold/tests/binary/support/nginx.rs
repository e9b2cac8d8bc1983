//! nginx, in front of a gateway.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::api::Api;
use super::gateway::Gateway;
use super::process::{Process, run};
use super::{reserve_port, tools};

pub const HTTP_1_0: &str = "proxy_http_version 1.0;";
pub const KEEP_ALIVE: &str = r#"proxy_http_version 1.1; proxy_set_header Connection "";"#;
pub const GZIP: &str = "gzip on; gzip_types application/json; gzip_min_length 0;";

pub struct Nginx {
    pub address: String,
    /// Under the gateway's prefix.
    pub api: Api,
    pub process: Process,
    folder: TempDir,
}

/// Keeps nginx inside its folder.
const PATHS: &str = "log_format methods $request_method; access_log methods.log methods;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;";

/// nginx with this `nginx.conf`, as one process.
pub fn command(config: &str, folder: &Path) -> Command {
    let config = config.replacen("http {", &format!("http {{ {PATHS}"), 1);
    fs::write(folder.join("nginx.conf"), config).unwrap();
    let mut command = tools::installed("nginx", "nginx", folder);
    // As root it would give its cache to nobody, who may not enter the folder.
    let user = if rustix::process::geteuid().is_root() { "user root;" } else { "" };
    command.arg("-g").arg(format!("daemon off; master_process off; pid nginx.pid; {user}"));
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
    command
}

impl Nginx {
    /// With what `longhold proxy-config` prints.
    pub fn as_documented(gateway: &Gateway) -> Self {
        Self::as_documented_beside(gateway, "")
    }

    /// `locations` go in the same `server`.
    pub fn as_documented_beside(gateway: &Gateway, locations: &str) -> Self {
        Self::start(gateway, |address| {
            let (_, prefix) = gateway.api.url.split_once(&gateway.address).unwrap();
            let mut command = gateway.command(&["proxy-config", "nginx", "--clients", "100"]);
            command.args(["--upstream", &gateway.address, "--listen", &address.to_string()]);
            let config = run(command.env("LONGHOLD_SERVER_PREFIX", prefix)).succeeds();
            config.replacen("server {", &format!("server {{ {locations}"), 1)
        })
    }

    /// `directives` go in the one `location`.
    pub fn in_front_of(gateway: &Gateway, directives: &str) -> Self {
        Self::balancing(&[gateway], directives)
    }

    /// In turn, request by request.
    pub fn balancing(gateways: &[&Gateway], directives: &str) -> Self {
        let server = |it: &&Gateway| format!("server {} max_fails=0;", it.address);
        let servers: String = gateways.iter().map(server).collect();
        Self::start(gateways[0], |address| {
            format!(
                "events {{ worker_connections 16000; }}
                 http {{
                     proxy_read_timeout 1h;
                     upstream gateway {{ {servers} keepalive 6000; }}
                     server {{
                         listen {address} backlog=8192;
                         location / {{ proxy_pass http://gateway; {directives} }}
                     }}
                 }}"
            )
        })
    }

    fn start(gateway: &Gateway, config: impl FnOnce(SocketAddr) -> String) -> Self {
        // nginx cannot pick a port.
        let (_reserved, address) = reserve_port();
        let (folder, upstream) = (TempDir::new().unwrap(), &gateway.address);
        let mut process = Process::start(&mut command(&config(address), folder.path()));
        process.wait_until("nginx listens", |_| TcpStream::connect(address).is_ok());
        let address = address.to_string();
        let api = Api::new(&gateway.api.url.replace(upstream, &address), gateway.api.token.clone());
        Self { address, api, process, folder }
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
