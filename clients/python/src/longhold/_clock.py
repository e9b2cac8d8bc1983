"""Time and chance, in one place so that tests can replace them."""

import asyncio
import contextlib
import queue
import random
import time

# On Windows, Ctrl-C is noticed only between waits.
_DOZE_MAX = 1.0
# The shared generator may be seeded alike in every worker, which would undo the jitter.
_CHANCE = random.SystemRandom()


class Clock:
    def now(self) -> float:
        return time.monotonic()

    def wall(self) -> float:
        return time.time()

    def roll(self) -> float:
        return _CHANCE.random()

    def doze(self, alarm: queue.SimpleQueue[None], deadline: float) -> None:
        """Returns by the deadline, or once something is put in `alarm`."""
        with contextlib.suppress(queue.Empty):
            alarm.get(timeout=min(max(deadline - self.now(), 0), _DOZE_MAX))

    async def doze_async(self, alarm: asyncio.Event, deadline: float) -> None:
        timer = asyncio.get_running_loop().call_later(deadline - self.now(), alarm.set)
        try:
            await alarm.wait()
        finally:
            timer.cancel()
