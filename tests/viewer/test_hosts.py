import re
import time

from playwright.sync_api import expect

from tests.collector.served import MS, call, calls, collector
from tests.viewer import fleets
from tests.viewer.browser import assert_accessible


def headline(page):
    return page.get_by_role("heading", level=1)


def test_the_page_follows_a_collector_from_empty_to_skewed_to_gone(page, empty):
    page.goto(empty.url)
    expect(page.get_by_text("causaltrace.instrument(app)")).to_be_visible()
    expect(page.get_by_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={empty.url}")).to_be_visible()
    assert_accessible(page)

    empty.send(calls("web-1", "web-1"))
    expect(headline(page)).to_have_text("Every service shares one clock")

    empty.send(calls("web-1", "db-1", 300 * MS))
    expect(headline(page)).to_have_text("Clocks disagree, and neither side can be named")

    ignoring = calls("web-1", "cache-1")
    ignoring[1].attributes = {"causal.ignored": "unsigned", "causal.dropped": 7}
    empty.send(ignoring + calls("web-1", "db-1", 300 * MS))
    expect(headline(page)).to_have_text("1 of 3 clocks is wrong")
    notices = page.get_by_label("What limits the evidence")
    expect(notices).to_contain_text("CAUSALTRACE_KEY")
    expect(notices).to_contain_text("dropped")

    empty.process.terminate()
    expect(page.get_by_role("alert")).to_contain_text("This is out of date")
    page.close()
    page.watch.allow("net::ERR_")


def test_a_clock_that_was_put_right_is_still_named_and_its_step_is_marked(page, empty):
    now_ns = time.time_ns()
    spans = []
    for tick in range(120):
        at_ns = now_ns - tick * 500 * MS
        spans += call("web-1", "cache-1", 0, at_ns)
        spans += call("web-1", "db-1", 400 * MS if tick >= 60 else 0, at_ns)
    empty.send(spans)
    page.goto(empty.url)
    former = page.locator(".callout", has_text=re.compile(r"db-1 was (399|400)\.\d ms ahead"))
    former.get_by_role("link").click()
    expect(page.get_by_label("Offset over time, latest")).to_contain_text(
        re.compile(r"step −(399|400)\.\d ms")
    )
    expect(page.locator(".band")).to_have_count(2)


def test_a_thousand_hosts_fit_one_short_page_with_the_worst_first(page, empty):
    empty.send(fleets.large_fleet(1000, {"svc5-401": 3_600_000 * MS, "svc9-9": -80 * MS}))
    page.goto(empty.url)
    expect(headline(page)).to_have_text("2 of 1,000 clocks are wrong")
    names = page.locator(".hosts tbody th a")
    expect(names).to_have_count(20)
    assert names.all_inner_texts()[:2] == ["svc5-401", "svc9-9"]

    # One node for each of the 12 services, and one for each skewed host.
    expect(page.locator(".node")).to_have_count(14)
    expect(page.locator(".node.bad")).to_have_count(2)
    assert page.locator(".map .violated.shaft").count() == 2

    page.get_by_role("link", name="Next").click()
    expect(page.get_by_text("21–40 of 1,000 hosts")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("svc3-999")
    expect(names).to_have_text(["svc3-999"])


def test_the_all_clear_is_withdrawn_while_no_evidence_arrives(page, tmp_path):
    with collector(tmp_path, "--alert-silence", "5s") as served:
        served.send([span for host in ("db-1", "db-2") for span in calls("web-1", host, ago_ns=MS)])
        page.goto(served.url)
        expect(headline(page)).to_have_text("No fresh evidence is arriving", timeout=30_000)
        assert {host["status"] for host in served.hosts().values()} == {"ok"}
        page.close()
