import asyncio
from datetime import datetime, timedelta, timezone

import pytest
from conftest import NoBackoff, take

from harness.gateway import Gateway, token
from longhold import (
    AsyncLonghold,
    CursorExpired,
    FileCursorStore,
    MemoryCursorStore,
    NewEvent,
)


def publish(client, count):
    return client.publish_batch(NewEvent("app", "n", n) for n in range(count))


def test_iterating_gives_every_page_in_order(client):
    ids = publish(client, 250)
    events = take(client.subscribe("app"), 250)
    assert [(event.id, event.data) for event in events] == list(zip(ids, range(250), strict=True))
    assert abs(events[0].time - datetime.now(timezone.utc)) < timedelta(hours=1)


def test_stop_saves_the_event_in_hand_and_break_does_not(client):
    ids = publish(client, 3)
    store = MemoryCursorStore()
    take(client.subscribe("app", store=store), 1)
    assert store.load() == ids[0]

    subscription = client.subscribe("app", store=store)
    for event in subscription:
        if event.id == ids[2]:
            break
    assert store.load() == ids[1]
    assert subscription.status.state == "stopped"
    with pytest.raises(RuntimeError, match="runs once"):
        iter(subscription)


@pytest.mark.parametrize("after", ["NOW", " Now\r\n"])
def test_now_may_be_typed_loosely(client, after):
    publish(client, 1)

    def publish_once_pinned(status):
        if status.state == "live":
            client.publish("app", "later")

    subscription = client.subscribe("app", after=after, on_status=publish_once_pinned)
    assert take(subscription, 1)[0].type == "later"


@pytest.mark.parametrize("kind", [StopIteration, CursorExpired])
def test_no_exception_from_a_handler_is_taken_for_the_loops_own(client, kind):
    publish(client, 1)
    error = kind(410, "cursor_expired", "from some other request")
    errors, states = [], []
    subscription = client.subscribe(
        "app", on_error=errors.append, on_status=lambda status: states.append(status.state)
    )

    def handler(_):
        if not errors:
            raise error
        subscription.stop()

    subscription.run(handler)
    assert errors == [error]
    assert states == ["live", "retrying", "live", "stopped"]


def test_faults_in_a_handler_or_an_observer_are_logged(client, caplog):
    [id] = publish(client, 1)
    divisors = [1, 0]
    subscription = client.subscribe("app", on_status=lambda _: {}["missing"])
    subscription.run(lambda _: 1 / divisors.pop() and subscription.stop())
    assert f"the handler for {id} failed" in caplog.text
    assert "ZeroDivisionError" in caplog.text
    assert "KeyError" in caplog.text


def test_an_async_handler_is_refused_by_the_sync_client_and_nothing_is_saved(client):
    publish(client, 1)
    store = MemoryCursorStore()

    async def handler(_):
        pass

    with pytest.raises(TypeError, match="use AsyncLonghold"):
        client.subscribe("app", store=store).run(handler)
    assert store.load() is None


def test_an_expired_cursor_says_where_to_reload(client, gateway):
    with Gateway() as other:
        foreign = other.ask("POST", "/v1/channels/app/events", {"data": 0})["id"]
    with pytest.raises(CursorExpired) as raised:
        take(client.subscribe("app", after=foreign), 1)
    assert raised.value.reason == "unknown_log"
    assert raised.value.snapshot_url == f"{gateway.url}/v1/snapshot?channel=app"


def test_async_iteration_resumes_from_a_file(client, gateway, tmp_path):
    publish(client, 2)

    async def next_data():
        async with AsyncLonghold(gateway.url, token(), _clock=NoBackoff()) as connected:
            subscription = connected.subscribe(["app*"], store=FileCursorStore(tmp_path / "cursor"))
            async for event in subscription:
                data = event.data
                subscription.stop()
            return data

    assert [asyncio.run(next_data()), asyncio.run(next_data())] == [0, 1]
