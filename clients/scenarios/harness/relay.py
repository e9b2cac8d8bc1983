"""Takes a client's requests, and does nothing with one until it is told to."""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from http import HTTPStatus

LOGIN_PAGE = b"<!doctype html><title>Sign in</title><form method=post></form>"
FRAMING = {"connection", "content-length", "transfer-encoding", "host", "accept-encoding"}


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    writer: asyncio.StreamWriter

    def __str__(self):
        return f"{self.method} {self.target} {self.body.decode()}"

    @property
    def poll(self):
        """Its parameters, if it is a poll."""
        is_poll = (self.method, self.target) == ("POST", "/v1/poll")
        return json.loads(self.body) if is_poll else None

    @property
    def pins_now(self):
        if self.poll is None:
            return (self.method, self.target) == ("GET", "/v1/cursor")
        return self.poll.get("after") == "now" and self.poll.get("wait") == 0

    def answer(self, status, headers, body, missing_bytes=0):
        # A new connection each time, so that no HTTP library retries behind its client's back.
        headers = without_framing(headers) | {"connection": "close", "content-length": len(body)}
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        head = "\r\n".join([*lines, "", ""]).encode()
        self.writer.write(head + body[: len(body) - missing_bytes])
        self.writer.close()


def without_framing(headers):
    return {name: value for name, value in headers.items() if name not in FRAMING}


@contextlib.asynccontextmanager
async def relay(on_request):
    """Gives the relay's URL."""
    writers = []

    async def accept(reader, writer):
        writers.append(writer)
        try:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            pairs = (line.split(":", 1) for line in lines)
            headers = {name.lower(): value.strip() for name, value in pairs}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
        except (asyncio.IncompleteReadError, ConnectionError):
            return  # HTTP libraries open spare connections, and drop them.
        method, target, _ = first.split()
        request = Request(method, target, headers, body, writer)
        if target == "/login":
            request.answer(200, {"content-type": "text/html"}, LOGIN_PAGE)
        else:
            on_request(request)

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for writer in writers:
            writer.close()
