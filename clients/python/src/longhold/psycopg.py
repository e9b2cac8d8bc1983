"""Publishing in the transaction of a psycopg 3 connection or cursor."""

from typing import Any

from psycopg import AsyncConnection, AsyncCursor, Connection, Cursor
from psycopg.rows import tuple_row

from . import _sql

__all__ = [
    "acursor",
    "adelete_state",
    "apublish",
    "aput_state",
    "cursor",
    "delete_state",
    "publish",
    "put_state",
]


def _run(handle: Connection[Any] | Cursor[Any], call: _sql.Call[Any]) -> Any:
    connection = handle.connection if isinstance(handle, Cursor) else handle
    if not isinstance(connection, Connection):
        raise _sql.wrong_handle(
            handle, "a psycopg Connection or Cursor. For async ones, await apublish and the like"
        )
    # A cursor of our own leaves the caller's rows alone, and has none of the caller's factories.
    with _sql.explaining_setup(), Cursor(connection, row_factory=tuple_row) as own:
        return own.execute(call.statement().encode(), call.arguments, prepare=False).fetchone()


async def _arun(handle: AsyncConnection[Any] | AsyncCursor[Any], call: _sql.Call[Any]) -> Any:
    connection = handle.connection if isinstance(handle, AsyncCursor) else handle
    if not isinstance(connection, AsyncConnection):
        raise _sql.wrong_handle(handle, "a psycopg AsyncConnection or AsyncCursor")
    with _sql.explaining_setup():
        async with AsyncCursor(connection, row_factory=tuple_row) as own:
            await own.execute(call.statement().encode(), call.arguments, prepare=False)
            return await own.fetchone()


publish = _sql.function(_run, _sql.calls.publish)
put_state = _sql.function(_run, _sql.calls.put_state)
delete_state = _sql.function(_run, _sql.calls.delete_state)
cursor = _sql.function(_run, _sql.calls.cursor)

apublish = _sql.async_function(_arun, _sql.calls.publish)
aput_state = _sql.async_function(_arun, _sql.calls.put_state)
adelete_state = _sql.async_function(_arun, _sql.calls.delete_state)
acursor = _sql.async_function(_arun, _sql.calls.cursor)
