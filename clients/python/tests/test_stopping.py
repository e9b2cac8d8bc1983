"""However a hold is ended, its connection closes, which frees its seat at the gateway."""

import asyncio
import os
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme
from conftest import PATIENCE, answer, in_thread, is_closed, read_request

from longhold import AsyncLonghold, Longhold, LongholdError

SOURCE = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1] / "src")}


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_stop_from_another_thread_ends_a_hold_on_a_reused_connection(peer, scheme):
    authority = trustme.CA()
    server, trust = (
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
        ssl.create_default_context(),
    )
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(trust)

    with Longhold(peer.url.replace("http", scheme), verify=trust) as client:
        subscription = client.subscribe("app", after="now")
        finished = in_thread(subscription.run, print)
        connection = peer.accept(server if scheme == "https" else None)
        answer(connection, 200, '{"cursor":"1"}')
        read_request(connection)
        subscription.stop()
        finished()
        assert is_closed(connection)
        assert (subscription.status.state, subscription.status.failures) == ("stopped", 0)


def test_closing_the_client_ends_everything(peer):
    with Longhold(peer.url) as client:
        followed = in_thread(client.subscribe("app").run, print)
        published = in_thread(client.publish, "app")
        connections = [peer.accept(), peer.accept()]
    followed()
    with pytest.raises(LongholdError, match="closed during the request"):
        published()
    assert all(map(is_closed, connections))
    with pytest.raises(RuntimeError, match="is closed"):
        client.publish("app")


@pytest.mark.parametrize("how", ["cancel", "stop from a thread", "close"])
def test_an_async_hold_ends_and_leaves_no_task(peer, how):
    async def scenario():
        async with AsyncLonghold(peer.url) as client:
            subscription = client.subscribe("app")
            task = asyncio.create_task(subscription.run(print))
            connection = await asyncio.to_thread(peer.accept)
            if how == "cancel":
                task.cancel()
            elif how == "close":
                await client.aclose()
            else:
                await asyncio.to_thread(subscription.stop)
            await asyncio.wait([task], timeout=PATIENCE)
            assert task.cancelled() if how == "cancel" else task.result() is None
            assert await asyncio.to_thread(is_closed, connection)
            assert subscription.status.state == "stopped"
            assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(scenario())


PROGRAM = """
import asyncio, signal, sys, longhold
signal.signal(signal.SIGINT, signal.default_int_handler)
subscription = getattr(longhold, sys.argv[1])(sys.argv[2]).subscribe("app")
signal.signal(signal.SIGTERM, lambda *_: subscription.stop())
try:
    running = subscription.run(print)
    if running:
        asyncio.run(running)
except KeyboardInterrupt:
    print("interrupted", end=" ")
print(subscription.status.state)
"""


@pytest.mark.parametrize("kind", ["Longhold", "AsyncLonghold"])
@pytest.mark.parametrize(
    ("sent", "printed"), [(signal.SIGINT, "interrupted stopped\n"), (signal.SIGTERM, "stopped\n")]
)
def test_a_signal_ends_a_program_quietly(peer, kind, sent, printed):
    command = [sys.executable, "-c", PROGRAM, kind, peer.url]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=SOURCE, text=True, **pipes) as program:
        try:
            peer.accept()
            program.send_signal(sent)
            assert program.communicate(timeout=PATIENCE)[0] == printed
        finally:
            program.kill()


def test_a_forked_child_does_not_use_its_parents_connection(peer):
    forks = """
import os, sys, longhold
client = longhold.Longhold(sys.argv[1])
client.cursor()
if os.fork():
    os.wait()
else:
    print(client.cursor())
"""
    command = [sys.executable, "-c", forks, peer.url]
    output = in_thread(subprocess.check_output, command, env=SOURCE, timeout=PATIENCE)
    answer(peer.accept(), 200, '{"cursor":"parent"}')
    answer(peer.accept(), 200, '{"cursor":"child"}')
    assert output() == b"child\n"
