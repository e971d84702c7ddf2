"""Chromium, and when a page counts as drawn. The benchmark uses these too."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium")
PHONE = {"width": 360, "height": 740}


@contextmanager
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def settle(page):
    """Wait until nothing is loading and every chart is drawn."""
    expect(page.locator("[aria-busy=true], .loading")).to_have_count(0)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def rows(page, title):
    return card(page, title).locator("tbody tr")


def figure(page, label):
    return page.locator(f".tiles > div:has(> dt:text-is('{label}')) .figure")
