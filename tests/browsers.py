"""Pages in a real browser: Chromium, or Firefox with SHIFTSWEEP_TEST_BROWSER=firefox."""

import os
import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

BROWSER = os.environ.get("SHIFTSWEEP_TEST_BROWSER", "chromium")
_PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox-esr", "firefox")}
# Playwright drives an ordinary Firefox through WebDriver BiDi, which cannot switch its colours. So it is always dark.
SCHEMES = ("light", "dark") if BROWSER == "chromium" else ("dark",)
_FIREFOX = {"layout.css.prefers-color-scheme.content-override": 0, "network.dns.disabled": True, "network.trr.mode": 5}
# Neither can resolve a host.
_OPTIONS = {
    "chromium": {"args": ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]},
    "firefox": {"channel": "moz-firefox", "firefox_user_prefs": _FIREFOX},
}


@contextmanager
def open_browser():
    path = next(filter(None, map(shutil.which, _PROGRAMS[BROWSER])), None)
    if path is None:
        is_needed = os.environ.get("CI") or "SHIFTSWEEP_TEST_BROWSER" in os.environ
        (pytest.fail if is_needed else pytest.skip)(f"needs {BROWSER} on PATH")
    with sync_playwright() as playwright:
        browser = getattr(playwright, BROWSER).launch(executable_path=path, **_OPTIONS[BROWSER])
        yield browser
        browser.close()


@contextmanager
def open_page(path):
    """A file in a browser, and the start of each request that it makes."""
    with open_browser() as browser:
        page, events = browser.new_page(viewport={"width": 420, "height": 800}), []
        page.on("request", lambda request: events.append(request.url[:5]))
        page.on("dialog", lambda dialog: events.append("dialog"))
        page.goto(path.absolute().as_uri())
        yield page, events


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => { details.open = true })")


def accessibility_faults(page):
    """What axe-core rates serious or critical in the page as it is now, in each of the `SCHEMES`. It is left dark."""
    faults = []
    for scheme in SCHEMES:
        page.emulate_media(color_scheme=scheme)
        page.wait_for_function(f"() => matchMedia('(prefers-color-scheme: {scheme})').matches")
        # Only contrast depends on the scheme.
        options = {"resultTypes": ["violations"]} | ({"runOnly": ["cat.color"]} if scheme != SCHEMES[0] else {})
        faults += [
            f"{scheme}: {violation['id']}: {node['target']}: {node['failureSummary']}"
            for violation in Axe().run(page, options=options).response["violations"]
            for node in violation["nodes"]
            if node["impact"] in ("serious", "critical")
        ]
    return faults
