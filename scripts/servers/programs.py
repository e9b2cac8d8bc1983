"""Programs that must not outlive the script."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

Flags = Sequence[object]

RUN_SECONDS_MAX = 1200
START_SECONDS_MAX = 60
STOP_SECONDS_MAX = 20
SETTINGS = ("LONGHOLD_", "PG")


class Failed(Exception):
    """Its message is all that the user needs."""


@dataclass(frozen=True)
class Program:
    process: "subprocess.Popen[bytes]"
    folder: Path

    def output(self) -> str:
        return (self.folder / "output").read_text(errors="replace")

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def children(self) -> list[int]:
        pid = self.process.pid
        return [int(it) for it in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    def wait_until(self, holds: Callable[[], object], seconds: float = START_SECONDS_MAX) -> None:
        deadline = time.monotonic() + seconds
        while not holds():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure("did not get ready")
            time.sleep(0.02)

    def finish(self) -> str:
        try:
            code = self.process.wait(RUN_SECONDS_MAX)
        except subprocess.TimeoutExpired:
            raise self.failure(f"took more than {RUN_SECONDS_MAX} s") from None
        if code != 0:
            raise self.failure(f"exited with {code}")
        return self.output()

    def failure(self, what: str) -> Failed:
        last_lines = "\n".join(self.log().splitlines()[-5:])
        return Failed(f"{self.process.args!r} {what}:\n{last_lines}")


@contextmanager
def running(
    command: Flags, variables: Mapping[str, str] | None = None, user: int | None = None
) -> Iterator[Program]:
    """In a folder of its own, and without the caller's settings for longhold and PostgreSQL."""
    inherited = {key: it for key, it in os.environ.items() if not key.startswith(SETTINGS)}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o711)
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env={**inherited, **(variables or {})},
            stdin=subprocess.PIPE,
            stdout=stack.enter_context((folder / "output").open("wb")),
            stderr=stack.enter_context((folder / "log").open("wb")),
            user=user,
            group=user,
        )
        stack.enter_context(process)
        try:
            yield Program(process, folder)
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS_MAX)
            except subprocess.TimeoutExpired:
                process.kill()
