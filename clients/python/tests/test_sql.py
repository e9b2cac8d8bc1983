"""What holds for every database library. The role has been granted publishing alone."""

import subprocess
from decimal import Decimal

import pytest
from conftest import take
from sql_libraries import LIBRARIES

from harness.gateway import SECRET
from longhold import Longhold, SetupError


class Abandoned(Exception):
    pass


@pytest.fixture(params=LIBRARIES)
def connect(request, cleanup):
    make, *options = LIBRARIES[request.param]
    return lambda url: make(url, cleanup, *options)


@pytest.fixture
def app(connect, cluster):
    return connect(cluster.url)


def data_of(events):
    return [event.data for event in events]


def abandon(app):
    with app.transaction():
        app.publish("app:tickets", data="abandoned")
        app.put_state("app:tickets", "abandoned", 1)
        raise Abandoned


def test_events_are_delivered_on_commit_and_no_sooner(app, delivered):
    with app.transaction():
        assert app.publish("app:tickets", "created", {"number": 1}) is None
        app.publish("app:other")
        assert delivered() == []
    assert [(event.channel, event.type, event.data) for event in delivered()] == [
        ("app:tickets", "created", {"number": 1}),
        ("app:other", "message", None),
    ]


def test_a_rollback_delivers_nothing(app, delivered):
    with pytest.raises(Abandoned):
        abandon(app)
    with app.transaction():
        app.publish("app:tickets", data="before the savepoint")
        with pytest.raises(Abandoned):
            abandon(app)
        app.publish("app:tickets", data="after it")
    assert data_of(delivered()) == ["before the savepoint", "after it"]


def test_odd_values_survive(app, delivered):
    name = "app:'\"%s%(data)s:data$1\\é🔥;--"
    values = [2**53 + 1, -(10**40), "\0 \ud800 \r\n \ufeff", name, "null", "", {"z": [], "a": True}]
    with app.transaction():
        for value in values:
            app.publish(name, name, value)
    events = delivered()
    assert data_of(events) == values
    assert list(events[-1].data) == ["z", "a"]
    assert {(event.channel, event.type) for event in events} == {(name, name)}


def test_state_is_written_made_final_and_deleted(app, reader, delivered):
    with app.transaction():
        app.put_state("app:state", "k", {"n": 2**64}, final=True)
    assert data_of(delivered()) == [{"key": "k", "value": {"n": 2**64}}]
    assert reader.get_state("app:state", "k").value == {"n": 2**64}
    # The library's own error, with the database's message.
    with pytest.raises(Exception, match="written with final"), app.transaction():
        app.put_state("app:state", "k", 2)
    with app.transaction():
        app.delete_state("app:state", "k")
    assert [event.type for event in delivered()] == ["state.deleted"]
    assert reader.get_state("app:state", "k") is None


def test_a_ttl_and_a_lease_run_out(app, reader, delivered):
    with app.transaction():
        after = app.cursor()
        app.put_state("app:timed", "brief", 1, ttl=0.01)
        app.put_state("app:timed", "job", {"status": "running"}, ttl=600, lease=0.01)
    changes = data_of(take(reader.subscribe("app:timed", after=after), 4))
    assert {"key": "brief"} in changes
    assert {"key": "job", "value": {"status": "stalled"}} in changes


def test_a_cursor_divides_the_log(app, delivered):
    with app.transaction():
        app.publish("app:tickets", data="earlier")
    delivered()
    with app.transaction():
        after = app.cursor()
        app.publish("app:tickets", data=Decimal("1.10"))
    # Django writes a Decimal as a string, and the others as a number.
    assert [str(data) for data in data_of(delivered(after))] == ["1.10"]


@pytest.fixture(scope="module")
def acme(cluster):
    command = [cluster.program, "token", "--tenant", "acme", "--subscribe", "app*"]
    token = subprocess.check_output(command, env={"LONGHOLD_AUTH_SECRET": SECRET}, text=True)
    with Longhold(cluster.gateway_url, token.strip()) as client:
        yield client


def test_a_tenant_has_its_own_channels(app, acme, delivered):
    with app.transaction():
        after = app.cursor()
        app.publish("app:a", tenant="acme")
        app.put_state("app:a", "k", 1, tenant="acme")
        app.delete_state("app:a", "k", tenant="acme")
    assert delivered() == []
    events = take(acme.subscribe("app:a", after=after), 3)
    assert [event.type for event in events] == ["message", "state.put", "state.deleted"]


def test_a_bad_argument_is_refused_before_it_can_spoil_the_transaction(app, delivered):
    with app.transaction():
        with pytest.raises(TypeError, match="the key is of type int; give a str"):
            app.put_state("app:a", 42, None)
        with pytest.raises(TypeError, match="set"):
            app.publish("app:a", data={1})
        with pytest.raises(ValueError, match="JSON"):
            app.publish("app:a", data=float("nan"))
        app.publish("app:a", data="kept")
    assert data_of(delivered()) == ["kept"]


@pytest.mark.parametrize(
    ("role", "database", "remedy"),
    [
        ("publisher", "postgres", "longhold postgres schema"),
        ("stranger", "app", "grant_publishing"),
    ],
)
def test_a_missing_schema_or_grant_names_its_remedy(connect, cluster, role, database, remedy):
    app = connect(cluster.postgres.url(role, database))
    for attempt in (app.cursor, lambda: app.publish("app:a")):
        with pytest.raises(SetupError, match=remedy), app.transaction():
            attempt()
