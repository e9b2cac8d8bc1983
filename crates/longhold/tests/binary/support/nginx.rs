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
pub const GZIP: &str = "gzip on; gzip_types application/json; gzip_min_length 0;";

pub struct Nginx {
    pub address: String,
    /// Under the gateway's prefix.
    pub api: Api,
    pub process: Process,
    folder: TempDir,
}

/// Forwarding headers and upgrades, for a gateway that is [`super::gateway::Setup::proxied`].
pub fn documented_directives() -> String {
    let forwarding = r#"proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                        proxy_set_header X-Forwarded-Host $http_host;
                        proxy_set_header X-Forwarded-Prefix "";"#;
    format!(
        "{KEEP_ALIVE} {forwarding}
         location /live/v1/socket {{
             proxy_pass http://gateway; {forwarding}
             proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
         }}"
    )
}

impl Nginx {
    pub fn as_documented(gateway: &Gateway) -> Self {
        Self::in_front_of(gateway, &documented_directives())
    }

    /// `directives` go in the one `location`.
    pub fn in_front_of(gateway: &Gateway, directives: &str) -> Self {
        Self::balancing(&[gateway], directives)
    }

    /// In turn, request by request.
    pub fn balancing(gateways: &[&Gateway], directives: &str) -> Self {
        // nginx cannot pick a port.
        let (_reserved, address) = reserve_port();
        let (gateway, upstream) = (gateways[0], &gateways[0].address);
        let server = |it: &&Gateway| format!("server {} max_fails=0;", it.address);
        let servers: String = gateways.iter().map(server).collect();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid;
             events {{ worker_connections 16000; }}
             http {{
                 log_format methods $request_method; access_log methods.log methods;
                 client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
                 uwsgi_temp_path uwsgi; scgi_temp_path scgi;
                 proxy_read_timeout 1h;
                 upstream gateway {{ {servers} keepalive 6000; }}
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
