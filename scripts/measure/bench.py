"""Runs `longhold bench`, and other programs that must not outlive the script."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Figures = dict[str, float]
Flags = Sequence[object]

RUN_SECONDS_MAX = 1200
START_SECONDS_MAX = 60
STOP_SECONDS_MAX = 20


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
    """In a folder of its own, and without the caller's settings for longhold."""
    inherited = {key: it for key, it in os.environ.items() if not key.startswith("LONGHOLD_")}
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


@dataclass(frozen=True)
class Bench:
    binary: Path
    runs: int
    is_quick: bool
    needs_release: bool

    def size(self, full: int) -> int:
        """A count of waiters or events, or a rate."""
        return max(full // 100, 1) if self.is_quick else full

    def seconds(self, full: int) -> str:
        return f"{min(full * 200, 1000)}ms" if self.is_quick else f"{full}s"

    def command(self, flags: Flags) -> Flags:
        return [self.binary, "bench", "--json", *flags]

    def measure(self, flags: Flags) -> Figures:
        """The figures of one workload. A faulty delivery is a failure."""
        with running(self.command(flags)) as program:
            return self.figures_of(program)

    def figures_of(self, program: Program) -> Figures:
        report: dict[str, Any] = json.loads(program.finish())
        if self.needs_release and report["warnings"]:
            raise Failed(f"{report['warnings'][0]} Such figures are not for docs/; pass --out.")
        [workload] = report["workloads"]
        measured = {key: it for key, it in workload["figures"].items() if it is not None}
        return {**measured, **workload["verified"]}

    def alternate(self, contenders: Mapping[str, Callable[[], Figures]]) -> dict[str, Figures]:
        """Each one's medians. They take turns, so that a slow minute hits them all."""
        runs = [{name: run() for name, run in contenders.items()} for _ in range(self.runs)]
        return {name: medians([run[name] for run in runs]) for name in contenders}


def medians(runs: Sequence[Figures]) -> Figures:
    keys = [key for key in runs[0] if all(key in run for run in runs)]
    found = {key: round(statistics.median(run[key] for run in runs), 3) for key in keys}
    return {**found, "runs": len(runs)}
