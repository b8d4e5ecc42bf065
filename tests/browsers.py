"""Headless browsers for the page tests: the system's Chromium, and its Firefox through WebDriver BiDi."""

import os
import shutil
from contextlib import contextmanager
from importlib.metadata import version

import pytest

DESK, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 700}
_PROGRAMS = {"chromium": ["chromium", "chromium-browser", "google-chrome"], "firefox": ["firefox-esr", "firefox"]}

in_both_browsers = pytest.mark.parametrize("browser", list(_PROGRAMS), indirect=True)
"""Without this mark, a test runs in Chromium."""


def _lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the page tests need {what}")


@pytest.fixture(scope="module")
def driver():
    """It runs an event loop, which other modules' tests must not find."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def launched():
    return {}


@pytest.fixture
def browser(driver, launched, request):
    name = getattr(request, "param", "chromium")
    if name not in launched:
        program = next(filter(None, map(shutil.which, _PROGRAMS[name])), None) or _lacking(f"{name} on the PATH")
        if name == "firefox" and tuple(map(int, version("playwright").split(".")[:2])) >= (1, 65):
            _lacking("the Playwright of requirements-dev.txt: later ones send a command that Firefox ESR lacks")
        channel = "moz-firefox" if name == "firefox" else None
        launched[name] = getattr(driver, name).launch(executable_path=program, channel=channel)
    return launched[name]


@contextmanager
def watched_tab(browser, server=None, **options):
    """The test fails if the page logs an error, opens a dialog, or asks for anything but itself and its `server`."""
    faults = []

    def logged(message):
        refusal = server and "Failed to load resource" in message.text  # the page words those itself
        if message.type == "error" and not refusal:
            faults.append(message.text)

    def asked(request):
        if request.url.startswith("http") and not (server and request.url.startswith(server)):
            faults.append(request.url)

    with browser.new_context(**{"offline": not server, "viewport": DESK} | options) as context:
        page = context.new_page()
        page.on("console", logged)
        page.on("request", asked)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        yield page
    assert not faults


def touch(locator, **where):
    """Playwright's tap sends Firefox no event at all, so there it is a click."""
    in_firefox = locator.page.context.browser.browser_type.name == "firefox"
    (locator.click if in_firefox else locator.tap)(**where)


@pytest.fixture
def page(browser):
    """An offline tab."""
    with watched_tab(browser) as page:
        yield page
