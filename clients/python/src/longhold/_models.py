from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True)
class Event:
    """An event from the log. Its `id` is also the cursor just after it."""

    id: str
    channel: str
    type: str
    """What its publisher called it, or `state.put` or `state.deleted` for a write of state."""
    data: Any
    """The JSON that was published, decoded."""
    time: datetime
    """When it was stored. It never decides order."""


@dataclass(frozen=True)
class NewEvent:
    """An event to publish in a batch."""

    channel: str
    type: str = "message"
    data: Any = None


@dataclass(frozen=True)
class State:
    """A key's value. `etag` is for `if_match`, and is None if a proxy removed it."""

    value: Any
    etag: str | None


@dataclass(frozen=True)
class Written:
    """A write of state. If it changed nothing, `id` is the earlier event's."""

    id: str
    changed: bool
    etag: str | None


@dataclass(frozen=True)
class Snapshot:
    """State as `state[channel][key]`, and the cursor from which to follow its changes."""

    state: dict[str, dict[str, Any]]
    cursor: str


Phase = Literal["connecting", "live", "retrying", "stale", "stopped"]


@dataclass(frozen=True)
class Status:
    """A subscription at one moment. Times are in seconds."""

    state: Phase
    """`stale` means that the cursor has expired, and the resync has not yet succeeded."""
    hold: float
    """The hold that it asks for, before jitter."""
    cursor: str | None = None
    """Everything up to here is handled and saved."""
    clock_skew: float | None = None
    """How far the gateway's clock is ahead of this machine's."""
    requests: int = 0
    """Requests made."""
    events: int = 0
    """Events handled."""
    timeouts: int = 0
    """Holds that ended with nothing to deliver."""
    failures: int = 0
    """Failed requests, handlers, saves and resyncs."""
    cuts: int = 0
    """Holds that something on the path ended."""
    repeats: int = 0
    """Events dropped because they had come before."""
    resyncs: int = 0
    """Resyncs that succeeded."""
