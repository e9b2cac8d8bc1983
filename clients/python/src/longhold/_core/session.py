"""Requests to one gateway: its address, the token, and retries."""

import contextlib
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import httpx

from .. import _json
from .._clock import Clock
from .._errors import GatewayError, LongholdError, Unconfirmed, Unreachable
from . import replies
from .pacing import Backoff
from .steps import Call, Reply, Send, Steps, Wait

T = TypeVar("T")
TokenSource = Callable[[], str | Awaitable[str]]

REQUEST_TIMEOUT = 30.0
# httpx takes no more.
URL_CHARS_MAX = 65536


@dataclass(frozen=True)
class Request(Generic[T]):
    method: str
    path: str
    read: Callable[[Any, Reply], T]
    """Makes the result from a successful reply's JSON."""
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    timeout: float = REQUEST_TIMEOUT
    statuses: tuple[int, ...] = (200, 201)
    """Those that count as success."""
    on_open: Callable[[], None] | None = None


@dataclass(frozen=True)
class Failure:
    error: LongholdError
    asked_wait: float = 0
    lasted: float = 0
    is_in_doubt: bool = False
    """Whether the gateway may have carried the request out."""

    @property
    def token_refused(self) -> bool:
        return isinstance(self.error, GatewayError) and self.error.status == 401


class Session:
    def __init__(
        self, url: str, token: str | TokenSource | None, retries: int, decimals: bool, clock: Clock
    ) -> None:
        if retries < 0:
            raise ValueError(f"retries is {retries}; give 0 or more")
        self.url = _base_url(url)
        self.clock = clock
        self._retries = retries
        self._decimals = decimals
        self._source = token if callable(token) else None
        self._token = None if token is None or callable(token) else _clean_token(token)

    def attempt(self, request: Request[T]) -> Steps[tuple[T, float] | Failure]:
        """Tries once. Gives the result and how long the request lasted, or the failure."""
        token = self._token
        if token is None and self._source:
            try:
                token = self._token = _clean_token((yield Call(self._source)))
            except Exception as cause:
                error = LongholdError(f"the token source failed: {cause!r}")
                error.__cause__ = cause
                return Failure(error)
        headers = {"content-type": "application/json"} if request.body else {}
        if token:
            headers["authorization"] = f"Bearer {token}"
        headers.update(request.headers)

        url, began = self.url + request.path, self.clock.now()
        if len(url) > URL_CHARS_MAX:
            raise ValueError("the URL would be over 64 KiB; use shorter names, or fewer channels")
        send = Send(request.method, url, request.timeout, request.body, headers, request.on_open)
        try:
            reply = yield send
        except Unreachable as unreachable:
            was_sent = not isinstance(unreachable.__cause__, httpx.ConnectError)
            return Failure(unreachable, lasted=self.clock.now() - began, is_in_doubt=was_sent)
        if reply.status == 401 and self._source and self._token == token:
            self._token = None
        return self._read(request, reply, self.clock.now() - began)

    def _read(self, request: Request[T], reply: Reply, lasted: float) -> tuple[T, float] | Failure:
        body = None
        error: LongholdError = Unreachable(
            f"{self.url} answered {reply.status}, but not as a gateway does; "
            "check the URL, and any proxy or login page in front of it"
        )
        with contextlib.suppress(*replies.MISREAD):
            body = None if reply.status == 304 else _json.decode(reply.body, self._decimals)
            if reply.status in request.statuses:
                return request.read(body, reply), lasted
            if reply.status >= 400:
                error = replies.read_refusal(reply.status, body, self.url)
        asked_wait = replies.asked_wait(reply, body, self.clock.wall())
        return Failure(error, asked_wait, lasted, replies.leaves_doubt(reply.status, error))

    def call(self, request: Request[T]) -> Steps[T]:
        """Tries until it succeeds, is refused for good, or has used its retries."""
        retry = Retry(self)
        retries_left = self._retries
        in_doubt = False
        while isinstance(outcome := (yield from self.attempt(request)), Failure):
            in_doubt |= outcome.is_in_doubt and request.method != "GET"
            retries_left -= not retry.renews_token(outcome)
            if retries_left >= 0 and retry.may_succeed(outcome):
                yield Wait(retry.pause(outcome))
                continue
            error = outcome.error
            # Raised as it is, a refusal would say that nothing was stored.
            if in_doubt and not outcome.is_in_doubt:
                raise Unconfirmed(
                    f"{error} (but an earlier attempt may have been stored)"
                ) from error
            error.may_have_taken_effect = in_doubt
            raise error
        return outcome[0]

    @property
    def can_renew_token(self) -> bool:
        return self._source is not None


class Retry:
    """What follows each failure in a row."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._backoff = Backoff()
        self._renewed = False

    def renews_token(self, failure: Failure) -> bool:
        """A token's end is routine, so the first 401 is retried at once."""
        return failure.token_refused and self._session.can_renew_token and not self._renewed

    def may_succeed(self, failure: Failure) -> bool:
        renewable = failure.token_refused and self._session.can_renew_token
        return renewable or replies.may_pass(failure.error)

    def pause(self, failure: Failure) -> float:
        """The seconds until the next try. Raises the error if there should be none."""
        if self.renews_token(failure):
            self._renewed = True
            return 0
        if not self.may_succeed(failure):
            raise failure.error
        return self._backoff.pause(self._session.clock.roll(), failure.asked_wait)


def _base_url(url: str) -> str:
    advice = "give the gateway's address with no query or password, such as http://127.0.0.1:7117"
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL as fault:
        raise ValueError(f"the URL is malformed ({fault}); {advice}") from None
    has_extras = parsed.query or parsed.fragment or parsed.userinfo
    has_bad_port = not 0 < (parsed.port or 80) < 65536
    if parsed.scheme not in ("http", "https") or not parsed.host or has_extras or has_bad_port:
        raise ValueError(f"the URL cannot be used; {advice}")
    return str(parsed).rstrip("/?#")


def _clean_token(token: object) -> str:
    pattern = r"\ufeff?\s*(?:[Bb]earer +)?([!-~]+)\s*"
    found = re.fullmatch(pattern, token) if isinstance(token, str) else None
    if not found:
        raise ValueError("a token is one word of ASCII in a str, as `longhold token` prints it")
    return found[1]
