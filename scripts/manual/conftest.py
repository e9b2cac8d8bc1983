import pytest
from desk import Desk
from sql_cluster import Cluster

from stack.processes import supervised


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture(scope="session")
def cluster():
    with supervised() as processes:
        started = Cluster(processes)
        started.postgres.run("app", "ALTER TABLE tickets ADD status text")
        yield started
