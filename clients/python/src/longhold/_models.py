from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True)
class Event:
    """An event from the log. Its `id` is also the cursor just after it."""

    id: str
    channel: str
    type: str
    data: Any
    time: datetime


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
    hold: float
    """The hold that it asks for, before jitter."""
    cursor: str | None = None
    clock_skew: float | None = None
    """How far the gateway's clock is ahead of this machine's."""
    requests: int = 0
    events: int = 0
    timeouts: int = 0
    failures: int = 0
    cuts: int = 0
    repeats: int = 0
    resyncs: int = 0
