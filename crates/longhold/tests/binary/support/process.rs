//! Child processes that never outlive their test.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{assert_contains, eventually};

pub struct Process {
    child: Child,
    leads_group: bool,
    stdout: Capture,
    stderr: Capture,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end, with no input.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    Process::start(command).finish()
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Finished {
    let mut process = Process::start(command);
    // A command that stops at a bad line may leave the rest unread.
    let _ = process.child.stdin.as_mut().unwrap().write_all(input.as_ref());
    process.finish()
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with_stdout(command, Stdio::piped())
    }

    pub fn start_with_stdout(command: &mut Command, stdout: impl Into<Stdio>) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
        let (stdout, stderr) = (Capture::of(child.stdout.take()), Capture::of(child.stderr.take()));
        Self { child, leads_group: false, stdout, stderr }
    }

    /// For a program with children of its own, which are killed with it.
    pub fn start_group(command: &mut Command) -> Self {
        let mut process = Self::start(command.process_group(0));
        process.leads_group = true;
        process
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The whole lines printed so far.
    pub fn stdout(&self) -> String {
        let mut text = self.stdout.text();
        text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
        text
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn send_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        let held = eventually(|| {
            let has_ended = self.has_ended();
            let held = holds(self);
            (held || has_ended).then_some(held)
        });
        assert!(held == Some(true), "gave up waiting until {what}; stderr:\n{}", self.stderr());
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn resident_kib(&self) -> u64 {
        self.status_kib("VmRSS:")
    }

    pub fn peak_resident_kib(&self) -> u64 {
        self.status_kib("VmHWM:")
    }

    fn status_kib(&self, label: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        value.trim_end_matches("kB").trim().parse().unwrap()
    }

    /// Returns all of standard error so far.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) -> String {
        self.wait_until(&format!("the log has {text:?}"), |it| it.stderr().contains(text));
        self.stderr()
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        if std::mem::take(&mut self.leads_group) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Closes the input, and waits for the exit.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        drop(self.child.stdin.take());
        self.wait_until_ended();
        let code = self.child.wait().unwrap().code();
        Finished { code, stdout: self.stdout.text(), stderr: self.stderr() }
    }

    #[track_caller]
    fn wait_until_ended(&mut self) {
        let ended = eventually(|| self.has_ended().then_some(()));
        assert!(ended.is_some(), "the process did not exit; stderr:\n{}", self.stderr());
    }

    fn has_ended(&mut self) -> bool {
        self.stdout.reader.is_finished()
            && self.stderr.reader.is_finished()
            && self.child.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Finished {
    /// Asserts exit code 0, and returns standard output.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn fails(&self, code: i32, saying: &str) -> &Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        assert_contains(&self.stderr, saying);
        self
    }
}

/// Drains a pipe, so that the child never blocks on it.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let Some(mut pipe) = pipe else { return };
            let mut chunk = [0; 16 << 10];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                sink.lock().unwrap().extend_from_slice(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}
