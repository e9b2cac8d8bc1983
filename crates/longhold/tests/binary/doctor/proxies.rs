//! Real proxies, each in a folder and on a loopback port of its own.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io, thread};

use tempfile::TempDir;

use crate::support::gateway::ANY_PORT;
use crate::support::process::Process;
use crate::support::{nginx, reserve_port, tools};

pub struct Proxy {
    pub address: String,
    pub url: String,
    pub process: Process,
    _folder: TempDir,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Nginx,
    Haproxy,
    Caddy,
    Traefik,
}

/// What HAProxy needs, to be sound.
pub const ABORT: &str = "option abortonclose";
pub const NGINX_BUFFERING: &str = "proxy_ignore_headers X-Accel-Buffering; gzip on; gzip_types *;";

const CADDY_OFFLINE: &str = "admin off\nauto_https off";

impl Proxy {
    /// `config` is given the address to listen on.
    pub fn start(kind: Kind, config: impl FnOnce(SocketAddr) -> String) -> Self {
        let (_reserved, address) = reserve_port();
        let folder = TempDir::new().unwrap();
        let mut process = Process::start(&mut command(kind, config(address), folder.path()));
        process.wait_until("the proxy listens", |_| TcpStream::connect(address).is_ok());
        let url = format!("http://{address}");
        Self { address: address.to_string(), url, process, _folder: folder }
    }

    /// Sound, but for `directives` in its location.
    pub fn nginx(upstream: &str, directives: &str) -> Self {
        Self::nginx_with(&format!("server {upstream};"), directives)
    }

    pub fn nginx_with(servers: &str, directives: &str) -> Self {
        Self::start(Kind::Nginx, |address| {
            format!(
                "events {{}}
                 http {{
                     proxy_cache_path cache keys_zone=replies:64k;
                     limit_conn_zone $server_port zone=clients:64k;
                     upstream gateway {{ {servers} }}
                     proxy_http_version 1.1;
                     proxy_set_header Upgrade $http_upgrade;
                     proxy_set_header Connection $http_connection;
                     server {{
                         listen {address};
                         location / {{ proxy_pass http://gateway; {directives} }}
                     }}
                 }}"
            )
        })
    }

    /// `lines` go in its one `listen` section.
    pub fn haproxy(upstream: &str, lines: &[&str]) -> Self {
        Self::start(Kind::Haproxy, |address| {
            format!(
                "global\n maxconn 500
                 defaults\n mode http\n timeout connect 5s\n timeout client 1m\n timeout server 1m
                 listen gateway\n bind {address}\n {}\n server one {upstream}\n",
                lines.join("\n")
            )
        })
    }

    /// `global` goes in its global options, and `lines` in its `reverse_proxy`.
    pub fn caddy(upstream: &str, global: &str, lines: &str) -> Self {
        Self::start(Kind::Caddy, |address| {
            let site = format!("bind 127.0.0.1\nreverse_proxy {upstream} {{\n{lines}\n}}");
            format!("{{\n{global}\n}}\nhttp://:{} {{\n{site}\n}}\n", address.port())
        })
    }
}

/// A relay that stops passing replies on after 2 s of quiet, and tells neither side. Returns its
/// address.
pub fn forgetful_firewall(upstream: &str) -> String {
    let (listener, upstream) = (TcpListener::bind(ANY_PORT).unwrap(), upstream.to_owned());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&upstream).unwrap();
            server.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
            thread::spawn(move || {
                thread::scope(|scope| {
                    scope.spawn(|| io::copy(&mut &server, &mut &client));
                    let _ = io::copy(&mut &client, &mut &server);
                    let _ = server.shutdown(Shutdown::Both);
                });
            });
        }
    });
    address
}

fn command(kind: Kind, config: String, folder: &Path) -> Command {
    let write = |name: &str, text: String| fs::write(folder.join(name), text).unwrap();
    match kind {
        Kind::Nginx => nginx::command(&config, folder),
        Kind::Haproxy => {
            write("haproxy.cfg", config);
            let mut command = tools::installed("haproxy", "haproxy", folder);
            command.args(["-db", "-f", "haproxy.cfg"]);
            command
        }
        Kind::Caddy => {
            let rest =
                config.strip_prefix('{').map_or_else(|| format!("}}\n{config}"), String::from);
            write("Caddyfile", format!("{{\n{CADDY_OFFLINE}\n{rest}"));
            let mut command = tools::installed("caddy", "caddy", folder);
            command.args(["run", "--config", "Caddyfile"]).env("HOME", folder);
            command.env("XDG_CONFIG_HOME", folder).env("XDG_DATA_HOME", folder);
            command
        }
        Kind::Traefik => {
            assert!(config.contains("checkNewVersion: false"), "it must not call home");
            write("traefik.yml", config);
            let mut command = tools::command(traefik(), folder);
            command.args(["--configFile", "traefik.yml"]);
            command
        }
    }
}

fn traefik() -> PathBuf {
    let fetched = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/traefik/bin");
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&path).chain([fetched]).map(|it| it.join("traefik"));
    places.find(|it| it.is_file()).expect("this test needs traefik: run scripts/install-proxies")
}
