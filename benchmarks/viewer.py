"""How soon the viewer is usable on a large trace and a large fleet, and how smoothly it scrolls.

Each load is a fresh headless Chromium context, with an empty cache, against a real collector. The
time runs from the start of navigation until the frame after the first row appears, so it includes
the collector's work. Every load asks for a trace that the collector has not drawn before. Scrolling
moves 90 px, three rows, in each of 240 frames. Figures are medians. There is no peer here, so the
ratio is to the target: 1 s to be usable, and one frame at 60 Hz.
"""

import argparse
import statistics
import tempfile

from tests.collector.served import MS, collector
from tests.viewer import fleets
from tests.viewer.browser import LAPTOP, chromium

USABLE_MS = 1000
FRAME_MS = 1000 / 60

# Resolves with the page's clock once `selector` has been painted.
PAINTED = """selector => new Promise(resolve => {
    const look = () => document.querySelector(selector)
        ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now())))
        : requestAnimationFrame(look);
    look();
})"""

SCROLL = """async () => {
    const tree = document.querySelector("[role=tree]");
    const frame = () => new Promise(requestAnimationFrame);
    const gaps = [];
    for (let last = await frame(); gaps.length < 240; ) {
        tree.scrollTop += 90;
        const now = await frame();
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


def load(page, address, selector):
    page.goto(address, wait_until="commit")
    return page.evaluate(PAINTED, selector)


def press(page, key, selector):
    began = page.evaluate("performance.now()")
    page.keyboard.press(key)
    return page.evaluate(PAINTED, selector) - began


def trace_times(browser, served):
    spans = fleets.large_trace(10_000)
    served.send(spans)
    served.get("/api/report")
    with browser.new_context(viewport=LAPTOP) as context:
        page = context.new_page()
        usable = load(page, f"{served.url}/#/traces/{spans[0].trace_id}", ".span")
        frame = statistics.quantiles(page.evaluate(SCROLL), n=20)[-1]
        return {
            ("10,000-span trace: usable", USABLE_MS): usable,
            ("10,000-span trace: scrolling, 95th percentile frame", FRAME_MS): frame,
            ("10,000-span trace: to corrected time", USABLE_MS): press(page, "t", ".callout.good"),
            ("10,000-span trace: to space-time", USABLE_MS): press(page, "v", ".dot"),
            ("10,000-span trace: an event's past", USABLE_MS): press(page, "j", ".shade"),
        }


def fleet_times(browser, served):
    with browser.new_context(viewport=LAPTOP) as context:
        usable = load(context.new_page(), served.url, ".offset")
        return {("1,000 hosts: usable", USABLE_MS): usable}


def print_rows(runs):
    for name, target_ms in runs[0]:
        ms = statistics.median(run[name, target_ms] for run in runs)
        print(
            f"| Viewer, {name} | {ms:.1f} ms | target {target_ms:.1f} ms | {ms / target_ms:.2f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    runs = range(1 if parser.parse_args().quick else 5)
    with chromium() as browser, tempfile.TemporaryDirectory() as folder:
        with collector(f"{folder}/trace") as served:
            print_rows([trace_times(browser, served) for _ in runs])
        with collector(f"{folder}/fleet") as served:
            served.send(fleets.large_fleet(1000, {"svc5-401": 2000 * MS}))
            served.get("/api/report")
            print_rows([fleet_times(browser, served) for _ in runs])


if __name__ == "__main__":
    main()
