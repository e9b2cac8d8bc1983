"""The wheel, as a user gets it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.gateway import token

PROJECT = Path(__file__).parents[1]


def python(*arguments, **options):
    command = [sys.executable, *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment that finds the package nowhere but in its installed wheel."""
    folder = tmp_path_factory.mktemp("installed")
    python("-m", "build", "--no-isolation", "--outdir", folder, PROJECT)
    [wheel] = folder.glob("*.whl")
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "site", wheel)
    return {**os.environ, "PYTHONPATH": str(folder / "site")}


def test_the_readmes_examples_run(installed, gateway, tmp_path):
    readme = (PROJECT / "README.md").read_text("utf-8")
    first, mirror, job = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[:3]
    environment = installed | {"LONGHOLD_URL": gateway.url, "LONGHOLD_TOKEN": token()}

    def output(example):
        ran = python("-W", "error", "-c", example, cwd=tmp_path, env=environment)
        return ran.stdout + ran.stderr

    cursors = set()
    for _ in range(2):
        assert output(first) == "created Printer on fire\n"
        cursors.add((tmp_path / "tickets.cursor").read_text())
    assert len(cursors) == 2
    assert output(mirror) == "{'tea': 3}\n"
    assert output(job) == "done\n"


def test_the_readmes_database_example_runs(installed, cluster, delivered, tmp_path):
    readme = (PROJECT / "README.md").read_text("utf-8")
    [example] = re.findall(r"```python\n(import os\n\nimport psycopg\n.*?)```", readme, re.DOTALL)
    python("-c", example, cwd=tmp_path, env=installed | {"DATABASE_URL": cluster.url})
    assert [event.type for event in delivered()] == ["created"]


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("longhold", ["django", "psycopg", "psycopg2", "sqlalchemy"]),
        ("longhold.django", ["psycopg", "psycopg2", "sqlalchemy"]),
        ("longhold.sqlalchemy", ["django", "greenlet", "psycopg", "psycopg2"]),
    ],
)
def test_the_extras_are_optional(installed, tmp_path, module, absent):
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import {module}"
    python("-c", program, cwd=tmp_path, env=installed)


def test_users_get_types(installed, tmp_path):
    # Strict mode reports an `ignore` that silences nothing.
    (tmp_path / "use.py").write_text("""
from psycopg import AsyncConnection

from longhold import AsyncLonghold, FileCursorStore, Longhold
from longhold.psycopg import acursor, apublish, publish

async def use_sql(connection: AsyncConnection) -> str:
    publish(connection, "a")  # type: ignore[arg-type]
    await apublish(connection, "a", tennant="b")  # type: ignore[call-arg]
    return await acursor(connection)

async def use(client: Longhold, other: AsyncLonghold) -> str:
    client.publish(7)  # type: ignore[arg-type]
    await other.put_state("a", "k", 1, tll=5)  # type: ignore[call-arg]
    for event in client.subscribe("a", store=FileCursorStore("f")):
        return event.id
    async for event in other.subscribe("a", on_resync=lambda _: other.cursor()):
        return event.id
    return client.publish("a") if client.get_state("a", "k") else await other.publish("a")
""")
    cache = f"--cache-dir={PROJECT / '.mypy_cache'}"
    python("-m", "mypy", "--strict", cache, "use.py", cwd=tmp_path, env=installed)
