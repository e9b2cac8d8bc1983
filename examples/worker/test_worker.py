import contextlib
import os
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.gateway import SECRET
from longhold import Longhold, NewEvent
from stack.processes import HOST, free_port, supervised
from stack.programs import find_gateway
from stack.servers import start_gateway

WORKER = Path(__file__).with_name("worker.py")
ROUNDS, ORDERS = 3, 40


class Stage:
    def __init__(self, processes):
        self.processes, self.port = processes, free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.settings = {"LONGHOLD_AUTH_SECRET": SECRET, "LONGHOLD_PRESSURE_STRAIN_DELAY": "0s"}
        command = [find_gateway(), "token"]
        self.token = subprocess.check_output(command, env=self.settings, text=True)

    def gateway(self, **more):
        program = find_gateway()
        return start_gateway(self.processes, "gateway", program, self.port, self.settings | more)

    def worker(self, *arguments):
        env = {"LONGHOLD_URL": self.url, "LONGHOLD_TOKEN": self.token}
        env["PYTHONPATH"] = os.pathsep.join([os.environ["PYTHONPATH"], str(WORKER.parent)])
        return self.processes.start("worker", [sys.executable, *(arguments or [WORKER])], env=env)

    def publish(self, numbers):
        with Longhold(self.url, self.token) as client:
            client.publish_batch(NewEvent("orders", "placed", number) for number in numbers)

    def booked(self):
        with contextlib.closing(sqlite3.connect(self.processes.folder / "ledger.db")) as ledger:
            return [int(data) for [data] in ledger.execute("SELECT data FROM orders")]


@pytest.fixture
def stage():
    with supervised() as processes:
        yield Stage(processes)


def kill(server):
    server.process.kill()
    server.process.wait()


def wait_for(server, text):
    # More often than `wait_until` looks, so that a kill lands among the orders.
    deadline = time.monotonic() + 120
    while text not in server.log.read_text():
        assert not server.has_ended(), server.log.read_text()
        assert time.monotonic() < deadline, server.log.read_text()
        time.sleep(0.001)


def test_each_order_is_booked_once_although_both_are_killed(stage):
    gateway = stage.gateway()
    for first in range(0, ROUNDS * ORDERS, ORDERS):
        stage.publish(range(first, first + ORDERS))
        kill(gateway)
        worker = stage.worker()
        gateway = stage.gateway()
        wait_for(worker, f"booking {first + ORDERS // 2}\n")
        kill(worker)

    last = ROUNDS * ORDERS
    stage.publish([last])
    worker = stage.worker()
    wait_for(worker, f"booking {last}\n")
    worker.process.terminate()
    assert worker.process.wait(60) == 0
    assert stage.booked() == list(range(last + 1))


def test_a_kill_between_the_handler_and_the_save_repeats_nothing(stage):
    stage.gateway()
    stage.publish([0, 1])
    dying = "import os, worker; worker.Ledger.save = lambda *_: os._exit(9); worker.main()"
    for _ in range(2):
        assert stage.worker("-c", dying).process.wait(60) == 9
    assert stage.booked() == [0, 1]


def test_it_stops_and_says_so_if_orders_were_missed(stage):
    gateway = stage.gateway()
    stage.publish([0, 1])
    worker = stage.worker()
    wait_for(worker, "booking 1\n")
    kill(worker)
    kill(gateway)
    stage.gateway(LONGHOLD_STORE_DATA="another-log")

    worker = stage.worker()

    assert worker.process.wait(60) == 1
    assert "Orders were missed" in worker.log.read_text()
