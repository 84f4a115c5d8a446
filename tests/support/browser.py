"""Chromium fixtures on a live server. Any console error fails the test.

If CORRAL_TEST_SCREENSHOTS names a directory, `check_page` saves screenshots there for both
viewports and both color schemes.
"""

import os
import shutil
import threading
from pathlib import Path

import pytest
from django.conf import settings
from django.core.signals import request_finished, request_started
from django.db import connections

from tests.support.pages import sign_in
from tests.support.waiting import wait_for

DESKTOP_VIEWPORT, MOBILE_VIEWPORT = {"width": 1360, "height": 860}, {"width": 390, "height": 800}
MAX_SCREENSHOT_HEIGHT = 4000
TIMEOUT_MS = 30_000
VISUAL_RULES = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]
"""The axe-core rules whose result depends on the color scheme or the viewport width."""


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def check_page(page, name):
    """Assert that `page` has no serious axe-core violation and no horizontal overflow.

    It is checked in the desktop viewport with the light scheme, and in the mobile viewport with the
    dark scheme.
    """
    from axe_playwright_python.base import AXE_SCRIPT

    __tracebackhide__ = True
    if output_directory := os.environ.get("CORRAL_TEST_SCREENSHOTS"):
        save_screenshots(page, Path(output_directory, name))
    page.evaluate(AXE_SCRIPT)
    assert not list_axe_violations(page), name
    page.set_viewport_size(MOBILE_VIEWPORT)
    page.emulate_media(color_scheme="dark")
    width = page.evaluate("document.documentElement.scrollWidth")
    assert width <= MOBILE_VIEWPORT["width"], f"{name} is {width} px wide in the mobile viewport"
    assert not list_axe_violations(page, runOnly=VISUAL_RULES), (
        f"{name}, mobile viewport, dark scheme"
    )
    page.set_viewport_size(DESKTOP_VIEWPORT)
    page.emulate_media(color_scheme="light")


def list_axe_violations(page, **options):
    # Preloading copies a stylesheet's imports into inline styles, which the CSP blocks.
    options |= {"resultTypes": ["violations"], "preload": False}
    violations = page.evaluate("async options => (await axe.run(options)).violations", options)
    return [
        f"{violation['id']}: {node['html'][:200]} {node['failureSummary']}"
        for violation in violations
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]


def save_screenshots(page, stem):
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        for viewport_name, size in (("narrow", MOBILE_VIEWPORT), ("wide", DESKTOP_VIEWPORT)):
            page.set_viewport_size(size)
            height = page.evaluate("document.documentElement.scrollHeight")
            page.set_viewport_size(size | {"height": min(height, MAX_SCREENSHOT_HEIGHT)})
            page.screenshot(path=f"{stem}-{viewport_name}-{scheme}.png", caret="initial")


@pytest.fixture(scope="module")
def _chromium(django_db_setup):
    """Yield a Chromium browser.

    The scope is the module because Playwright keeps an event loop running in this thread.
    """
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_MS)
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
        connections.close_all()


@pytest.fixture
def _wait_for_requests(live_server, transactional_db):
    """Wait at teardown for in-flight requests, which would deadlock with the database flush."""
    active_thread_ids = set()

    def on_request_started(**_):
        active_thread_ids.add(threading.get_ident())

    def on_request_finished(**_):
        active_thread_ids.discard(threading.get_ident())

    request_started.connect(on_request_started)
    request_finished.connect(on_request_finished)
    yield
    wait_for(lambda: not active_thread_ids)


@pytest.fixture
def open_page(_chromium, live_server, _wait_for_requests):
    """Yield a factory for Playwright pages, signed in as `user` unless it is None.

    The pages accept relative URLs. A test that expects a console error, such as a 404, must remove
    it from `page.errors`.
    """
    contexts, errors = [], []

    def open_page(user=None, **options):
        # With CSS transitions, a color could be sampled partway between the two schemes.
        options |= {"viewport": DESKTOP_VIEWPORT, "reduced_motion": "reduce"}
        context = _chromium.new_context(base_url=live_server.url, **options)
        contexts.append(context)
        context.set_default_timeout(TIMEOUT_MS)
        if user:
            cookie = sign_in(user).cookies[settings.SESSION_COOKIE_NAME]
            context.add_cookies(
                [{"name": cookie.key, "value": cookie.value, "url": live_server.url}]
            )
        page = context.new_page()
        page.errors = errors
        page.on("console", lambda entry: entry.type == "error" and errors.append(entry.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: dialog.accept())
        return page

    yield open_page
    console_errors = list(errors)
    for context in contexts:
        context.close()
    assert not console_errors


@pytest.fixture
def page(open_page, owner, project):
    """Return a Playwright page that is signed in as the owner."""
    return open_page(owner)
