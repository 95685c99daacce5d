import datetime
import re
import time

import pytest
from playwright.sync_api import expect

from tests.collector.served import MS, Span, call, collector
from tests.programs import eventually

NOW_NS = time.time_ns()
HOUR_NS = 3_600_000 * MS
SLOW = Span("web-1", NOW_NS - 1, NOW_NS - 1 + 3000 * MS, name="slow")


def utc(ns):
    return datetime.datetime.fromtimestamp(ns // 10**9, datetime.UTC).strftime("%Y-%m-%dT%H:%M")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    def span(name, host="web-1", start_ns=NOW_NS, length_ns=5 * MS, **fields):
        return Span(host, start_ns, start_ns + length_ns, name=name, **fields)

    with collector(tmp_path_factory.mktemp("search")) as served:
        served.send([SLOW])
        served.send(
            [
                *(span("usual") for _ in range(230)),
                span("billed", host="billing-1"),
                span("tagged", attributes={"user": "Ada L", "tier": 2}),
                span("quoted", attributes={"sql": 'say "hi"', "status": 503}),
                span("thrown", events={"exception": {"exception.type": "KeyError"}}),
                span("quick", length_ns=MS // 10),
                span("broken", error=True),
                span("old", start_ns=NOW_NS - 2 * HOUR_NS),
                span("future", start_ns=NOW_NS + 2 * HOUR_NS),
                span("known", trace=0xABCDEF),
                *call("web-1", "db-1", -100 * MS),
            ]
        )
        yield served


def test_each_condition_narrows_the_search_and_lives_in_the_address(page, served):
    page.goto(f"{served.url}/#/search")
    results = page.locator(".results tbody th a")
    for label, value, found in [
        ("Service", "billing", "billing: billed"),
        ("Operation", "slow", "web: slow"),
        ("Host", "billing-1", "billing: billed"),
        ("Attributes", 'user="Ada L" tier=2', "web: tagged"),
        ("Attributes", r'status >= 500 sql = "say \"hi\""', "web: quoted"),
        ("Attributes", "exception.type=Key*", "web: thrown"),
        ("Lasts at least", "1.5s", "web: slow"),
        ("Lasts at most", "200us", "web: quick"),
        ("Until (UTC)", utc(NOW_NS - HOUR_NS), "web: old"),
        ("From (UTC)", utc(NOW_NS + HOUR_NS), "web: future"),
        ("Trace id", "abcdef", "web: known"),
        ("Has errors", None, "web: broken"),
        ("Has violations", None, "web: GET"),
    ]:
        expect(results).to_have_count(20)
        field = page.get_by_label(label, exact=True)
        field.check() if value is None else field.fill(value)
        page.get_by_role("button", name="Search").click()
        expect(results).to_have_text([found])
        page.go_back()

    page.go_forward()
    page.reload()
    expect(page.get_by_label("Has violations")).to_be_checked()
    box = page.locator(".chart .point").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page).to_have_url(re.compile("#/traces/"))


def test_paging_reaches_every_trace_once(page, served):
    page.goto(f"{served.url}/#/search?operation=usual")
    seen = set()
    for first in range(1, 231, 20):
        expect(page.locator(".pager")).to_contain_text(f"{first}–")
        seen.update(page.locator(".results a").evaluate_all("links => links.map(a => a.href)"))
        if first < 221:
            page.get_by_role("link", name="Next").click()
    assert len(seen) == 230
    expect(page.get_by_role("link", name="Next")).to_have_count(0)


def test_the_slowest_of_all_matches_leads_the_list_and_tops_the_plot(page, served):
    """It arrived before two hundred others."""
    page.goto(f"{served.url}/#/search")
    expect(page.get_by_role("heading", level=2)).to_have_text("241 traces")
    expect(page.get_by_label("Duration against time, up to 3.00 s")).to_be_visible()
    page.get_by_role("link", name="Slowest").click()
    expect(page.locator(".results tbody th a").first).to_have_text("web: slow")
    page.get_by_label("Time range").select_option(label="Last hour")
    page.get_by_role("button", name="Search").click()
    expect(page.get_by_role("heading", level=2)).to_have_text("240 traces")
    expect(page.locator(".results tbody th a").first).to_have_text("web: slow")


def test_the_focus_stays_in_the_form_after_a_search(page, served):
    page.goto(f"{served.url}/#/search")
    field = page.get_by_label("Lasts at least")
    field.press("Enter")
    page.keyboard.type("1s\n")
    expect(page.locator(".results tbody th a")).to_have_text(["web: slow"])
    expect(field).to_be_focused()


def test_what_the_page_prints_can_be_pasted_back(page, served):
    page.goto(f"{served.url}/#/search?operation=slow")
    short = page.locator(".results code").inner_text()
    for text in (short, f"{SLOW.trace_id}/{SLOW.span_id}", f"00-{SLOW.trace_id}-{SLOW.span_id}-01"):
        page.goto(f"{served.url}/#/search")
        expect(page.locator(".results tbody th a")).to_have_count(20)
        page.get_by_label("Trace id").fill(text)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="web: slow").click()
        expect(page).to_have_url(re.compile(f"#/traces/{SLOW.trace_id}"))
        expect(page.get_by_role("treeitem", selected=text != short)).to_be_visible()


def test_back_returns_to_the_same_place_however_many_rows_were_clicked(page, served):
    page.goto(f"{served.url}/#/search")
    last = page.locator(".results tbody th a").last
    expect(page.locator(".chart svg")).to_be_visible()
    last.scroll_into_view_if_needed()
    place = page.evaluate("new Promise(done => requestAnimationFrame(() => done(scrollY)))")
    assert place > 300
    last.click()
    for selected in (False, True, False):
        page.get_by_role("treeitem", selected=selected).first.click()
    page.go_back()
    eventually(lambda: page.evaluate("scrollY") == place)


def test_what_is_not_understood_is_explained_in_words(page, served):
    for asked, said in {
        "min=20": "“20” is not a duration",
        "attributes=status>high": "needs a plain number",
        "trace=nonsense": "'nonsense' names no trace",
        "since=9999-01-01T00:00": "from 1970 to 2199",
        "page=99999999": "This page is past the last",
    }.items():
        page.goto(f"{served.url}/#/search?{asked}")
        expect(page.get_by_role("main")).to_contain_text(re.compile(re.escape(said), re.IGNORECASE))
    page.watch.allow("400")
    expect(page.get_by_role("heading", level=2)).to_have_text("241 traces")
    page.get_by_role("link", name="Last page").click()
    expect(page.locator(".pager")).to_contain_text("241–241 of 241")
