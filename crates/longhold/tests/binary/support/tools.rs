//! Commands that the developer's own environment cannot disturb.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const LONGHOLD: &str = env!("CARGO_BIN_EXE_longhold");

pub fn command(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("LONGHOLD_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.current_dir(folder);
    command
}

pub fn longhold(folder: &Path, args: &[&str]) -> Command {
    let mut command = command(LONGHOLD, folder);
    command.args(args);
    command
}

/// `sh`, with curl and the built `longhold` on its path.
pub fn shell(folder: &Path, script: &str) -> Command {
    require("curl", "curl");
    let built = Path::new(LONGHOLD).parent().unwrap().to_owned();
    let path = env::join_paths([built].into_iter().chain(search_path())).unwrap();
    let mut command = command("sh", folder);
    command.args(["-c", script]).env("PATH", path);
    command
}

/// An installed program, or a failed test.
pub fn installed(program: &str, debian_package: &str, folder: &Path) -> Command {
    command(require(program, debian_package), folder)
}

pub fn curl(folder: &Path) -> Command {
    let mut curl = installed("curl", "curl", folder);
    curl.args(["--disable", "--silent", "--show-error"]);
    curl
}

/// Finds a program, or fails the test.
pub fn require(program: &str, debian_package: &str) -> PathBuf {
    let folders = search_path().into_iter().chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("this test needs {program}: apt-get install {debian_package}"))
}

fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}
