"""Several gateways on one private PostgreSQL, with a bench for each."""

import os
import secrets
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bench import Bench, Failed, Figures, Flags, Program, running

# Linux slows down past some 14,000 connections to one address, which is half of its ports.
GATEWAYS = 8
NOBODY = 65_534
GATHER_SECONDS_MAX = 300


def measure(bench: Bench, flags: Flags, waiters: int, rate: int) -> Figures:
    """Each gateway's waiters get their events through the next gateway."""
    count = 2 if bench.is_quick else GATEWAYS
    secret = {"LONGHOLD_AUTH_SECRET": secrets.token_hex(32)}
    with ExitStack() as stack:
        database, store = stack.enter_context(postgres())
        serve = [bench.binary, "serve", "--listen", "127.0.0.1:0", "--store", store]
        gateways = [stack.enter_context(running(serve, secret)) for _ in range(count)]
        urls = [url_of(gateway) for gateway in gateways]
        benches = []
        for index, gateway in enumerate(gateways):
            share = ["--waiters", waiters // count, "--rate", (rate + index) // count]
            target = ["--url", urls[index], "--publish-url", urls[(index + 1) % count]]
            command = [*flags, *share, *target, "--pid", gateway.process.pid, "--in-step"]
            benches.append(stack.enter_context(running(bench.command(command), secret)))
        start_together(benches)
        began, cpu_before = time.monotonic(), cpu_seconds(database)
        total = combine([bench.figures_of(program) for program in benches])
        share_of_core = (cpu_seconds(database) - cpu_before) / (time.monotonic() - began)
    return {**total, "gateways": count, "database_cpu_percent": round(share_of_core * 100, 1)}


def url_of(gateway: Program) -> str:
    gateway.wait_until(lambda: "\n" in gateway.output())
    return gateway.output().splitlines()[0].split()[-1]


def start_together(benches: Sequence[Program]) -> None:
    def wait_for(program: Program) -> None:
        program.wait_until(lambda: ": ready\n" in program.log(), GATHER_SECONDS_MAX)

    for program in benches:
        wait_for(program)
    for program in benches:
        assert program.process.stdin is not None
        program.process.stdin.close()


def combine(each: Sequence[Figures]) -> Figures:
    """Times are the worst gateway's, costs for one thing the mean, and the rest are sums."""

    def combined(key: str) -> float:
        values = [figures[key] for figures in each]
        if key.endswith("_ms"):
            return max(values)
        is_a_cost = "_per_" in key and not key.endswith("_per_second")
        return round(statistics.mean(values) if is_a_cost else sum(values), 3)

    return {key: combined(key) for key in each[0] if all(key in figures for figures in each)}


def cpu_seconds(server: Program) -> float:
    """With its children, alive or ended."""
    ticks = 0
    for pid in [server.process.pid, *server.children()]:
        with suppress(FileNotFoundError, ProcessLookupError):
            after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            # utime, stime, cutime and cstime
            ticks += sum(map(int, after_name[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


@contextmanager
def postgres() -> Iterator[tuple[Program, str]]:
    """With default settings, so it syncs. It has no port: its socket is in a private folder."""
    user = NOBODY if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user is not None:
            os.chown(folder, user, user)
        data, plain = ["-D", f"{folder}/data"], {"LC_ALL": "C.UTF-8"}
        create = [find("initdb"), *data, "--no-sync", "-U", "owner", "-E", "UTF8", "-A", "trust"]
        with running(create, plain, user) as initdb:
            initdb.finish()
        with running([find("postgres"), *data, "-h", "", "-k", folder], plain, user) as server:
            server.wait_until(lambda: "ready to accept connections" in server.log())
            yield server, f"postgres:///postgres?user=owner&host={folder}"


def find(name: str) -> str:
    # Debian keeps the server's programs off the path.
    folders = [str(it) for it in sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    program = shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))
    if program is None:
        raise Failed("this part needs PostgreSQL: apt-get install postgresql")
    return program
