import asyncio

import pytest
from conftest import NoBackoff, in_thread

from harness.gateway import token
from longhold import AsyncLonghold, GatewayError, Longhold, State


def test_it_gives_each_change_and_then_the_deletion(client):
    seen = None
    for value in (1, {"status": "done"}):
        waiting = in_thread(client.next_state, "app", "job", seen)
        written = client.put_state("app", "job", value)
        seen = waiting()
        assert seen == State(value, written.etag)
    waiting = in_thread(client.next_state, "app", "job", seen)
    client.delete_state("app", "job")
    assert waiting() is None


@pytest.mark.parametrize("key", ["written", "missing"])
def test_no_change_is_a_timeout(client, gateway, key):
    client.put_state("app", "written", 1)
    seen = client.get_state("app", key)

    async def wait():
        async with AsyncLonghold(gateway.url, token()) as waiter:
            await waiter.next_state("app", key, seen, timeout=0.2)

    with pytest.raises(TimeoutError, match=key) as raised:
        asyncio.run(wait())
    assert raised.value.__cause__ is None


def test_a_wrong_path_is_not_taken_for_a_deletion(gateway):
    with Longhold(f"{gateway.url}/wrong", token()) as lost, pytest.raises(GatewayError):
        lost.next_state("app", "job", State(1, None))


def test_a_proxys_error_or_a_dropped_tag_is_no_change(peer):
    with Longhold(peer.url, _clock=NoBackoff()) as client:
        waiting = in_thread(client.next_state, "app", "job", State(1, 'W/"a"'))
        for status, body in [(404, "<html>"), (200, "1"), (200, "2")]:
            head = f"HTTP/1.0 {status} X\r\ncontent-length: {len(body)}"
            peer.accept().sendall(f"{head}\r\n\r\n{body}".encode())
        assert waiting() == State(2, None)
