import json
import os
import tempfile
from collections.abc import Awaitable
from pathlib import Path
from typing import Protocol

# Room for a cursor in any encoding, and for blank lines.
_FILE_BYTES_MAX = 4096


class CursorStore(Protocol):
    """Keeps one subscription's place. With the async client its methods may be async."""

    def load(self) -> str | Awaitable[str | None] | None:
        """The saved cursor, or None if there is none yet."""

    def save(self, cursor: str, /) -> Awaitable[None] | None:
        """Called once all events up to `cursor` are handled."""


class MemoryCursorStore:
    """Lets one subscription take over from another within a process."""

    def __init__(self, cursor: str | None = None) -> None:
        self._cursor = cursor

    def load(self) -> str | None:
        """The cursor that was last saved, or else the one that it was made with."""
        return self._cursor

    def save(self, cursor: str) -> None:
        """Keeps `cursor` for as long as this object lives."""
        self._cursor = cursor


class FileCursorStore:
    """A file with one line. A crash leaves the old cursor in it or the new, never a part."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser().resolve()

    def load(self) -> str | None:
        """The cursor in the file, or None if that is missing or blank."""
        try:
            with self._path.open("rb") as file:
                content = file.read(_FILE_BYTES_MAX)
        except FileNotFoundError:
            return None
        return content.decode(json.detect_encoding(content), "replace").strip() or None

    def save(self, cursor: str) -> None:
        """Syncs a new file and puts it in place, making its folder if need be."""
        folder = self._path.parent
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=folder, prefix=f".{self._path.name}.")
        try:
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(f"{cursor}\n")
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, self._path)
        finally:
            Path(draft).unlink(missing_ok=True)
