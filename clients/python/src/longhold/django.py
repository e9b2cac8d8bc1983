"""Publishing in Django's current transaction. Values are written as `JsonResponse` writes them."""

from typing import Any, TypeVar

from django.core.serializers.json import DjangoJSONEncoder
from django.db import DEFAULT_DB_ALIAS, connections, transaction

from . import _sql

__all__ = ["cursor", "delete_state", "publish", "put_state"]

_T = TypeVar("_T")

_calls = _sql.Calls(DjangoJSONEncoder().default)


def publish(
    channel: str,
    type: str = "message",
    data: Any = None,
    *,
    tenant: str = _sql.DEFAULT_TENANT,
    using: str | None = None,
) -> None:
    """Publishes an event if, and when, the transaction commits. Save or lock the row first."""
    _run(using, _calls.publish(channel, type, data, tenant=tenant))


def put_state(
    channel: str,
    key: str,
    value: Any,
    *,
    ttl: float | None = None,
    lease: float | None = None,
    final: bool = False,
    tenant: str = _sql.DEFAULT_TENANT,
    using: str | None = None,
) -> None:
    """Replaces a key's value when the transaction commits. `ttl` and `lease` are in seconds."""
    call = _calls.put_state(channel, key, value, ttl=ttl, lease=lease, final=final, tenant=tenant)
    _run(using, call)


def delete_state(
    channel: str, key: str, *, tenant: str = _sql.DEFAULT_TENANT, using: str | None = None
) -> None:
    """Removes a key, if it is there, when the transaction commits."""
    _run(using, _calls.delete_state(channel, key, tenant=tenant))


def cursor(*, using: str | None = None) -> str:
    """The head of the log. Take it before evaluating your queries, then subscribe after it."""
    return _run(using, _calls.cursor())


def _run(using: str | None, call: _sql.Call[_T]) -> _T:
    connection = connections[using or DEFAULT_DB_ALIAS]
    _sql.require_postgresql(connection.vendor)
    # As with a failed `save`, Django must learn that the transaction around this one is lost.
    # Otherwise, if the error were caught, it would run `on_commit` hooks after a rollback.
    with (
        _sql.explaining_setup(),
        transaction.atomic(connection.alias, savepoint=False),
        connection.cursor() as own,
    ):
        own.execute(call.statement(), call.arguments)
        return call.read(own.fetchone())
