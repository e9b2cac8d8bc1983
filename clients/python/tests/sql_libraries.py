"""Each database library, driven in its own way behind one interface."""

import asyncio
import contextlib
import functools
import inspect
from urllib.parse import urlsplit

import django.db
import psycopg
import psycopg.rows
import psycopg2
import psycopg2.extras
import sqlalchemy
import sqlalchemy.orm
from sqlalchemy.ext import asyncio as sqlalchemy_asyncio

import longhold.django
import longhold.psycopg
import longhold.psycopg2
import longhold.sqlalchemy


class Application:
    """Has the four helpers, bound to a connection, and `transaction()`, which nests."""

    def __init__(self, transaction, helper):
        self.transaction = transaction
        for name in ("publish", "put_state", "delete_state", "cursor"):
            setattr(self, name, helper(name))


def bound(module, handle):
    return lambda name: functools.partial(getattr(module, name), handle)


class Loop:
    """Lets a plain test drive async code."""

    def __init__(self, cleanup):
        self.loop = cleanup.enter_context(contextlib.closing(asyncio.new_event_loop()))

    def run(self, awaitable):
        return self.loop.run_until_complete(awaitable)

    def bound(self, module, handle):
        def helper(name):
            function = getattr(module, f"a{name}")
            assert inspect.iscoroutinefunction(function)
            return lambda *args, **options: self.run(function(handle, *args, **options))

        return helper

    @contextlib.contextmanager
    def within(self, manager):
        entered = self.run(manager.__aenter__())
        try:
            yield entered
        except Exception as error:
            self.run(manager.__aexit__(type(error), error, error.__traceback__))
            raise
        self.run(manager.__aexit__(None, None, None))


# An application's own factories must not matter.
def with_psycopg(url, cleanup, as_cursor):
    factories = {"row_factory": psycopg.rows.dict_row, "cursor_factory": psycopg.RawCursor}
    connection = cleanup.enter_context(psycopg.connect(url, **factories))
    handle = cleanup.enter_context(connection.cursor()) if as_cursor else connection
    return Application(connection.transaction, bound(longhold.psycopg, handle))


def with_async_psycopg(url, cleanup, as_cursor):
    loop = Loop(cleanup)
    connection = loop.run(psycopg.AsyncConnection.connect(url, row_factory=psycopg.rows.dict_row))
    cleanup.enter_context(loop.within(connection))
    handle = cleanup.enter_context(loop.within(connection.cursor())) if as_cursor else connection
    helper = loop.bound(longhold.psycopg, handle)
    return Application(lambda: loop.within(connection.transaction()), helper)


def with_psycopg2(url, cleanup, as_cursor):
    connection = psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)
    cleanup.callback(connection.close)
    cursor = connection.cursor()

    @contextlib.contextmanager
    def savepoint():
        cursor.execute("SAVEPOINT nested")
        try:
            yield
        except Exception:
            cursor.execute("ROLLBACK TO nested")
            raise

    def transaction():
        return connection if connection.status == psycopg2.extensions.STATUS_READY else savepoint()

    return Application(transaction, bound(longhold.psycopg2, cursor if as_cursor else connection))


def django_database(url, cleanup, alias):
    address = urlsplit(url)
    settings = {
        "ENGINE": f"django.db.backends.{address.scheme}",
        "NAME": address.path[1:],
        "USER": address.username,
        "PASSWORD": address.password,
        "HOST": address.hostname,
        "PORT": address.port,
    }
    if not django.conf.settings.configured:
        django.conf.settings.configure()
        django.setup()
    connection = django.db.ConnectionHandler({"default": {}, alias: settings})[alias]
    django.db.connections[alias] = connection
    cleanup.callback(django.db.connections.__delitem__, alias)
    cleanup.callback(connection.close)


def with_django(url, cleanup, using):
    django_database(url, cleanup, using or "default")
    options = {"using": using} if using else {}
    return Application(
        lambda: django.db.transaction.atomic(using),
        lambda name: functools.partial(getattr(longhold.django, name), **options),
    )


def engine_for(url, cleanup):
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    cleanup.callback(engine.dispose)
    return engine


def begin(handle):
    return handle.begin_nested() if handle.in_transaction() else handle.begin()


def with_sqlalchemy(url, cleanup, as_session):
    engine = engine_for(url, cleanup)
    handle = sqlalchemy.orm.Session(engine) if as_session else engine.connect()
    cleanup.enter_context(handle)
    return Application(lambda: begin(handle), bound(longhold.sqlalchemy, handle))


def with_async_sqlalchemy(url, cleanup, driver, as_session):
    loop = Loop(cleanup)
    engine = sqlalchemy_asyncio.create_async_engine(url.replace(":", f"+{driver}:", 1))
    cleanup.callback(lambda: loop.run(engine.dispose()))
    handle = sqlalchemy_asyncio.AsyncSession(engine) if as_session else engine.connect()
    cleanup.enter_context(loop.within(handle))
    return Application(lambda: loop.within(begin(handle)), loop.bound(longhold.sqlalchemy, handle))


LIBRARIES = {
    "psycopg connection": (with_psycopg, False),
    "psycopg cursor": (with_psycopg, True),
    "psycopg async connection": (with_async_psycopg, False),
    "psycopg async cursor": (with_async_psycopg, True),
    "psycopg2 connection": (with_psycopg2, False),
    "psycopg2 cursor": (with_psycopg2, True),
    "django": (with_django, None),
    "django using": (with_django, "other"),
    "sqlalchemy connection": (with_sqlalchemy, False),
    "sqlalchemy session": (with_sqlalchemy, True),
    "sqlalchemy async connection": (with_async_sqlalchemy, "psycopg", False),
    "sqlalchemy async session": (with_async_sqlalchemy, "asyncpg", True),
}
