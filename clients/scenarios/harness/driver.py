"""The harness's end of the protocol in the README."""

import asyncio
import contextlib
import json
import tempfile

EXIT_SECONDS = 5


class CallFailed(Exception):
    """Fails the client's callback."""


class Driver:
    def __init__(self, process, on_call, on_change, log):
        self.process, self.on_call, self.on_change, self.log = process, on_call, on_change, log
        self.commands = 0
        self.answers = {}
        self.timers = []
        self.warnings = []
        self.gone = None

    def command(self, op, **fields):
        """Gives the id under which the answer will be in `answers`."""
        self.commands += 1
        self.send({"id": self.commands, "op": op, **fields})
        return self.commands

    def send(self, message):
        self.log(f"  to driver: {json.dumps(message)}")
        self.process.stdin.write(json.dumps(message).encode() + b"\n")

    async def listen(self):
        try:
            async for line in self.process.stdout:
                self.log(f"from driver: {line.decode().strip()}")
                self.receive(json.loads(line))
                self.on_change()
            self.gone = "the driver exited"
        except (ValueError, KeyError, TypeError) as fault:
            self.gone = f"the driver broke the protocol: {fault!r}"
        self.on_change()

    def receive(self, message):
        if "timer" in message:
            self.timers.append(message["timer"])
        elif "warning" in message:
            self.warnings.append(message["warning"])
        elif "call" in message:
            try:
                self.send({"call": message["call"], "ok": self.on_call(message)})
            except CallFailed as failure:
                self.send({"call": message["call"], "error": str(failure)})
        else:
            self.answers[message["id"]] = message


@contextlib.asynccontextmanager
async def driver(command, on_call, on_change, log):
    pipe = asyncio.subprocess.PIPE
    with tempfile.TemporaryFile() as errors:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=errors
        )
        running = Driver(process, on_call, on_change, log)
        listening = asyncio.create_task(running.listen())
        try:
            yield running
        finally:
            listening.cancel()
            process.stdin.close()
            try:
                await asyncio.wait_for(process.wait(), EXIT_SECONDS)
            except TimeoutError:
                process.kill()
                await process.wait()
            errors.seek(0)
            if text := errors.read().decode(errors="replace"):
                log(f"the driver's standard error:\n{text}")
