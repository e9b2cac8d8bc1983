//! `longhold serve`, in a folder and on a port of its own.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use tempfile::TempDir;

use super::api::{Api, Parked, send};
use super::certificate::{self, Certificate};
use super::metrics::{Metrics, WAITERS};
use super::process::{Process, run};
use super::tools::{self, LONGHOLD};
use super::wait_until;

pub const ANY_PORT: &str = "127.0.0.1:0";

/// How to start a gateway.
pub struct Setup {
    home: TempDir,
    data: Option<PathBuf>,
    flags: Vec<String>,
    variables: BTreeMap<String, String>,
    wrapper: Vec<String>,
}

pub struct Gateway {
    pub process: Process,
    pub address: String,
    pub api: Api,
    /// After the process, which must be gone before its folder is.
    pub setup: Setup,
    port_keeper: Option<TcpStream>,
    admin: OnceLock<Api>,
}

impl Setup {
    pub fn new() -> Self {
        let home = TempDir::new().unwrap();
        Self { home, data: None, flags: vec![], variables: BTreeMap::new(), wrapper: vec![] }
    }

    /// The gateway's working directory.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Relative to the home folder.
    pub fn data(mut self, folder: impl Into<PathBuf>) -> Self {
        self.data = Some(folder.into());
        self
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    pub fn no_auth(self) -> Self {
        self.flags(&["--no-auth"])
    }

    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.change(key, value);
        self
    }

    /// Takes effect at the next start.
    pub fn change(&mut self, key: &str, value: &str) {
        let name = format!("LONGHOLD_{}", key.replace('.', "_").to_uppercase());
        self.variables.insert(name, value.into());
    }

    /// Lets a hold outlast its test.
    pub fn long_holds(self) -> Self {
        self.set("hold.max", "1h")
    }

    /// What [`Api::park`] needs.
    pub fn for_parking(self) -> Self {
        self.set("limits.waiters", "1").long_holds()
    }

    /// So that a busy test machine adds nothing to `next_poll_delay_ms`.
    pub fn ignoring_strain(self) -> Self {
        self.set("pressure.strain_delay", "0s")
    }

    /// Under a prefix, and trusting a proxy on this machine.
    pub fn proxied(self) -> Self {
        self.set("server.prefix", "/live").set("server.trusted_proxies", "127.0.0.1")
    }

    pub fn with_cookies_from(self, origin: &str) -> Self {
        self.set("cors.origins", origin).set("auth.cookie", "session")
    }

    pub fn tls(self, certificate: &Certificate) -> Self {
        certificate.install(self.home());
        self.set("tls.certificate", certificate::CHAIN_FILE).set("tls.key", certificate::KEY_FILE)
    }

    /// Runs `script` in a shell that then becomes the gateway.
    pub fn after_shell(mut self, script: &str) -> Self {
        let script = format!(r#"{script} && exec "$@""#);
        self.wrapper.extend(["sh", "-c", &script, "sh"].map(String::from));
        self
    }

    /// The same, as the root of a new namespace. `kind` is a flag of `unshare`.
    pub fn in_namespace(mut self, kind: &str, script: &str) -> Self {
        let unshare = tools::require("unshare", "util-linux");
        let probe = run(tools::command(&unshare, self.home()).args(["-r", kind, "true"]));
        assert!(
            probe.code == Some(0),
            "this test needs user namespaces (on Ubuntu: sysctl \
             kernel.apparmor_restrict_unprivileged_userns=0): {}",
            probe.stderr
        );
        self.wrapper.extend([unshare.to_str().unwrap(), "-r", kind].map(String::from));
        self.after_shell(script)
    }

    pub fn start(self) -> Gateway {
        let (process, url) = self.serve(ANY_PORT);
        let address = url.split('/').nth(2).unwrap().into();
        let api = Api::new(&url, self.token(&[]));
        Gateway { process, address, api, setup: self, port_keeper: None, admin: OnceLock::new() }
    }

    fn token(&self, flags: &[&str]) -> Option<String> {
        let has_auth = !self.flags.iter().any(|flag| flag == "--no-auth");
        has_auth.then(|| {
            let mut command = tools::longhold(self.home(), &["token"]);
            command.args(flags).args(self.data_flag()).envs(&self.variables);
            run(&mut command).succeeds().trim().to_owned()
        })
    }

    pub fn serve_command(&self, listen: &str) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain([LONGHOLD, "serve"]);
        let mut command = tools::command(words.next().unwrap(), self.home());
        command.args(words).args(["--listen", listen]).args(self.data_flag()).args(&self.flags);
        command.envs(&self.variables);
        command
    }

    /// Returns the URL that the greeting gives.
    fn serve(&self, listen: &str) -> (Process, String) {
        let mut process = Process::start(&mut self.serve_command(listen));
        process.wait_until("the greeting ends", |it| it.stdout().contains(" tail "));
        let greeting = process.stdout();
        let (_, url) = greeting.lines().next().unwrap().rsplit_once(' ').unwrap();
        (process, url.into())
    }

    fn data_flag(&self) -> Vec<&Path> {
        self.data.iter().flat_map(|folder| [Path::new("--data"), folder]).collect()
    }
}

impl Gateway {
    pub fn start() -> Self {
        Setup::new().start()
    }

    pub fn home(&self) -> &Path {
        self.setup.home()
    }

    pub fn data(&self) -> PathBuf {
        self.home().join(self.setup.data.as_deref().unwrap_or(Path::new("longhold-data")))
    }

    /// `longhold`, run in the gateway's home folder and aimed at it.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tools::longhold(self.home(), args);
        command.env("LONGHOLD_URL", &self.api.url);
        command
    }

    /// With a token that `longhold token` made from these flags.
    pub fn api_with_token(&self, flags: &[&str]) -> Api {
        Api::new(&self.api.url, self.setup.token(flags))
    }

    pub fn admin(&self) -> &Api {
        self.admin.get_or_init(|| self.api_with_token(&["--admin"]))
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics::of(send(self.admin().get("/metrics")))
    }

    #[track_caller]
    pub fn wait_for_waiters(&self, count: usize) {
        wait_until(&format!("{count} polls are parked"), || self.metrics().count(WAITERS) == count);
    }

    /// Parks one more poll, from the head of the log.
    #[track_caller]
    pub fn park(&self, caller: &Api) -> Parked {
        let before = self.metrics().count(WAITERS);
        let parked = caller.begin_long_poll("after=now");
        self.wait_for_waiters(before + 1);
        parked
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.keep_port();
        self.process.kill();
    }

    /// While a connection to it lingers, the kernel gives the port to no other test.
    pub fn keep_port(&mut self) {
        let mut keeper = TcpStream::connect(&self.address).unwrap();
        keeper.write_all(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        keeper.read_exact(&mut [0]).unwrap();
        self.port_keeper = Some(keeper);
    }

    /// On the same port.
    pub fn start_again(&mut self) {
        (self.process, _) = self.setup.serve(&self.address);
        self.api = self.api.reconnected();
        self.admin.take();
    }

    pub fn terminate_and_restart(&mut self) {
        self.keep_port();
        self.process.terminate();
        self.process.finish().succeeds();
        self.start_again();
    }

    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.start_again();
    }
}
