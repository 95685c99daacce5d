"""The pictures in docs/images, taken of the running demo. `scripts/screenshots` runs this."""

import subprocess

from playwright.sync_api import expect

from tests.collector.served import serving
from tests.programs import ROOT, eventually
from tests.viewer.browser import chromium

IMAGES = ROOT / "docs" / "images"


def found_every_offset(demo):
    report = demo.get("/api/report")
    behind = {host["host"] for host in report["hosts"] if (host["high_ns"] or 0) < 0}
    return report["traces"] > 150 and behind >= {"payments-1", "search-1", "reports-1"}


def brisk_checkout(demo):
    """The whole checkout that the machine's other work disturbed least."""
    rows = demo.get("/api/search", operation="POST /checkout", limit=100)["traces"]
    whole = [row for row in rows if row["spans"] == max(other["spans"] for other in rows)]
    traces = [demo.get(f"/api/traces/{row['trace_id']}") for row in whole]
    return min(traces, key=lambda trace: max(span["corrected_end_ns"] for span in trace["spans"]))


def capture(browser, name, address, theme="light", height=760, scale=1):
    size = {"width": 1280, "height": height}
    with browser.new_context(
        viewport=size, device_scale_factor=scale, color_scheme=theme
    ) as context:
        page = context.new_page()
        page.goto(address)
        page.get_by_role("heading", level=1).wait_for()
        page.locator(".tally").first.wait_for()
        expect(page.locator(".loading")).to_have_count(0)
        page.screenshot(path=IMAGES / f"{name}.png", animations="disabled")


def main():
    IMAGES.mkdir(exist_ok=True)
    with serving("demo", stdout=subprocess.DEVNULL) as demo, chromium() as browser:
        eventually(lambda: found_every_offset(demo), 180)
        capture(browser, "hosts", demo.url, height=720, scale=1.5)

        capture(browser, "services", f"{demo.url}/#/services?service=catalog", height=1560)

        trace = brisk_checkout(demo)
        address = f"{demo.url}/#/traces/{trace['trace_id']}"
        spans = trace["spans"]
        charge = next(span for span in spans if span["service"] == "payments")
        capture(browser, "waterfall", f"{address}?span={charge['span_id']}")

        # One of shipping's two parallel calls, so that some events are concurrent with it.
        parallel = [s for s in spans if s["service"] == "shipping" and s["kind"] == "client"]
        lookup = spans[spans.index(parallel[-1]) + 1]
        chosen = f"view=spacetime&time=causal&a={lookup['span_id']}:recv"
        capture(browser, "spacetime", f"{address}?{chosen}", "dark")


if __name__ == "__main__":
    main()
