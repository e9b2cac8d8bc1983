"""These share one running example, so those that take it apart come last.

To show that an event never came, a test waits for a later one: all readers share one order.
"""

import os
import shutil
import signal
import subprocess

import pytest
from conftest import PATIENCE, RUN
from playwright.sync_api import expect

from stack.programs import CannotStart, find


def open_ticket(page, title, roll_back=False):
    page.get_by_label("What do you need help with?").fill(title)
    page.get_by_label("Roll back after publishing").set_checked(roll_back)
    button = page.get_by_role("button", name="Open ticket")
    with page.expect_response("**/tickets/new"):
        button.click()
    expect(button).to_be_enabled()


def ticket(page, title):
    return page.get_by_role("listitem").filter(has_text=title)


def post(page, path, **fields):
    token = page.locator("[name=csrfmiddlewaretoken]").input_value()
    return page.request.post(path, form=fields, headers={"X-CSRFToken": token})


def test_a_commit_reaches_the_agent_and_the_answer_comes_back(agent, customer):
    title = "<b>Printer</b> on fire 🔥 100%s '"
    open_ticket(customer, title)
    expect(ticket(agent, title).get_by_role("heading")).to_have_text(title)

    ticket(agent, title).get_by_role("button", name="Solved").click()
    expect(ticket(customer, title).get_by_text("Solved")).to_be_visible()
    expect(ticket(agent, title).get_by_role("button", pressed=True)).to_have_text("Solved")
    expect(customer.get_by_role("status")).to_have_text("Live")


def test_a_rollback_reaches_nobody(agent, customer):
    open_ticket(customer, "Never was", roll_back=True)
    expect(customer.get_by_role("alert")).to_contain_text("rolled back")
    open_ticket(customer, "After the rollback")
    for page in (agent, customer):
        expect(ticket(page, "After the rollback")).to_be_visible()
        assert ticket(page, "Never was").count() == 0
    assert "Never was" not in agent.request.get("/tickets").text()


def test_a_customer_gets_nothing_of_anothers(agent, customer, other_customer):
    open_ticket(customer, "Private matter")
    open_ticket(other_customer, "Another matter")
    expect(ticket(agent, "Private matter")).to_be_visible()
    expect(ticket(other_customer, "Another matter")).to_be_visible()
    assert ticket(other_customer, "Private matter").count() == 0

    ask = other_customer.request.get
    for path in ("/tickets", "/live/v1/events?wait=0"):
        text = ask(path).text()
        assert "Another matter" in text
        assert "Private matter" not in text
    [theirs] = customer.request.get("/claims").json()["longhold"]["subscribe"]
    for channel in (theirs, "tickets:*"):
        assert ask(f"/live/v1/events?wait=0&channel={channel}").status == 403
    assert customer.request.post(f"/live/v1/channels/{theirs}/events", data={}).status == 403


def test_a_visitor_gets_nothing(example, browser):
    with browser.new_context(base_url=example.url) as visitor:
        for path in ("/tickets", "/live/v1/events?wait=0"):
            reply = visitor.request.get(path, headers={"Cookie": "helpdesk_session=ended"})
            assert reply.status == 401


def test_bad_writes_are_refused(agent, customer):
    assert post(customer, "/tickets/1/status", status="open").status == 403
    assert post(agent, "/tickets/1/status", status="lost").status == 400
    assert post(agent, "/tickets/999/status", status="open").status == 404
    for title in ("  ", "x" * 121, "a\0b"):
        assert post(customer, "/tickets/new", title=title).status == 400


def test_an_expired_cursor_reloads_the_list(agent, customer):
    # A cursor from another log, with no tickets, as if the database had since been restored.
    stale = {"cursor": "00000000000000ff-0000000000000001", "tickets": []}
    agent.route("**/tickets", lambda route: route.fulfill(json=stale), times=1)
    with agent.expect_response(lambda reply: reply.status == 410):
        agent.reload()
    expect(ticket(agent, "Exports stop")).to_be_visible()
    open_ticket(customer, "After the resync")
    expect(ticket(agent, "After the resync")).to_be_visible()


def test_delivery_goes_on_without_one_gateway(example, agent, customer):
    for _ in range(4):
        assert agent.request.get("/live/v1/cursor").ok
    log = (example.folder / "access.log").read_text().splitlines()
    assert len({line.split()[-1] for line in log if " /live/" in line}) == 2

    os.kill(example.gateways[0], signal.SIGKILL)
    assert "gateway_1 has ended" in next(line for line in example.process.stdout if line.strip())
    for number in range(4):
        open_ticket(customer, f"With one gateway, {number}")
        for page in (agent, customer):
            expect(ticket(page, f"With one gateway, {number}")).to_be_visible()


def test_ctrl_c_leaves_nothing(example):
    listing = subprocess.check_output(["pgrep", "-P", str(example.process.pid)], text=True)
    servers = [int(id) for id in listing.split()]
    assert len(servers) >= 4

    example.stop()
    assert example.process.returncode == 0
    assert not example.folder.exists()
    for server in servers:
        with pytest.raises(ProcessLookupError):
            os.killpg(server, 0)


def test_a_missing_gateway_is_named(tmp_path):
    env = os.environ | {"LONGHOLD_BIN": str(tmp_path / "absent")}
    ran = subprocess.run([RUN], env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert ran.returncode == 1
    assert ran.stderr.startswith(f"LONGHOLD_BIN is {tmp_path / 'absent'}, which is no program")


@pytest.mark.parametrize(("program", "package"), [("initdb", "postgresql"), ("nginx", "nginx")])
def test_a_missing_program_is_named_with_its_package(monkeypatch, program, package):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(CannotStart, match=f"{program} is missing.*apt-get install {package}"):
        find(program)
