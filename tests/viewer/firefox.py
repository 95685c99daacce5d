"""The two main walks in a stock Firefox, over WebDriver. `scripts/firefox` runs this.

Playwright drives only its own build of Firefox, so the tests use Chromium alone.
"""

import contextlib
import subprocess
import tempfile

import httpx

from tests.collector.served import collector, protobuf
from tests.programs import eventually, free_port, program, running
from tests.viewer import fleets
from tests.viewer.browser import LAPTOP, opened


class Firefox:
    def __init__(self, session):
        self._session = session

    def _ask(self, path, **body):
        return self._session.post(path, json=body).json()["value"]

    def run(self, script, *arguments):
        return self._ask("execute/sync", script=script, args=arguments)

    def go(self, address):
        self._ask("url", url=address)

    def see(self, selector, text=""):
        """Wait for the first such element that holds the text, and return its id."""
        script = """const [selector, text] = arguments;
            return [...document.querySelectorAll(selector)]
                .find(e => e.textContent.includes(text))"""
        (element,) = eventually(lambda: self.run(script, selector, text), 60).values()
        return element

    def click(self, selector, text=""):
        # It is refused if the element was drawn anew meanwhile.
        eventually(lambda: self._ask(f"element/{self.see(selector, text)}/click") is None)

    def press(self, key):
        keys = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        self._ask("actions", actions=[{"type": "key", "id": "keys", "actions": keys}])

    def left(self, span):
        script = """return [...document.querySelectorAll(".span")]
            .find(row => row.textContent.includes(arguments[0])).querySelector(".bar").offsetLeft"""
        return self.run(script, span)


@contextlib.contextmanager
def firefox():
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    url, size = f"http://127.0.0.1:{port}/session", [f"--{k}={v}" for k, v in LAPTOP.items()]
    options = {"args": ["--headless", *size], "prefs": {"ui.prefersReducedMotion": 1}}
    asked = {"alwaysMatch": {"moz:firefoxOptions": options | {"binary": program("firefox")}}}
    driver = program("geckodriver"), "--port", port, "--websocket-port", free_port()
    with running(*driver, port=port, **quiet):
        made = httpx.post(url, json={"capabilities": asked}, timeout=120, trust_env=False).json()
        assert "sessionId" in made["value"], made
        print("Firefox", made["value"]["capabilities"]["browserVersion"])
        address = f"{url}/{made['value']['sessionId']}/"
        with httpx.Client(base_url=address, timeout=120, trust_env=False) as session:
            yield Firefox(session)


def from_a_wrong_clock_to_a_causal_past(page, served):
    page.go(served.url)
    page.see("h1", "2 of 5 clocks are wrong")
    page.click(".cards a", "payments-1 ")
    page.see("h1", "payments-1: 100.0 ms behind")
    page.see(".band")
    page.click(".proofs a")
    page.see("[aria-selected=true]", "99.8 ms too early")
    assert page.left("POST /payments") < page.left("POST /checkout")
    page.press("t")
    page.see(".corner", "Corrected time")
    assert page.left("POST /payments") > page.left("POST /checkout")
    page.press("v")
    page.see(".relations li", "Causal past 10")
    page.see(".shade.before")
    for shown in ".corner", ".flagged", ".band", ".cards":
        page.run("history.back()")
        page.see(shown)


def from_services_to_the_slow_span(page, served):
    spans = fleets.deploy()
    page.go(opened(served, protobuf(spans), "services"))
    page.see(".legs")
    page.click("[aria-label=Services] tbody a", "payments")
    page.see("h1", "payments")
    page.click("[aria-label=Operations] tbody a", "POST /charge")
    page.see("h1", "payments: POST /charge")
    page.click(".heading a", "Slowest traces")
    page.see(".scatter .point")
    page.click(".results tbody a")
    page.click(".heading a", "Most time")
    page.see("aside", fleets.guilty(spans).span_id)


def main():
    with tempfile.TemporaryDirectory() as data, collector(data) as served, firefox() as page:
        served.send(fleets.shop()[0])
        for walk in (from_a_wrong_clock_to_a_causal_past, from_services_to_the_slow_span):
            walk(page, served)
            print("Passed:", walk.__name__.replace("_", " "))


if __name__ == "__main__":
    main()
