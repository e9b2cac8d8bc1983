//! Fetching the programs that check these files.

use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::folder;
use crate::support::process::run;
use crate::support::tools;

#[test]
fn without_micromamba_the_installer_names_what_is_missing() {
    let programs = TempDir::new().unwrap();
    symlink(tools::require("dirname", "coreutils"), programs.path().join("dirname")).unwrap();
    let install = |wanted: &[&str]| {
        let script = folder().join("../scripts/install-from-conda");
        let mut command = tools::command(script, programs.path());
        run(command.arg("unused").args(wanted).env("PATH", programs.path()))
    };

    install(&["dirname"]).succeeds();
    install(&["dirname", "traefik=3"]).fails(1, "programs: traefik=3\n").fails(1, "micromamba");
}
