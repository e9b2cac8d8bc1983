"""Publishing in the transaction of a psycopg2 connection or cursor."""

from typing import Any

from psycopg2 import extensions

from . import _sql

__all__ = ["cursor", "delete_state", "publish", "put_state"]


def _run(handle: extensions.connection | extensions.cursor, call: _sql.Call[Any]) -> Any:
    connection = handle.connection if isinstance(handle, extensions.cursor) else handle
    if not isinstance(connection, extensions.connection):
        raise _sql.wrong_handle(handle, "a psycopg2 connection or cursor")
    with _sql.explaining_setup(), connection.cursor(cursor_factory=extensions.cursor) as own:
        own.execute(call.statement(), call.arguments)
        return own.fetchone()


publish = _sql.function(_run, _sql.calls.publish)
put_state = _sql.function(_run, _sql.calls.put_state)
delete_state = _sql.function(_run, _sql.calls.delete_state)
cursor = _sql.function(_run, _sql.calls.cursor)
