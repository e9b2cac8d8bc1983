"""Results in a JSON file, and as Markdown."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench import Figures
from servers.programs import Failed

# Figures by what they were measured on, such as "longhold" and "nchan".
Part = dict[str, Figures]
Parts = dict[str, Part]


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.parts: Parts = json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise Failed(f"{path} is not JSON ({error}); remove it") from None

    def save(self, name: str, part: Part) -> None:
        self.parts[name] = part
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(self.parts, indent=2) + "\n")


def number(value: float) -> str:
    """To three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def show(figures: Figures, key: str) -> str:
    """With the unit that the key names."""
    if key not in figures:
        return "not measured"
    value, words = figures[key], key.split("_")
    if "bytes" in words:
        return f"{number(value / 1e6)} MB" if value >= 1e6 else f"{value:,.0f} B"
    if "ms" in words:
        return f"{number(value / 1e3)} s" if value >= 1e3 else f"{number(value)} ms"
    if "us" in words:
        return f"{number(value)} \N{MICRO SIGN}s"
    if "percent" in words:
        return f"{number(value)}%"
    return number(value) if "second" in words else f"{value:,.0f}"


def ratio(figures: Figures, base: Figures, key: str) -> str:
    if key not in figures or base.get(key, 0) <= 0:
        return "no ratio"
    return f"{figures[key] / base[key]:.2f}\N{MULTIPLICATION SIGN}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing, if there are no rows."""
    lines = ["| " + " | ".join(row) + " |\n" for row in [head, *rows]]
    return "".join([lines[0], "|---" * len(head) + "|\n", *lines[1:], "\n"]) if lines[1:] else ""
