"""The soak: with everything churning and a short retention, no resource may keep growing."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from churn import Visitor
from crew import Crew
from servers.programs import Failed
from stage import Plan, Stage, staged
from trend import Allowance, is_level, quarters

SETTINGS = {
    "retention.age": "30s",
    "auth.revocation_age": "60s",
    # So that it is full within the first half.
    "limits.state_cache_bytes": "128KiB",
    "drain.linger": "0s",
}
VISITORS = 8
SAMPLES = 240
QUICK_SECONDS, QUICK_SAMPLES = 2, 4
MEMORY, DESCRIPTORS, DISK = "memory KiB", "descriptors", "disk KiB"
ALLOWANCES = {
    MEMORY: Allowance(share=0.02, amount=512),
    DESCRIPTORS: Allowance(share=0, amount=4),
    DISK: Allowance(share=0.05, amount=512),
}
# PostgreSQL's WAL has a bound of its own, max_wal_size.
TABLE_BYTES = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
                 WHERE relnamespace = 'longhold'::regnamespace AND relkind = 'r'"""


def run(binary: Path, stores: Sequence[str], seed: int, minutes: float | None) -> None:
    """All stores at once. Without `minutes` it shows only that the soak works."""
    seconds, count = (minutes * 60, SAMPLES) if minutes else (QUICK_SECONDS, QUICK_SAMPLES)
    series: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        stages = {it: stack.enter_context(staged(Plan(binary, it, SETTINGS, 2))) for it in stores}
        crew = Crew()
        stack.callback(crew.is_over.set)
        visitors = {
            store: [Visitor(stage, crew, f"u{seed}-{it}") for it in range(VISITORS)]
            for store, stage in stages.items()
        }
        for visitor in (it for each in visitors.values() for it in each):
            crew.start(visitor.repeat)
        began = time.monotonic()
        for index in range(1, count + 1):
            time.sleep(max(began + seconds * index / count - time.monotonic(), 0))
            crew.check()
            for store, stage in stages.items():
                for owner, resource, amount in sample(store, stage):
                    series[owner, resource].append(amount)
        crew.finish()

    for store, each in visitors.items():
        counts = sum((it.counts for it in each), Counter[str]())
        print(f"{store}: {', '.join(f'{count:,} {what}' for what, count in counts.items())}")
    print(f"\nMedians of each quarter of {seconds:,.0f} s:")
    for name, samples in series.items():
        print(f"  {' '.join(name):36}{''.join(f'{it:10,.0f}' for it in quarters(samples))}")
    if minutes:
        growing = [name for name, it in series.items() if not is_level(it, ALLOWANCES[name[1]])]
        if growing:
            raise Failed(f"still growing: {', '.join(map(' '.join, growing))}")
        print("Everything levelled off.")


def sample(store: str, stage: Stage) -> Iterator[tuple[str, str, float]]:
    for number, gateway in enumerate(stage.gateways, 1):
        gateway.check()
        process, owner = Path(f"/proc/{gateway.program.process.pid}"), f"{store} gateway {number}"
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        # Without the pages of its files, which the kernel takes back at will, and so hide a leak.
        yield owner, MEMORY, sum(int(status[it].split()[0]) for it in ["RssAnon", "VmSwap"])
        yield owner, DESCRIPTORS, len(os.listdir(process / "fd"))
    if stage.database:
        yield store, DISK, int(stage.database.psql(TABLE_BYTES)) / 1024
    else:
        yield store, DISK, sum(file.stat().st_size for file in stage.data.glob("*")) / 1024
