"""What ten times the job costs the gateway, in CPU time and in memory."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from bench import Bench, Figures
from results import Part, Parts, ratio, show, table
from servers.programs import Failed, Program, running

USUAL, TENFOLD = "usual", "tenfold"
# Ten, and a quarter for caches and noise.
RATIO_MAX = 12.5
# The allocator takes memory in steps, so less than this says nothing about growth.
MEMORY_BYTES_MIN = 1 << 20
DATA = "x" * 198
SNAPSHOT_WRITERS = 100


class Gateway:
    def __init__(self, program: Program) -> None:
        program.wait_until(lambda: " tail " in program.output())
        self.program = program
        self.port = int(program.output().splitlines()[0].rsplit(":", 1)[1])
        self.proc = Path(f"/proc/{program.process.pid}")
        self.connection = self.connect()

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port, timeout=60)

    def call(self, method: str, path: str, body: object = None) -> Any:
        self.connection.request(method, path, None if body is None else json.dumps(body))
        return reply_on(self.connection)

    def publish(self, channels: Iterable[str]) -> None:
        events = [{"channel": channel, "data": DATA} for channel in channels]
        self.call("POST", "/v1/events", {"events": events})

    def waiters(self) -> int:
        return int(self.call("GET", "/admin/api/figures")["waiters"])

    def cpu_ms(self) -> float:
        # The process's own clock, which also counts the threads that have ended.
        return time.clock_gettime((~int(self.proc.name) << 3) | 2) * 1e3

    def memory_bytes(self, label: str) -> int:
        lines = (self.proc / "status").read_text().splitlines()
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(label))


def reply_on(connection: HTTPConnection) -> Any:
    reply = connection.getresponse()
    body = reply.read()
    if reply.status > 201:
        raise Failed(f"the gateway answered {reply.status}: {body!r}")
    return json.loads(body)


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise Failed(f"the gateway gave {found!r:.200}, and not {wanted!r:.200}")


# A job prepares the gateway, yields, and then does what is measured.
Steps = Iterator[None]


def event_size(gateway: Gateway, size: int, rounds: int) -> Steps:
    cursor, data = "start", "x" * size
    yield
    for _ in range(rounds):
        gateway.call("POST", "/v1/channels/c/events", {"data": data})
        page = gateway.call("GET", f"/v1/events?after={cursor}")
        expect([event["data"] for event in page["events"]], [data])
        cursor = page["next_cursor"]


def batch_length(gateway: Gateway, size: int, rounds: int) -> Steps:
    yield
    for _ in range(rounds):
        gateway.publish(f"c{index}" for index in range(size))


def parked_channels(gateway: Gateway, size: int, rounds: int) -> Steps:
    yield
    with ExitStack() as stack:
        polls = [stack.enter_context(closing(gateway.connect())) for _ in range(rounds)]
        for number, poll in enumerate(polls):
            channels = ["all", *(f"c{number}:{index}" for index in range(size - 1))]
            poll.request("POST", "/v1/poll", json.dumps({"channels": channels}))
        gateway.program.wait_until(lambda: gateway.waiters() == rounds)
        gateway.publish(["all"])
        expect([len(reply_on(poll)["events"]) for poll in polls], [1] * rounds)


def stored_channels(gateway: Gateway, size: int, rounds: int) -> Steps:
    for _ in range(100):
        gateway.publish(f"c{index}" for index in range(1000))
    yield
    question = {"channels": [f"c{index}" for index in range(size)], "limit": 100}
    for _ in range(rounds):
        expect(len(gateway.call("POST", "/v1/poll", question)["events"]), 100)


def state_size(gateway: Gateway, size: int, rounds: int) -> Steps:
    path, names = "/v1/channels/c/state/k", [f"field{index}" for index in range(size)]
    yield
    for number in range(rounds):
        gateway.call("PUT", path, dict.fromkeys(names, -1))
        gateway.call("PATCH", path, dict.fromkeys(reversed(names), number))
        expect(gateway.call("GET", path), dict.fromkeys(names, number))


def snapshot_keys(gateway: Gateway, size: int, rounds: int) -> Steps:
    with ExitStack() as stack:
        writers = [stack.enter_context(closing(gateway.connect())) for _ in range(SNAPSHOT_WRITERS)]
        for first in range(0, size, len(writers)):
            for index, writer in enumerate(writers, first):
                writer.request("PUT", f"/v1/channels/c/state/{index}", json.dumps(DATA))
            for writer in writers:
                reply_on(writer)
    yield
    for _ in range(rounds):
        page = gateway.call("GET", "/v1/snapshot")
        keys = len(page["state"])
        while page["next_page"]:
            page = gateway.call("GET", f"/v1/snapshot?page={page['next_page']}")
            keys += len(page["state"])
        expect(keys, size)


def page_length(gateway: Gateway, size: int, rounds: int) -> Steps:
    for _ in range(100):
        gateway.publish(["c"] * 1000)
    yield
    for _ in range(rounds):
        expect(len(gateway.call("GET", f"/v1/events?limit={size}")["events"]), size)


@dataclass(frozen=True)
class Job:
    title: str
    steps: Callable[[Gateway, int, int], Steps]
    usual: int
    rounds: int

    def measure(self, bench: Bench) -> Part:
        sizes = {USUAL: self.usual, TENFOLD: 10 * self.usual}
        runs = {name: partial(self.run, bench, size) for name, size in sizes.items()}
        part = bench.alternate(runs)
        for key, least in [("cpu_ms", 0), ("memory_bytes", MEMORY_BYTES_MIN)]:
            if part[TENFOLD][key] > RATIO_MAX * max(part[USUAL][key], least) and not bench.is_quick:
                raise Failed(f"{self.title}: {key} grows faster than the job: {part}")
        return part

    def run(self, bench: Bench, size: int) -> Figures:
        serve = [bench.binary, "serve", "--no-auth", "--listen", "127.0.0.1:0"]
        with running(serve) as program:
            gateway = Gateway(program)
            steps = self.steps(gateway, size, bench.size(self.rounds))
            next(steps)
            # This starts the peak afresh.
            (gateway.proc / "clear_refs").write_text("5")
            cpu_ms, resident = gateway.cpu_ms(), gateway.memory_bytes("VmRSS")
            next(steps, None)
            return {
                "size": size,
                "cpu_ms": gateway.cpu_ms() - cpu_ms,
                "memory_bytes": gateway.memory_bytes("VmHWM") - resident,
            }


JOBS = {
    "event-size": Job("Bytes in an event, published and read", event_size, 25_000, 200),
    "batch-length": Job("Events in a batch", batch_length, 100, 200),
    "parked-channels": Job("Channels in a poll, parked and woken", parked_channels, 100, 500),
    "stored-channels": Job("Channels in a poll, read from disk", stored_channels, 100, 100),
    "state-size": Job("Fields in a value, put, patched and read", state_size, 1000, 50),
    "snapshot-keys": Job("Keys in a snapshot, all pages", snapshot_keys, 3000, 20),
    "page-length": Job("Events in a page, read from disk", page_length, 100, 300),
}
PARTS: dict[str, Callable[[Bench], Part]] = {name: job.measure for name, job in JOBS.items()}


def tables(parts: Parts) -> str:
    def row(job: Job, part: Part) -> list[str]:
        usual, tenfold = part[USUAL], part[TENFOLD]
        cells = [job.title, f"{job.rounds}"]
        for key in ["size", "cpu_ms", "memory_bytes"]:
            cells.append(f"{show(usual, key)} \N{RIGHTWARDS ARROW} {show(tenfold, key)}")
        return [*cells, ratio(tenfold, usual, "cpu_ms"), ratio(tenfold, usual, "memory_bytes")]

    head = ["Job", "Times", "Size", "CPU", "Added memory", "CPU grows", "Memory grows"]
    return table(head, [row(job, parts[name]) for name, job in JOBS.items() if name in parts])
