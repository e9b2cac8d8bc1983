"""Clients that never come back: each visit has a new user, token, connection, channel and key."""

import json
import time
from collections import Counter
from contextlib import closing
from random import Random

from api import Api, Refused, accepted, token
from crew import Crew
from stage import Stage

TOKEN_SECONDS = 30
TENANT_SECONDS = 5
INTERVAL_SECONDS = 1
PATIENCE_SECONDS = 30


class Visitor:
    def __init__(self, stage: Stage, crew: Crew, name: str) -> None:
        self.stage, self.crew, self.name, self.random = stage, crew, name, Random(name)
        self.counts: Counter[str] = Counter()

    def repeat(self) -> None:
        # By the clock: a log is as large as its load, which must not follow the machine's speed.
        due = time.monotonic() + self.random.uniform(0, INTERVAL_SECONDS)
        while not self.crew.is_over.wait(due - time.monotonic()):
            due += INTERVAL_SECONDS
            self.counts["visits"] += 1
            user = f"{self.name}-{self.counts['visits']}"
            tenant = f"t{int(time.time() / TENANT_SECONDS)}"
            tokens = [token(tenant, TOKEN_SECONDS, sub=user, jti=f"{user}{it}") for it in "rw"]
            with (
                closing(Api(tokens[0], PATIENCE_SECONDS)) as reader,
                closing(Api(tokens[1], PATIENCE_SECONDS)) as writer,
            ):
                try:
                    self.visit(reader, writer, user)
                except Refused as refusal:
                    # On a machine that stalls, a visit outlasts its token or its cursor.
                    if refusal.code not in ("token_expired", "cursor_expired"):
                        raise
                    self.counts["visits that expired"] += 1

    def visit(self, reader: Api, writer: Api, user: str) -> None:
        here, there = (self.random.choice(self.stage.ports) for _ in range(2))
        channel, cursor = f"/v1/channels/{user}:job", reader.call(here, "GET", "/v1/cursor")
        poll = f"/v1/events?channel={user}:*&after={cursor['cursor']}"
        events = [
            {"channel": f"{user}:{index}", "data": "." * self.random.randrange(2000)}
            for index in range(10)
        ]
        with reader.request(here, "GET", poll) as parked:
            writer.call(there, "POST", "/v1/events", {"events": events})
            page = accepted(poll, json.loads(parked.getresponse().read()))
        self.counts["events delivered"] += len(page["events"])

        writer.call(there, "PUT", f"{channel}/state/{user}?lease=1&ttl=30", {"status": "running"})
        reader.call(here, "GET", f"{channel}/state/{user}")
        endings = [self.leave_a_poll, self.leave_a_stream, self.take_a_snapshot]
        self.random.choice(endings)(reader, here, user)
        if self.random.random() < 0.05:
            writer.call(there, "POST", "/v1/revocations", {"jti": f"{user}r"})
            self.counts["revocations"] += 1

    def leave_a_poll(self, reader: Api, port: int, user: str) -> None:
        with reader.request(port, "GET", f"/v1/events?channel={user}:quiet&after=now"):
            time.sleep(0.05)

    def leave_a_stream(self, reader: Api, port: int, user: str) -> None:
        next(reader.stream(port, f"/v1/stream?channel={user}:*"))

    def take_a_snapshot(self, reader: Api, port: int, user: str) -> None:
        reader.call(port, "GET", f"/v1/snapshot?channel={user}:*")
