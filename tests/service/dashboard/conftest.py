from contextlib import ExitStack

import pytest

from tests.service.dashboard.browser import CHROMIUM, chromium, settle
from tests.service.dashboard.fleet import tune_a_little, two_devices


@pytest.fixture(scope="module")
def browser():
    # Not for the whole session: Playwright's event loop would be running in other tests.
    if CHROMIUM is None:
        pytest.skip("no chromium is on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if that logs an error, opens a dialog or asks another host.

    `refusals` lets the browser log the requests that a test makes fail.
    """
    faults = []

    def open_page(served, fragment="/", refusals=False, **options):
        def on_console(message):
            is_refusal = refusals and message.text.startswith("Failed to load resource")
            if message.type in ("error", "warning") and not is_refusal:
                faults.append(message.text)

        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.on("console", on_console)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(served.url) or faults.append(r.url))
        page.goto(f"{served.url}/#{fragment}")
        settle(page)
        return page

    with ExitStack() as stack:
        yield open_page
    assert faults == []


@pytest.fixture
def fleet(sqlite_url):
    with two_devices(sqlite_url) as running:
        yield running


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A service that tests only read, and its first job."""
    with two_devices(f"sqlite:///{tmp_path_factory.mktemp('tuned')}/store.db") as (served, _):
        yield served, tune_a_little(served)
