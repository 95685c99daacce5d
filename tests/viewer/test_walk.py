import re

import pytest
from playwright.sync_api import expect

from tests.programs import ROOT, eventually
from tests.viewer.browser import LAPTOP, PHONE, assert_accessible

# The tabs, tools, names and figures that do not fit their boxes or the screen.
CUT = """() => [...document.querySelectorAll(
    ".sections, .toolbar > *, .toolbar .tools > *, h1, .span .label, tbody th, .figures td"
)].filter(box => box.scrollWidth > box.clientWidth + 1
    || box.getBoundingClientRect().right > innerWidth)
  .map(box => box.textContent)"""


def bar_left(page, name):
    return page.get_by_role("treeitem", name=name).locator(".bar").bounding_box()["x"]


@pytest.mark.parametrize(
    ("viewport", "theme"),
    [(LAPTOP, "light"), (LAPTOP, "dark"), (PHONE, "light")],
    ids=["light", "dark", "phone"],
)
def test_a_skewed_host_leads_to_its_proof_corrected_time_and_a_causal_past(
    page, shop, viewport, theme
):
    page.set_viewport_size(viewport)
    page.emulate_media(color_scheme=theme, reduced_motion="reduce")
    page.goto(shop.url)
    expect(page.get_by_role("heading", level=1)).to_have_text("2 of 5 clocks are wrong")
    expect(page.locator("html")).to_have_attribute("data-theme", theme)
    assert_accessible(page)

    page.get_by_label("The worst clocks").get_by_role("link", name="payments-1").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("payments-1: 100.0 ms behind")
    assert_accessible(page)

    page.get_by_label("Hops that prove it").get_by_role("link").first.click()
    expect(page.locator("[aria-selected=true]")).to_contain_text("99.8 ms too early")
    expect(page.get_by_label("Span", exact=True)).to_contain_text("before it was sent")
    expect(page.locator(".corner")).to_have_text("Recorded time")
    assert bar_left(page, "POST /payments") < bar_left(page, "POST /checkout")
    assert_accessible(page)

    page.keyboard.press("t")
    expect(page.locator(".corner")).to_have_text("Corrected time")
    expect(page.locator(".flagged")).to_have_count(0)
    assert bar_left(page, "POST /payments") > bar_left(page, "POST /checkout")
    assert_accessible(page)

    # Before payments-1 got its request: the root's start, two hops of four, and the sending.
    page.keyboard.press("v")
    expect(page.get_by_text("Causal past")).to_have_text("Causal past 10")
    expect(page.get_by_label("Events", exact=True)).to_contain_text("Request received")
    expect(page.locator(".vector")).to_contain_text("catalog-1")
    expect(page.locator(".shade.before")).to_have_count(1)
    assert_accessible(page)

    for shown in "[aria-selected=true]", ".flagged", "text=Offset over time", ".cards":
        page.go_back()
        expect(page.locator(shown).first).to_be_visible()


def test_every_other_view_is_accessible_on_a_phone_in_the_dark(page, shop):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    eventually(lambda: shop.get("/api/alerts")["firing"])
    for view, shown in {
        "search": ".results tbody tr",
        "services?service=web": ".calls",
        "findings": ".parties",
        "alerts": ".alert",
    }.items():
        page.goto(f"{shop.url}/#/{view}")
        expect(page.locator(shown).first).to_be_visible()
        assert_accessible(page)
        assert page.evaluate(CUT) == []


def test_a_phone_shows_whole_names_and_keeps_answers_in_view(page, shop):
    page.set_viewport_size(PHONE)
    page.goto(f"{shop.url}/#/search")
    expect(page.get_by_role("heading", name=re.compile(r"\d traces"))).to_be_in_viewport()
    page.goto(f"{shop.url}/#/traces/{shop.spans[0].trace_id}")
    page.get_by_role("treeitem", name="POST /catalog").click()
    assert page.evaluate(CUT) == []
    page.get_by_role("link", name="Space-time").click()
    page.get_by_role("link", name="Compare with another event").click()
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("heading", name="A and B are concurrent")).to_be_in_viewport()
    assert page.evaluate(CUT) == []


def test_the_documented_keys_are_those_of_the_help_dialog(page, shop):
    page.goto(shop.url)
    page.get_by_role("heading", level=1).wait_for()
    page.keyboard.press("?")
    rows = page.get_by_role("dialog").locator(".keys > div")
    expect(rows.first).to_be_visible()
    shown = [
        (row.locator("kbd").all_inner_texts(), row.locator("dd").inner_text()) for row in rows.all()
    ]
    table = (ROOT / "docs" / "viewer.md").read_text("utf-8").split("## Keys")[1].split("\n## ")[0]
    documented = re.findall(r"^\| (`.*`) \| (.*) \|$", table, re.MULTILINE)
    assert shown == [(re.findall("`(.+?)`", keys), does) for keys, does in documented]


def test_the_chosen_theme_outlasts_a_reload(page, shop):
    page.goto(shop.url)
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
