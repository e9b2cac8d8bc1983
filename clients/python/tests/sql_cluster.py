"""A private PostgreSQL and a gateway on it, started as the Django example starts its own."""

import os

from harness.gateway import ROOT, SECRET
from stack.processes import HOST, free_port
from stack.programs import find
from stack.servers import Postgres, start_gateway


class Cluster:
    def __init__(self, processes):
        self.postgres = Postgres(processes, find("initdb"))
        self.postgres.add_roles("gateway", "publisher", "stranger")
        self.postgres.run("postgres", "CREATE DATABASE app OWNER gateway")

        self.program = os.path.abspath(
            os.environ.get("LONGHOLD_BIN", ROOT / "target/debug/longhold")
        )
        assert os.path.isfile(self.program), "no gateway; run `cargo build`, or set LONGHOLD_BIN"
        settings = {
            "LONGHOLD_STORE_KIND": self.postgres.url("gateway", "app"),
            "LONGHOLD_AUTH_SECRET": SECRET,
            "LONGHOLD_PRESSURE_STRAIN_DELAY": "0s",
        }
        port = free_port()
        start_gateway(processes, "gateway", self.program, port, settings)
        self.gateway_url = f"http://{HOST}:{port}"

        self.postgres.run(
            "app",
            """SELECT longhold.grant_publishing('publisher');
            CREATE TABLE tickets (id serial PRIMARY KEY, title text);
            GRANT ALL ON tickets, tickets_id_seq TO publisher""",
        )
        self.url = self.postgres.url("publisher", "app")
