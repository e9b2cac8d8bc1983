"""Calls of the SQL functions. Each database library has a module that runs them."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from . import _json
from ._errors import SetupError

P = ParamSpec("P")
T = TypeVar("T")
Handle = TypeVar("Handle")

DEFAULT_TENANT = "default"

# Every argument is cast, since the functions are overloaded. Those not named here are text.
SQL_TYPES = {"ttl": "double precision", "lease": "double precision", "final": "boolean"}

NOT_INSTALLED = (
    "this database lacks longhold's schema; start a gateway on it with "
    "`longhold serve --store postgres://...`, or run what `longhold postgres schema` prints"
)
NOT_GRANTED = (
    "this role may not publish; have the owner of longhold's schema run "
    "SELECT longhold.grant_publishing('the role')"
)
REMEDIES = {
    "3F000": NOT_INSTALLED,  # invalid_schema_name
    "42883": NOT_INSTALLED,  # undefined_function
    "42501": NOT_GRANTED,  # insufficient_privilege
}


@dataclass(frozen=True)
class Call(Generic[T]):
    function: str
    arguments: dict[str, Any]
    read: Callable[[Any], T]
    """Makes the result from the statement's one row."""

    def statement(self, placeholder: str = "%({})s") -> str:
        arguments = ", ".join(
            f"{name} => CAST({placeholder.format(name)} AS {SQL_TYPES.get(name, 'text')})"
            for name in self.arguments
        )
        return f"SELECT longhold.{self.function}({arguments})"


@dataclass(frozen=True)
class Calls:
    convert: _json.Convert | None = None

    def publish(
        self, channel: str, type: str = "message", data: Any = None, *, tenant: str = DEFAULT_TENANT
    ) -> Call[None]:
        """Publishes an event if, and when, the transaction commits. Write or lock the row first."""
        names = _names(channel=channel, type=type, tenant=tenant)
        return Call("publish", names | {"data": self._text(data)}, _nothing)

    def put_state(
        self,
        channel: str,
        key: str,
        value: Any,
        *,
        ttl: float | None = None,
        lease: float | None = None,
        final: bool = False,
        tenant: str = DEFAULT_TENANT,
    ) -> Call[None]:
        """Replaces a key's value when the transaction commits. `ttl` and `lease` are in seconds."""
        names = _names(channel=channel, key=key, tenant=tenant)
        rest = {"value": self._text(value), "ttl": ttl, "lease": lease, "final": final}
        return Call("put_state", names | rest, _nothing)

    def delete_state(self, channel: str, key: str, *, tenant: str = DEFAULT_TENANT) -> Call[None]:
        """Removes a key, if it is there, when the transaction commits."""
        return Call("delete_state", _names(channel=channel, key=key, tenant=tenant), _nothing)

    def cursor(self) -> Call[str]:
        """The head of the log. Take it before reading your own data, then subscribe after it."""
        return Call("cursor", {}, lambda row: str(row[0]))

    def _text(self, value: Any) -> str:
        return _json.to_bytes(value, self.convert).decode()


calls = Calls()


def function(
    run: Callable[[Handle, Call[Any]], Any], make: Callable[P, Call[T]]
) -> Callable[Concatenate[Handle, P], T]:
    """Makes a function that takes a connection or the like, and then the arguments of `make`."""

    @functools.wraps(make, assigned=("__name__", "__doc__"))
    def helper(handle: Handle, /, *args: P.args, **options: P.kwargs) -> T:
        call = make(*args, **options)
        return call.read(run(handle, call))

    return _with_handle(helper)


def async_function(
    run: Callable[[Handle, Call[Any]], Coroutine[Any, Any, Any]], make: Callable[P, Call[T]]
) -> Callable[Concatenate[Handle, P], Coroutine[Any, Any, T]]:
    @functools.wraps(make, assigned=("__name__", "__doc__"))
    async def helper(handle: Handle, /, *args: P.args, **options: P.kwargs) -> T:
        call = make(*args, **options)
        return call.read(await run(handle, call))

    return _with_handle(helper)


def _with_handle(helper: T) -> T:
    """Lets `help` and editors show the first parameter, which the wrapped function lacks."""
    signature = inspect.signature(cast(Callable[..., Any], helper))
    handle = inspect.Parameter("connection", inspect.Parameter.POSITIONAL_ONLY)
    vars(helper)["__signature__"] = inspect.Signature([handle, *signature.parameters.values()])
    return helper


@contextlib.contextmanager
def explaining_setup() -> Iterator[None]:
    """Other errors stay the library's own, so that code which retries a deadlock still sees it."""
    try:
        yield
    except Exception as error:
        # Django and SQLAlchemy wrap the driver's error. psycopg2 says `pgcode`.
        for cause in (error, error.__cause__):
            code = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
            if code in REMEDIES:
                raise SetupError(REMEDIES[code]) from error
        raise


def require_postgresql(vendor: str) -> None:
    if vendor != "postgresql":
        raise SetupError(
            f"this database is {vendor}; publishing in a transaction needs the PostgreSQL "
            "database that the gateways use. With any other, publish through `Longhold`"
        )


def wrong_handle(given: object, wanted: str) -> TypeError:
    kind = type(given)
    return TypeError(f"the first argument is a {kind.__module__}.{kind.__name__}; give {wanted}")


def _names(**names: str) -> dict[str, Any]:
    # Drivers differ in what they make of other types. The database judges the text.
    for role, name in names.items():
        if not isinstance(name, str):
            raise TypeError(f"the {role} is of type {type(name).__name__}; give a str")
    return names


def _nothing(_row: Any) -> None:
    return None
