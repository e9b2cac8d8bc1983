"""100,000 waiters, long logs, and what the machine itself costs."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping

import cluster
from bench import Bench, Figures, medians
from results import Part, Parts, show, table
from servers.programs import Flags
from versus import WORKLOADS

CROWD = 100_000
TRICKLE = 100
# The crowd is exactly the default limit, and in a storm the gone and the returning overlap.
HTTP2: Flags = ["--http2", 100, "--set", f"limits.waiters_per_tenant={2 * CROWD}"]
ONE = "HTTP/2, one gateway"
MANY = "HTTP/1.1, a cluster"


def crowd_flags(bench: Bench, workload: str) -> Flags:
    duration = bench.seconds(120 if workload == "hold" else 10)
    timing = ["--hold", bench.seconds(20), "--duration", duration, "--patience", "60s"]
    return [workload, "--post", "--token-each", *timing]


def on_one(workload: str) -> Callable[[Bench], Part]:
    def measure(bench: Bench) -> Part:
        size = ["--waiters", bench.size(CROWD), "--rate", TRICKLE]
        return {ONE: bench.measure([*crowd_flags(bench, workload), *size, *HTTP2])}

    return measure


def on_many(workload: str) -> Callable[[Bench], Part]:
    def measure(bench: Bench) -> Part:
        flags = crowd_flags(bench, workload)
        return {MANY: cluster.measure(bench, flags, bench.size(CROWD), TRICKLE)}

    return measure


def ladder(bench: Bench) -> Part:
    def rung(waiters: int, protocol: Flags) -> Figures:
        flags = ["--waiters", bench.size(waiters), "--store", "memory", *protocol]
        park = bench.measure(["park", "--duration", bench.seconds(1), *flags])
        rounds = 2 if bench.is_quick else max(3, 50_000 // waiters)
        fan_out = bench.measure(["fan-out", "--rounds", rounds, *flags])
        pace = ["--rate", bench.size(5000), "--duration", bench.seconds(2)]
        return {
            **bench.measure(["latency", *pace, *flags]),
            "bytes_per_waiter": park["bytes_per_waiter"],
            "cpu_us_per_delivery": fan_out["cpu_us_per_delivery"],
        }

    return {
        **{f"{bench.size(it):,} on HTTP/1.1": rung(it, []) for it in [1000, 10_000]},
        **{f"{bench.size(it):,} on HTTP/2": rung(it, HTTP2) for it in [1000, 10_000, CROWD]},
    }


def cold(bench: Bench) -> Part:
    part = {}
    for events in [2000, 20_000] if bench.is_quick else [1_000_000, 10_000_000]:
        figures = bench.measure(["cold", "--events", events, "--patience", "60s"])
        for reader in ["dense", "rare", "prefix"]:
            part[f"{events:,} events, {reader}"] = section(figures, reader)
    return part


def backlog(bench: Bench) -> Part:
    sizes = ["--waiters", bench.size(10_000), "--events", bench.size(1_000_000)]
    pace = ["--rate", bench.size(2000), "--duration", bench.seconds(10)]
    figures = bench.measure(["backlog", *sizes, *pace])
    busy = {**section(figures, "with_readers"), "read_per_second": figures["read_per_second"]}
    alone = {**section(figures, "alone"), "read_per_second": 0}
    return {"None": alone, show(figures, "readers"): busy}


def section(figures: Figures, name: str) -> Figures:
    start = f"{name}_"
    return {key.removeprefix(start): it for key, it in figures.items() if key.startswith(start)}


def machine(bench: Bench) -> Part:
    def after_a_pause() -> Figures:
        # The kernel frees the last run's sockets lazily, which would hide this run's.
        time.sleep(0 if bench.is_quick else 3)
        return WORKLOADS["park"].on_longhold(bench)

    park = medians([after_a_pause() for _ in range(bench.runs)])
    times = []
    # Where the gateways' data folders are.
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(bench.size(1000)):
            file.write(os.urandom(4096))
            began = time.perf_counter()
            os.fdatasync(file.fileno())
            times.append((time.perf_counter() - began) * 1e3)
    return {
        f"{os.cpu_count()} cores": {
            "kernel_bytes_per_socket": park["kernel_bytes_per_socket"],
            "sync_p50_ms": round(statistics.median(times), 3),
            "sync_p99_ms": round(statistics.quantiles(times, n=100, method="inclusive")[-1], 3),
        }
    }


PARTS: dict[str, Callable[[Bench], Part]] = {
    "hold": on_one("hold"),
    "cluster-hold": on_many("hold"),
    "storm": on_one("storm"),
    "cluster-storm": on_many("storm"),
    "ladder": ladder,
    "cold": cold,
    "backlog": backlog,
    "machine": machine,
}

LATENCY = {"latency_p50_ms": "Latency, median", "latency_p99_ms": "99%"}
USE = {"peak_memory_bytes": "Peak memory", "cpu_percent": "CPU, of one core"}
COUNTS = {"delivered": "Delivered", "lost": "Lost"}


def tables(parts: Parts) -> str:
    def of(names: list[str], corner: str, columns: Mapping[str, str]) -> str:
        rows = [
            [label, *(show(figures, key) for key in columns)]
            for name in names
            for label, figures in parts.get(name, {}).items()
        ]
        return table([corner, *columns.values()], rows)

    hold = {"waiters": "Waiters", "requests_per_second": "Polls a second"} | USE | LATENCY | COUNTS
    storm = {
        "waiters": "Waiters",
        "half_back_ms": "Half are back",
        "all_back_ms": "All are back",
        "retries": "Failed attempts",
        "memory_before_bytes": "Memory before",
        "peak_memory_bytes": "Peak memory",
    } | COUNTS
    costs = {
        "bytes_per_waiter": "Memory for each",
        "cpu_us_per_delivery": "CPU for each delivery, one event to all",
        "cpu_us_per_event": "CPU for each event, a channel each",
    } | LATENCY
    reads = {
        "events": "Events read",
        "time_ms": "Time",
        "events_per_second": "Events a second",
        "slowest_page_ms": "Slowest page",
        "disk_bytes": "From the disk",
    }
    readers = {"read_per_second": "Old events a second"} | LATENCY | {"latency_max_ms": "Worst"}
    own = {
        "kernel_bytes_per_socket": "Kernel memory for each socket",
        "sync_p50_ms": "Sync of 4 KiB appended, median",
        "sync_p99_ms": "99%",
    }
    database = {"gateways": "Gateways", "database_cpu_percent": "PostgreSQL's CPU, of one core"}
    return (
        of(["hold", "cluster-hold"], "Holding", hold)
        + of(["cluster-hold"], "Holding", database)
        + of(["storm", "cluster-storm"], "All dropped at once", storm)
        + of(["ladder"], "Waiters", costs)
        + of(["cold"], "Cold log, and reader", reads)
        + of(["backlog"], "Backlog readers", readers)
        + of(["machine"], "Machine", own)
    )
