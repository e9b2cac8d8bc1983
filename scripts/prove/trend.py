"""Whether a series of samples has levelled off."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Allowance:
    """How much the last quarter may be above the third: the larger of the two."""

    share: float
    amount: float


def quarters(samples: Sequence[float]) -> list[float]:
    """Medians, so that neither a checkpoint nor a burst is taken for growth."""
    count = len(samples)
    return [median(samples[count * it // 4 : count * (it + 1) // 4]) for it in range(4)]


def is_level(samples: Sequence[float], allowance: Allowance) -> bool:
    """The first half is for caches to fill."""
    _, _, third, last = quarters(samples)
    return last - third <= max(allowance.share * third, allowance.amount)
