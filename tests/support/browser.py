"""Headless Chromium, for the tests of the dashboard and of the simulator's report."""

import shutil
from contextlib import contextmanager

import pytest

from tests.support.cluster import TIMEOUT

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright, from the dev extra")
expect = playwright.expect
expect.set_options(timeout=1000 * TIMEOUT)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PHONE = {"width": 390, "height": 800}
LAPTOP = {"width": 1280, "height": 800}


@contextmanager
def chromium():
    if CHROMIUM is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@contextmanager
def tab(browser, origin, **options):
    """Fails the test if a script fails, breaks the content security policy, or asks any other origin."""
    faults = []
    page = browser.new_page(**options)
    page.set_default_timeout(1000 * TIMEOUT)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
    yield page
    page.close()
    assert not faults


def too_wide(page):
    """By how many pixels the page would have to be scrolled sideways."""
    return max(0, page.evaluate("document.documentElement.scrollWidth - innerWidth"))
