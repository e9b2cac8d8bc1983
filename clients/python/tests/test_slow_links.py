import asyncio
import queue

import pytest
from conftest import PATIENCE, NoBackoff, in_thread

from longhold import AsyncLonghold, Longhold, Unreachable, _http


class MovedClock(NoBackoff):
    seconds = 0

    def now(self):
        return self.seconds

    def doze(self, alarm, deadline):
        super().doze(alarm, self.now() + 0.01)

    async def doze_async(self, alarm, deadline):
        await super().doze_async(alarm, self.now() + 0.01)


def read_sync(url, clock):
    with Longhold(url, retries=0, _clock=clock) as client:
        return client.get_state("app", "key")


def read_async(url, clock):
    async def read():
        async with AsyncLonghold(url, retries=0, _clock=clock) as client:
            return await client.get_state("app", "key")

    return asyncio.run(read())


@pytest.fixture(params=[read_sync, read_async])
def trickle(request, peer, monkeypatch):
    """Sends a reply's first bytes 10 s apart, and gives its outcome once the rest is sent."""
    taken = queue.SimpleQueue()
    extend = _http.Download.extend
    monkeypatch.setattr(_http.Download, "extend", lambda *given: taken.put(extend(*given)))

    def send(slowly, rest):
        clock = MovedClock()
        outcome = in_thread(request.param, peer.url, clock)
        connection = peer.accept()
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        for byte in slowly:
            connection.sendall(bytes([byte]))
            taken.get(timeout=PATIENCE)
            clock.seconds += 10
        if rest:
            connection.sendall(rest)
            connection.close()
        return outcome()

    return send


def test_a_reply_that_is_still_arriving_is_waited_for(trickle):
    assert trickle(b"1234567", b"8").value == 12345678


def test_heartbeats_earn_a_request_no_time(trickle):
    with pytest.raises(Unreachable, match="in 30 s"):
        trickle(b"   ", None)
