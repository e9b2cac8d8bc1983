import asyncio
import contextlib
import sys
import time

import pytest
from conftest import PATIENCE

from harness.gateway import token
from longhold import AsyncLonghold, GatewayError


def value(client):
    return client.get_state("app", "job").value


def test_leaving_the_block_writes_the_last_update_and_done(client):
    with client.job("app", "job") as job:
        assert value(client) == {"status": "running"}
        rows = [1]
        job.update(0, "reading", rows=rows)
        rows.append(object())
        job.update(99)
    assert value(client) == {"status": "done", "progress": 99, "message": "reading", "rows": [1]}
    with pytest.raises(RuntimeError, match="has ended"):
        job.update(100)


@pytest.mark.parametrize(
    ("exception", "message"),
    [
        (OSError("the disk is full"), "the disk is full"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (ValueError("x" * 500_000), "x" * 1000),
    ],
    ids=["error", "interrupt", "long"],
)
def test_an_exception_fails_the_job_and_goes_on(client, exception, message):
    with pytest.raises(type(exception)), client.job("app", "job"):
        raise exception
    assert value(client) == {"status": "failed", "message": message}


def test_a_clean_exit_is_no_failure(client):
    with contextlib.suppress(SystemExit), client.job("app", "job"):
        sys.exit(0)
    assert value(client) == {"status": "done"}


def test_the_blocks_exception_wins_over_a_failure_to_report_it(client, caplog):
    def work():
        with client.job("app", "job"):
            client.put_state("app", "job", {"status": "cancelled"}, final=True)
            raise KeyError

    with pytest.raises(KeyError):
        work()
    assert "not marked as failed" in caplog.text


def update_until_refused(job, **fields):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        job.update(**fields)
        time.sleep(0.02)


def test_a_worker_learns_that_its_job_was_cancelled(client):
    def work():
        with client.job("app", "job") as job:
            client.put_state("app", "job", {"status": "cancelled"}, final=True)
            update_until_refused(job, progress=1)

    with pytest.raises(GatewayError, match="state_final"):
        work()
    assert value(client) == {"status": "cancelled"}


def test_an_update_that_is_too_large_fails_the_job(client):
    with pytest.raises(GatewayError, match="too_large"), client.job("app", "job") as job:
        update_until_refused(job, log="x" * 300_000)
    assert value(client)["status"] == "failed"


def test_a_cancelled_task_fails_its_job(client, gateway):
    async def work(began):
        async with AsyncLonghold(gateway.url, token()) as own, own.job("app", "job") as job:
            job.update(5)
            began.set()
            await asyncio.Future()

    async def scenario():
        began = asyncio.Event()
        task = asyncio.create_task(work(began))
        await asyncio.wait_for(began.wait(), PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(scenario())
    assert value(client) == {"status": "failed", "progress": 5, "message": "CancelledError"}
