"""Books each order once, however often this process or the gateway is killed."""

import json
import logging
import os
import signal
import sqlite3
import sys

from longhold import CursorExpired, Event, Longhold

SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (data TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS place (id INTEGER PRIMARY KEY CHECK (id = 1), cursor TEXT NOT NULL);
INSERT OR IGNORE INTO place VALUES (1, 'start');
"""


class Ledger:
    """The worker's own database, which is also its cursor store."""

    def __init__(self, path: str) -> None:
        self._database = sqlite3.connect(path)
        self._database.executescript(SCHEMA)

    def book(self, event: Event) -> None:
        # One transaction, so that no crash can come between the work and the cursor.
        with self._database:
            print("booking", event.data, flush=True)
            self._database.execute("INSERT INTO orders VALUES (?)", [json.dumps(event.data)])
            self._move_to(event.id)

    def load(self) -> str:
        return str(self._database.execute("SELECT cursor FROM place").fetchone()[0])

    def save(self, cursor: str) -> None:
        """The cursor also moves without events, which keeps it from expiring."""
        with self._database:
            self._move_to(cursor)

    def _move_to(self, cursor: str) -> None:
        self._database.execute("UPDATE place SET cursor = :to WHERE cursor <> :to", {"to": cursor})


def main() -> None:
    logging.basicConfig()
    ledger = Ledger("ledger.db")
    with Longhold(os.environ["LONGHOLD_URL"], os.environ["LONGHOLD_TOKEN"]) as client:
        orders = client.subscribe("orders", store=ledger)
        signal.signal(signal.SIGTERM, lambda *_: orders.stop())
        try:
            orders.run(ledger.book)
        except CursorExpired as expired:
            sys.exit(f"Orders were missed, so the ledger must be made good by hand: {expired}")


if __name__ == "__main__":
    main()
