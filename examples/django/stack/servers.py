"""PostgreSQL, gateways and nginx, each on a free port of the loopback address."""

import contextlib
import http.client
import secrets
import signal
import string
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .processes import HOST, Processes, Server, free_port


class Postgres:
    """A server of its own. The superuser is `admin`, on a socket in the private folder."""

    def __init__(self, processes: Processes, initdb: Path) -> None:
        self.port = free_port()
        self.passwords: dict[str, str] = {}
        self._processes = processes
        self._programs = initdb.parent
        self._as_admin = ["-h", str(processes.folder), "-p", str(self.port), "-U", "admin"]

        flags = [
            "--no-sync",
            "-Uadmin",
            "-EUTF8",
            "--auth-local=trust",
            "--auth-host=scram-sha-256",
        ]
        processes.run("initdb", [initdb, "-D", "data", *flags], unprivileged=True)
        address = ["-h", HOST, "-p", str(self.port), "-k", str(processes.folder)]
        command: list[str | Path] = [self._programs / "postgres", "-D", "data", *address]
        server = processes.start("postgres", command, unprivileged=True, stop_with=signal.SIGINT)
        ask: list[str | Path] = [self._programs / "pg_isready", "-qd", "postgres", *self._as_admin]
        server.wait_until(lambda: subprocess.run(ask, env={}).returncode == 0)

    def run(self, database: str, statements: str) -> None:
        script = self._processes.write("statements.sql", statements)
        flags = ["-X", "-v", "ON_ERROR_STOP=1", "-d", database, "-f", str(script)]
        self._processes.run("psql", [self._programs / "psql", *self._as_admin, *flags])

    def add_roles(self, *roles: str) -> None:
        for role in roles:
            self.passwords[role] = secrets.token_hex(16)
            self.run("postgres", f"CREATE ROLE {role} LOGIN PASSWORD '{self.passwords[role]}'")

    def url(self, role: str, database: str) -> str:
        return f"postgresql://{role}:{self.passwords[role]}@{HOST}:{self.port}/{database}"


def start_gateway(
    processes: Processes, name: str, program: Path, port: int, settings: Mapping[str, str]
) -> Server:
    server = processes.start(name, [program, "serve", "--listen", f"{HOST}:{port}"], env=settings)
    server.wait_until(lambda: answers(port, "/ready"))
    return server


def start_nginx(
    processes: Processes, program: Path, template: Path, ports: Mapping[str, int]
) -> Server:
    # nginx's own variables also begin with a dollar sign, and are left as they are.
    text = string.Template(template.read_text("utf-8")).safe_substitute(ports)
    config = processes.write("nginx.conf", text)
    command: list[str | Path] = [program, "-p", processes.folder, "-c", config, "-e", "stderr"]
    return processes.start("nginx", command, unprivileged=True)


def answers(port: int, path: str) -> bool:
    try:
        with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=10)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
