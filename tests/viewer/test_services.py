import re

import pytest
from playwright.sync_api import expect

from tests.collector.served import protobuf
from tests.viewer import fleets
from tests.viewer.browser import assert_accessible, headline, opened

SPANS = fleets.deploy()


@pytest.fixture(scope="module")
def services(shop):
    return opened(shop, protobuf(SPANS), "services")


def test_five_clicks_lead_from_services_to_the_span_that_a_deploy_slowed(page, services):
    guilty = fleets.guilty(SPANS)
    page.goto(services)
    listed = page.get_by_role("region", name="Services", exact=True)
    expect(listed.get_by_role("row", name="catalog")).not_to_contain_text("slower")
    expect(page.get_by_label("Graph of services")).to_be_visible()
    assert_accessible(page)

    listed.get_by_role("row").filter(has_text="slower").get_by_role("link", name="payments").click()
    operations = page.get_by_label("Operations", exact=True)
    expect(operations.get_by_role("row", name="POST /balance")).not_to_contain_text("slower")
    operations.get_by_role("row").filter(has_text="slower").get_by_text("POST /charge").click()
    expect(headline(page)).to_have_text("payments: POST /charge")
    page.get_by_role("link", name="Slowest traces").click()
    page.locator(".results tbody a").first.click()
    page.get_by_role("link", name="Most time").click()

    expect(page).to_have_url(re.compile(f"{guilty.trace_id}.*span={guilty.span_id}"))
    expect(page.get_by_label("Span", exact=True).get_by_role("heading")).to_have_text(guilty.name)


def test_a_split_tells_versions_apart_and_a_point_leads_to_just_its_traces(page, services):
    page.goto(f"{services}&service=payments&operation=POST /charge")
    page.get_by_label("Split by").fill("service.version")
    page.keyboard.press("Enter")
    table = page.get_by_label("By service.version")
    expect(table.get_by_role("row", name="1.9")).to_contain_text(re.compile(r"0%1\d\.\d ms"))
    expect(table.get_by_role("row", name="2.0")).to_contain_text(re.compile(r"\d%1\d\d\.\d ms"))

    chart = page.get_by_role("application", name="Latency over time")
    for _ in range(3):
        chart.press("ArrowLeft")
    counted = re.search(r"^2\.0 .* of (\d+) spans", page.locator(".tip").inner_text())[1]
    ring = page.locator(".ring").bounding_box()
    page.mouse.click(ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2)
    expect(page.get_by_role("heading", level=2)).to_have_text(f"{counted} traces")
    expect(page.get_by_label("Attributes")).to_have_value("service.version=2.0")


def test_a_call_to_a_wrong_clock_is_split_in_corrected_time(page, services):
    page.goto(services)
    call = page.get_by_role("row", name="web → payments")
    legs = r"600 calls.*(1\.0\d ms|9\d\d µs) there, .* server, .* back \(each way ±1\.\d+ ms\)"
    expect(call).to_contain_text(re.compile(legs))
