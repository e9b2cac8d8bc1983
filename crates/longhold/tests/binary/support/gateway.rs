//! `longhold serve`, in a folder and on a port of its own.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::api::Api;
use super::process::{Process, run};
use super::tools::{self, LONGHOLD};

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

    /// What [`Api::park`] needs.
    pub fn for_parking(self) -> Self {
        self.set("limits.waiters", "1").set("hold.max", "1h")
    }

    /// A command that is given the gateway's as its last arguments, and must `exec` it.
    pub fn wrapped_in(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(ToString::to_string).collect();
        self
    }

    pub fn start(self) -> Gateway {
        let (process, address) = self.serve(ANY_PORT);
        let has_auth = !self.flags.iter().any(|flag| flag == "--no-auth");
        let token = has_auth.then(|| {
            let mut command = tools::longhold(self.home(), &["token"]);
            run(command.args(self.data_flag())).succeeds().trim().to_owned()
        });
        let api = Api::new(&format!("http://{address}"), token);
        Gateway { process, address, api, setup: self, port_keeper: None }
    }

    pub fn serve_command(&self, listen: &str) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain([LONGHOLD, "serve"]);
        let mut command = tools::command(words.next().unwrap(), self.home());
        command.args(words).args(["--listen", listen]).args(self.data_flag()).args(&self.flags);
        command.envs(&self.variables);
        command
    }

    fn serve(&self, listen: &str) -> (Process, String) {
        let mut process = Process::start(&mut self.serve_command(listen));
        process.wait_until("the greeting ends", |it| it.stdout().contains(" tail "));
        let greeting = process.stdout();
        let (_, address) = greeting.lines().next().unwrap().split_once("http://").unwrap();
        (process, address.into())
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

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        // While a connection to it lingers, the kernel gives the port to no other test.
        let mut keeper = TcpStream::connect(&self.address).unwrap();
        keeper.write_all(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        keeper.read_exact(&mut [0]).unwrap();
        self.port_keeper = Some(keeper);
        self.process.kill();
    }

    /// On the same port.
    pub fn start_again(&mut self) {
        (self.process, _) = self.setup.serve(&self.address);
        // Pooled connections died with the old process.
        self.api = Api::new(&self.api.url, self.api.token.clone());
    }

    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.start_again();
    }
}
