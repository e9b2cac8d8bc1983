"""Servers that share a temporary folder, and end together."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .programs import CannotStart

HOST = "127.0.0.1"
NOBODY = 65_534
START_SECONDS = 120
STOP_SECONDS = 15

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Server:
    name: str
    process: "subprocess.Popen[bytes]"
    log: Path

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def failure(self, what: str) -> CannotStart:
        last_lines = self.log.read_text("utf-8", "replace").splitlines()[-20:]
        return CannotStart("\n".join([f"{self.name} {what}. Its log ends:", *last_lines]))

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if self.has_ended() or time.monotonic() > deadline:
                raise self.failure("did not start")
            time.sleep(0.05)

    def stop(self, how: signal.Signals) -> None:
        self.process.send_signal(how)
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Processes:
    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.folder = folder
        self.servers: list[Server] = []
        self._cleanup = cleanup

    def start(
        self,
        name: str,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        unprivileged: bool = False,
        stop_with: signal.Signals = signal.SIGTERM,
    ) -> Server:
        log = self.folder / f"{name}.log"
        with log.open("wb") as output:
            # In a session of its own it misses Ctrl-C, so that servers can be stopped in order.
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=_environment() | dict(env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **_user(unprivileged),
            )
        server = Server(name, process, log)
        self._cleanup.callback(server.stop, stop_with)
        self.servers.append(server)
        return server

    def run(
        self,
        name: str,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        unprivileged: bool = False,
    ) -> None:
        """Runs a command to its end."""
        task = self.start(name, command, env=env, unprivileged=unprivileged)
        self.servers.remove(task)
        with contextlib.suppress(subprocess.TimeoutExpired):
            task.process.wait(START_SECONDS)
        if task.process.returncode != 0:
            raise task.failure("failed")

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text, "utf-8")
        _hand_over(path)
        return path


@contextlib.contextmanager
def supervised() -> Iterator[Processes]:
    with (
        tempfile.TemporaryDirectory(prefix="longhold-") as folder,
        contextlib.ExitStack() as cleanup,
    ):
        _hand_over(Path(folder))
        yield Processes(Path(folder), cleanup)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _environment() -> dict[str, str]:
    # Settings meant for the user's own database, gateway or proxy must not reach these.
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return kept | {"LC_ALL": "C"}


def _user(unprivileged: bool) -> dict[str, Any]:
    """PostgreSQL refuses to run as root."""
    if unprivileged and os.geteuid() == 0:
        return {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    return {}


def _hand_over(path: Path) -> None:
    if os.geteuid() == 0:
        os.chown(path, NOBODY, NOBODY)
