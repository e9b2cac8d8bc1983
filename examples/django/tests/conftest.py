import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

RUN = Path(__file__).parents[1] / "run"
# Reached only when a test is about to fail.
PATIENCE = 60

expect.set_options(timeout=PATIENCE * 1000)


class Example:
    """The one command, and what it tells its user."""

    def __init__(self):
        self.process = subprocess.Popen([RUN], stdout=subprocess.PIPE, text=True)

    def read_welcome(self):
        welcome = ""
        while "Ctrl-C" not in welcome:
            line = self.process.stdout.readline()
            assert line, f"the example did not start:\n{welcome}"
            welcome += line
        self.url = re.search(r"http://\S+", welcome)[0]
        self.password = re.search(r"Password +(\S+)", welcome)[1]
        self.gateways = [int(id) for id in re.search(r"-9 (\d+).* (\d+)", welcome).groups()]
        self.folder = Path(re.search(r"Logs are in (.+)", welcome)[1])

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(PATIENCE)


@pytest.fixture(scope="session")
def example():
    running = Example()
    with running.process:
        try:
            running.read_welcome()
            yield running
        finally:
            running.stop()


@pytest.fixture(scope="session")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "these tests need Chromium, on the path or in $CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def sign_in(example, browser):
    def page_of(account):
        page = browser.new_context(base_url=example.url).new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.goto("/")
        page.get_by_label("Account").fill(account)
        page.get_by_label("Password").fill(example.password)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#tickets li").first).to_be_visible()
        return page

    return page_of


@pytest.fixture(scope="session")
def agent(sign_in):
    return sign_in("agent")


@pytest.fixture(scope="session")
def customer(sign_in):
    return sign_in("customer")


@pytest.fixture(scope="session")
def other_customer(sign_in):
    return sign_in("other-customer")
