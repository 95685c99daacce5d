import re
import signal
import time
from xml.etree import ElementTree

from playwright.sync_api import expect

from tests.collector.served import MS, call, calls, collector, protobuf
from tests.programs import sample
from tests.viewer import fleets
from tests.viewer.browser import assert_accessible, download, headline, opened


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

    page.keyboard.press("4")
    expect(page.get_by_label("Pending", exact=True)).to_contain_text("db-1 runs")
    page.go_back()

    # A refresh replaces neither the link that has the focus nor the proof that is being read.
    page.get_by_role("link", name="See the proof").click()
    proofs = page.get_by_label("Hops that prove it")
    link, read = proofs.get_by_role("link").first, proofs.inner_text()
    link.focus()
    target = link.get_attribute("href")
    empty.send(calls("web-1", "cache-1") + calls("web-1", "db-1", 300 * MS))
    expect(page.get_by_role("button", name="Show newer proof")).to_be_visible()
    assert proofs.inner_text() == read
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{empty.url}/{target}")

    page.keyboard.press("1")
    expect(page.get_by_text("Live")).to_be_visible()
    empty.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_role("alert")).to_have_text(re.compile(r"out of date.* \d+ s old"))
        expect(page.get_by_text("Live")).to_have_count(0)
    finally:
        empty.process.send_signal(signal.SIGCONT)
    expect(page.get_by_text("Live")).to_be_visible()

    page.keyboard.press("3")
    expect(page.get_by_text("None was found")).to_be_visible()
    expect(page.locator(".loading")).to_have_count(0)
    empty.process.kill()
    expect(page.get_by_role("alert")).to_have_text(re.compile("out of date.* cannot be reached"))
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


def test_no_band_is_drawn_across_an_hour_with_no_data(page, shop):
    spans = [
        span
        for ago_ns in (0, 69 * 60_000 * MS)
        for host in ("db-1", "cache-1")
        for span in calls("web-1", host, ago_ns=ago_ns)
    ]
    page.goto(opened(shop, protobuf(spans), "hosts/db-1"))
    expect(page.locator(".band")).to_have_count(2)
    widths = page.locator(".band").evaluate_all("bands => bands.map(b => b.getBBox().width)")
    assert max(widths) < 5

    picture = ElementTree.parse(download(page, "Download as SVG")).getroot()
    assert picture.find("{*}title").text == "The clock offset of db-1, in UTC"
    assert "proven interval" in [text.text for text in picture.findall("{*}text")]


def test_the_counts_of_a_real_file_add_up_and_its_unknown_hosts_have_a_reason(page, shop):
    page.goto(opened(shop, sample("zipkin-smartthings-install.json").read_bytes()))
    expect(page.locator(".heading")).to_contain_text("3 violations")
    expect(page.locator(".heading")).to_contain_text("1 between hosts, and 2 within one host")
    expect(page.locator(".hosts tbody td:last-child a").first).to_have_text("1")
    expect(page.get_by_label("Reasons")).to_contain_text(re.compile(r"\d+ like it: .{40}"))


def test_among_hosts_that_are_ok_the_furthest_off_comes_first(page, shop):
    skews_ns = {"a-1": 20_000, "m-1": -80_000, "z-1": 200_000}
    spans = [span for host, skew_ns in skews_ns.items() for span in calls("web-1", host, skew_ns)]
    page.goto(opened(shop, protobuf(spans)))
    expect(page.locator(".hosts .badge")).to_have_text(["ok"] * 4)
    assert page.locator(".hosts tbody th a").all_inner_texts()[:2] == ["z-1", "m-1"]


def test_long_names_show_the_part_that_differs(page, shop):
    names = [f"gke-prod-eu-west1-default-pool-{pool}-node-01" for pool in ("3f9a1c2b", "77d0e5aa")]
    page.goto(opened(shop, protobuf([span for name in names for span in calls("web-1", name)])))
    expect(page.locator(".node .lane-name")).to_contain_text(["3f9a", "77d0"])
    for name in names:
        cell = page.get_by_role("rowheader", name=name)
        assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")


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
