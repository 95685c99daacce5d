import re

import pytest
from playwright.sync_api import expect

from tests.collector.served import MS, call, calls, protobuf, serving
from tests.programs import sample
from tests.viewer.browser import assert_accessible, opened


def drop(page, name, data):
    transfer = page.evaluate_handle(
        """([name, bytes]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [name, list(data)],
    )
    page.dispatch_event("main", "drop", {"dataTransfer": transfer})


def test_a_dropped_file_is_inspected_and_not_stored(page, empty):
    page.goto(empty.url)
    heading = page.get_by_role("heading", level=1)
    expect(heading).to_have_text("Waiting for the first span")

    drop(page, "notes.txt", b"{not a trace")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt")
    expect(page.locator(".toast .bad")).to_be_visible()
    page.watch.allow("400")

    drop(page, "one call.pb", protobuf(call("web-1", "db-1", -100 * MS)))
    expect(page.get_by_role("treeitem")).to_have_count(2)
    expect(page.get_by_label("Source")).to_contain_text("one call.pb")
    page.get_by_role("link", name="Hosts").click()
    expect(page.locator(".hosts tbody tr")).to_have_count(2)

    page.get_by_role("link", name="Close file").click()
    expect(heading).to_have_text("Waiting for the first span")
    assert empty.get("/api/report")["spans"] == 0


def test_a_download_in_corrected_time_says_so_when_it_is_dropped_back(page, shop):
    page.goto(f"{shop.url}/#/traces/{shop.spans[0].trace_id}?time=corrected")
    with page.expect_download() as started:
        page.get_by_label("Download as OTLP JSON").click()
    name = started.value.suggested_filename
    assert name.endswith("-corrected.json")
    drop(page, name, started.value.path().read_bytes())
    expect(page.get_by_text("Corrected time. This file was written")).to_be_visible()
    expect(page.get_by_text("Recorded time")).to_have_count(0)


def test_view_opens_files_with_no_set_up(page, tmp_path):
    path = tmp_path / "calls.pb"
    path.write_bytes(protobuf(calls("web-1", "db-1", 300 * MS) + calls("web-1", "cache-1")))
    with serving("view", path, "--no-browser") as served:
        page.goto(served.url)
        expect(page.get_by_role("heading", level=1)).to_have_text("1 of 3 clocks is wrong")
        expect(page.get_by_label("Source")).to_contain_text("calls.pb")


def test_a_real_five_minute_trace_over_136_hosts_is_readable(page, shop):
    page.emulate_media(reduced_motion="reduce")
    page.goto(opened(shop, sample("zipkin-smartthings-install.json").read_bytes()))
    expect(page.locator(".hosts tbody tr")).to_have_count(20)
    assert 10 < page.locator(".node").count() <= 40
    page.keyboard.press("2")
    expect(page.locator(".results td").first).to_have_text("36.7 ms")
    page.locator(".results a").click()
    expect(page.locator(".heading p")).to_have_text(re.compile("^36.7 ms"))
    assert page.locator("#span-0 .bar").bounding_box()["width"] > 100, "37 ms of 5 minutes"

    # A zoom takes a closer look at the rows in view, and not at the middle of the five minutes.
    bar = page.locator("#span-8 .bar")
    before = bar.bounding_box()["width"]
    page.get_by_label("Zoom in").click()
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    assert bar.bounding_box()["width"] == pytest.approx(2 * before, rel=0.1)

    page.keyboard.press("v")
    expect(page.locator(".spacetime .chip")).to_have_count(16)
    expect(page.get_by_label("Fold gaps")).to_be_checked()
    assert page.locator(".ruler .tick:not(.strong)").count() >= 5
    assert_accessible(page)
    page.get_by_label("Merge lanes by service").uncheck()
    expect(page.locator(".spacetime .chip").nth(135)).to_be_attached()
