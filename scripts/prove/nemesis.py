"""The faults. Each is over by the time that it returns."""

import time
from random import Random

from link import Cut
from load import Load
from stage import Gateway


class Nemesis:
    def __init__(self, load: Load, random: Random, longest: float) -> None:
        self.load, self.stage, self.random = load, load.stage, random
        # Of a pause or a cut, in seconds.
        self.longest = longest
        self.kills_in_a_write = 0

    def kill(self) -> None:
        gateway = self.busy_gateway()
        self.kills_in_a_write += self.load.is_writing_to(gateway)
        gateway.kill()
        gateway.start()

    def kill_twice(self) -> None:
        """The second time while it recovers."""
        gateway = self.busy_gateway()
        gateway.kill()
        gateway.launch()
        time.sleep(self.random.uniform(0, 0.03))
        gateway.kill()
        gateway.start()

    def pause(self) -> None:
        with self.busy_gateway().paused():
            self.linger()

    def cut_link(self, cut: Cut) -> None:
        link = self.stage.links[self.stage.gateways.index(self.busy_gateway())]
        link.sever(cut)
        self.linger()
        link.mend()

    def kill_postgres(self) -> None:
        assert self.stage.database is not None
        self.busy_gateway()
        self.stage.database.kill()
        self.stage.database.start()

    def fill_disk(self) -> None:
        assert self.stage.disk is not None
        self.stage.disk.fill()
        self.load.wait_for_refusals(30)
        self.linger()
        self.stage.disk.free()
        # PostgreSQL gives up if it has no room to recover in.
        if self.stage.database and self.stage.database.server.process.poll() is not None:
            self.kill_postgres()

    def kill_on_a_full_disk(self) -> None:
        """Whichever process it is that writes to the disk."""
        assert self.stage.disk is not None
        self.stage.disk.fill()
        self.load.wait_for_refusals(1)
        if self.stage.database:
            self.stage.database.kill()
            self.stage.disk.free()
            self.stage.database.start()
        else:
            self.stage.gateways[0].kill()
            self.stage.gateways[0].start()
            self.stage.disk.free()

    def busy_gateway(self) -> Gateway:
        """One that is at some point of a write."""
        gateway = self.random.choice(self.stage.gateways)
        self.load.wait_for_a_write_to(gateway)
        time.sleep(self.random.uniform(0, 0.002))
        return gateway

    def linger(self) -> None:
        time.sleep(self.random.uniform(0.05, self.longest))
