"""Finding the programs that are not Python's."""

import os
import shutil
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
PACKAGES = {"initdb": "postgresql", "nginx": "nginx"}


class CannotStart(Exception):
    """Its text is for the person who ran the command."""


def find(name: str) -> Path:
    # Debian keeps PostgreSQL's server and nginx off a user's path.
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [os.environ.get("POSTGRES_BIN"), *versions, *os.get_exec_path(), "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(str(folder) for folder in folders if folder))
    if not found:
        package = PACKAGES[name]
        raise CannotStart(
            f"{name} is missing. Install {package}, as with `apt-get install {package}`."
        )
    return Path(found).resolve()


def find_gateway() -> Path:
    if chosen := os.environ.get("LONGHOLD_BIN"):
        if not shutil.which(chosen):
            raise CannotStart(f"LONGHOLD_BIN is {chosen}, which is no program. Fix or unset it.")
        return Path(shutil.which(chosen) or chosen).resolve()
    built = REPOSITORY / "target/debug/longhold"
    for candidate in (built, REPOSITORY / "target/release/longhold", "longhold"):
        if found := shutil.which(candidate):
            return Path(found).resolve()
    if not shutil.which("cargo"):
        raise CannotStart(
            "The gateway is not built, and cargo is missing. Install Rust, or set LONGHOLD_BIN."
        )
    print("Building the gateway. This takes some minutes, once.", flush=True)
    build = ["cargo", "build", "--locked", "-p", "longhold", "--target-dir", "target"]
    if subprocess.run(build, cwd=REPOSITORY).returncode:
        raise CannotStart("The gateway did not build. See cargo's message above.")
    return built
