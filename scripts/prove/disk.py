"""A small disk that can be filled: a tmpfs in a mount namespace of its own."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from servers.programs import Flags, running

MEBIBYTES = 128


@dataclass(frozen=True)
class Disk:
    folder: Path
    # Only a program that runs under this sees the disk.
    wrapper: Flags
    user: int | None

    def fill(self) -> None:
        self.shell(f'head -c {MEBIBYTES}M /dev/zero 2>&1 >>"$0" | grep -q "No space left"')

    def free(self) -> None:
        self.shell('rm "$0"')

    def shell(self, script: str) -> None:
        command = [*self.wrapper, "sh", "-c", script, self.folder / "hog"]
        with running(command, {"LC_ALL": "C"}, self.user) as shell:
            shell.finish()


@contextmanager
def small_disk(user: int | None) -> Iterator[Disk]:
    mount = f'mount -t tmpfs -o size={MEBIBYTES}M tmpfs "$0" && echo mounted && exec cat'
    unshare = ["unshare", "--map-current-user", "--keep-caps", "--mount"]
    with (
        tempfile.TemporaryDirectory() as folder,
        running([*unshare, "sh", "-c", mount, folder], user=user) as keeper,
    ):
        keeper.wait_until(keeper.output)
        enter = ["nsenter", "--user", "--mount", "--preserve-credentials"]
        yield Disk(Path(folder), [*enter, "--target", keeper.process.pid], user)
