"""Debian's Chromium, and what every view must keep to."""

import contextlib
from urllib.parse import urlsplit

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.programs import free_port, program, running

LAPTOP = {"width": 1366, "height": 800}
PHONE = {"width": 320, "height": 640}

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@contextlib.contextmanager
def nginx(folder, locations):
    """Gives the URL of a proxy with these locations."""
    port = free_port()
    temporary = "".join(
        f"{name}_temp_path {folder};"
        for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    configuration = folder / "nginx.conf"
    configuration.write_text(f"""
        daemon off; master_process off; pid {folder}/pid; events {{}}
        http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{port}; {locations} }} }}
    """)
    with running(program("nginx"), "-e", "stderr", "-c", configuration, port=port):
        yield f"http://127.0.0.1:{port}"


class Watch:
    """Records a page's console errors, and stops and records its requests to other origins."""

    def __init__(self, page):
        self.errors, self.strays = [], []
        page.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: (self.errors.append(dialog.message), dialog.dismiss()))
        page.route("**/*", lambda route: self._check(page, route))

    def _check(self, page, route):
        request = route.request
        if request.is_navigation_request() or urlsplit(request.url)[:2] == urlsplit(page.url)[:2]:
            route.fallback()
        else:
            self.strays.append(request.url)
            route.abort()

    def allow(self, text):
        """Chromium logs each refused request, so a test that causes one says so."""
        self.errors[:] = [error for error in self.errors if text not in error]


def assert_accessible(page):
    expect(page.locator(".loading")).to_have_count(0)
    findings = [
        (finding["id"], [node["html"] for node in finding["nodes"][:3]])
        for finding in Axe().run(page).response["violations"]
        if finding["impact"] in ("serious", "critical")
    ]
    assert findings == []
    overflow = page.evaluate("document.documentElement.scrollWidth - innerWidth")
    assert overflow <= 0, "the page scrolls sideways"


def headline(page):
    return page.get_by_role("heading", level=1)


def opened(served, data, view="hosts"):
    """The address of a view of a dropped file. More parameters may follow, after a `&`."""
    dropped = served.http.post("/api/files", content=data).raise_for_status().json()
    return f"{served.url}/#/{view}?file={dropped['id']}"


def download(page, name):
    with page.expect_download() as started:
        page.get_by_label(name).first.click()
    return started.value.path()
