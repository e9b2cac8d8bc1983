"""Five workloads on longhold and on Nchan, each on a server that has just started."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench import Bench, Figures
from nchan import nchan
from results import Part, Parts, ratio, show, table
from servers.programs import Flags

PARKED = 15_000
WAITERS = 10_000


@dataclass(frozen=True)
class Workload:
    title: str
    # Is filled in from the figures.
    conditions: str
    figure: str
    flags: Callable[[Bench], Flags]
    # For longhold alone.
    store: str = "sqlite"

    def on_longhold(self, bench: Bench, more: Flags = ()) -> Figures:
        return bench.measure([*self.flags(bench), "--store", self.store, *more])

    def on_nchan(self, bench: Bench) -> Figures:
        # nginx closes connections once less than a sixteenth of these is free.
        with nchan(connections=bench.size(PARKED) + 2500) as target:
            return bench.measure([*self.flags(bench), *target])

    def is_a_rate(self) -> bool:
        return self.figure == "events_per_second"


WORKLOADS = {
    "park": Workload(
        "Memory for each parked poll",
        "{waiters:,.0f} parked",
        "bytes_per_waiter",
        lambda it: ["park", "--waiters", it.size(PARKED), "--duration", it.seconds(1)],
    ),
    "fan-out": Workload(
        "CPU for each delivery",
        "one event to {waiters:,.0f}",
        "cpu_us_per_delivery",
        lambda it: ["fan-out", "--waiters", it.size(WAITERS), "--rounds", 2 if it.is_quick else 8],
    ),
    "latency": Workload(
        "CPU for each event",
        "{scheduled_per_second:,.0f} a second, a channel each, in memory",
        "cpu_us_per_event",
        lambda it: [
            *["latency", "--waiters", it.size(WAITERS), "--rate", it.size(20_000)],
            *["--duration", it.seconds(2)],
        ],
        store="memory",
    ),
    "publish": Workload(
        "Publishes a second",
        "{writers:.0f} writers, only longhold's synced to disk",
        "events_per_second",
        lambda it: ["publish", "--writers", 64, "--duration", it.seconds(3)],
    ),
    "catch-up": Workload(
        "Events a second, catching up",
        "one reader, {events:,.0f} events",
        "events_per_second",
        lambda it: ["catch-up", "--events", 1000, "--duration", it.seconds(1)],
    ),
}


def compare(workload: Workload, bench: Bench) -> Part:
    servers = {"longhold": workload.on_longhold, "nchan": workload.on_nchan}
    return bench.alternate({name: partial(run, bench) for name, run in servers.items()})


PARTS = {name: partial(compare, workload) for name, workload in WORKLOADS.items()}


def tables(parts: Parts) -> str:
    rows = []
    for name, workload in WORKLOADS.items():
        if name in parts:
            ours, theirs, key = parts[name]["longhold"], parts[name]["nchan"], workload.figure
            label = f"{workload.title}: {workload.conditions.format_map(ours)}"
            rows.append([label, show(ours, key), show(theirs, key), ratio(ours, theirs, key)])
    # CPU for each event means less if a server did not keep up.
    keys = ["events_per_second", "latency_p50_ms", "latency_p99_ms", "bench_cpu_percent"]
    pace = [
        [server, *(show(figures, key) for key in keys)]
        for server, figures in parts.get("latency", {}).items()
    ]
    return table(["Workload", "longhold", "Nchan", "Ratio"], rows) + table(
        ["At the fixed rate", "Delivered a second", "Median", "99%", "The bench's CPU"], pace
    )
