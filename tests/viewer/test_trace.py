import json
import re

import pytest
from playwright.sync_api import expect

from tests.collector.served import MS, Span, call, collector, protobuf
from tests.viewer import fleets
from tests.viewer.browser import assert_accessible, download, opened


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    """A collector to which each test may add traces of its own."""
    with collector(tmp_path_factory.mktemp("fed")) as served:
        yield served


def checkout(shop):
    """The first trace's address, and its server spans by host."""
    spans = shop.spans[:9]
    served = {span.host: span for span in spans if span.host != "web-1"}
    return f"{shop.url}/#/traces/{spans[0].trace_id}", served


def selected(page):
    return page.locator("[aria-selected=true]")


def test_the_waterfall_works_by_keyboard(page, shop):
    page.goto(checkout(shop)[0])
    rows = page.get_by_role("treeitem")
    expect(rows).to_have_count(9)
    for key, name in ("j", "POST /checkout"), ("n", "POST /payments"), ("h", "web POST"):
        page.keyboard.press(key)
        expect(selected(page)).to_contain_text(name)
    page.keyboard.press("h")
    expect(rows).to_have_count(8)

    # Finding a hidden span opens the way to it.
    page.keyboard.press("/")
    page.keyboard.type("payments")
    expect(page.get_by_text("1 match")).to_be_visible()
    page.keyboard.press("Enter")
    expect(selected(page)).to_contain_text("POST /payments")
    expect(page.get_by_label("Span", exact=True)).to_contain_text("http.response.status_code")

    page.keyboard.press("Escape")
    page.keyboard.press("z")
    wide = "bar => bar.offsetWidth > bar.parentElement.offsetWidth * 0.7"
    page.wait_for_function(wide, arg=selected(page).locator(".bar").element_handle())


def test_a_five_millisecond_span_stays_readable_beside_a_two_second_skew(page, shop):
    page.emulate_media(reduced_motion="reduce")
    page.goto(checkout(shop)[0])
    bar = page.get_by_role("treeitem", name="POST /catalog").locator(".bar")
    assert bar.bounding_box()["width"] > 60
    page.keyboard.press("g")
    expect(page.get_by_label("Fold gaps")).not_to_be_checked()
    assert bar.bounding_box()["width"] < 4


def test_contradicted_arrows_point_backwards_only_in_recorded_time(page, shop):
    page.goto(f"{checkout(shop)[0]}?view=spacetime")
    shafts = page.locator(".spacetime .violated.shaft")
    arrows = re.findall(r"M([\d.]+) [\d.]+L([\d.]+)", shafts.get_attribute("d"))
    assert len(arrows) == 2
    assert all(float(head) < float(tail) for tail, head in arrows)
    for key, axis in ("t", "Corrected time"), ("o", "Causal order"):
        page.keyboard.press(key)
        expect(page.locator(".ruler")).to_contain_text(axis)
        expect(shafts).to_have_count(0)


def test_two_events_are_ordered_with_a_path_or_called_concurrent(page, shop):
    address, served = checkout(shop)

    def select(host):
        page.goto(f"{address}?view=spacetime&time=causal&a={served[host].span_id}:recv")
        expect(
            page.get_by_label("Events", exact=True).get_by_role("link", name=host)
        ).to_be_visible()
        box = page.locator(".chosen circle").bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    payments = select("payments-1")
    select("catalog-1")
    page.keyboard.down("Shift")
    page.mouse.click(*payments)
    page.keyboard.up("Shift")
    order = page.get_by_label("Order", exact=True)
    expect(page.get_by_role("heading", level=2)).to_have_text("A happened before B")
    steps = order.get_by_role("listitem")
    expect(steps.first).to_contain_text("Request received on catalog-1")
    expect(steps.last).to_contain_text("Request received on payments-1")
    expect(page.locator(".proof.shaft")).to_have_count(1)
    assert_accessible(page)

    select("catalog-1")
    page.keyboard.press("c")
    expect(page.get_by_text("Select the second event")).to_be_visible()
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("heading", level=2)).to_have_text("A and B are concurrent")


def failing_query():
    """A request whose time goes, two levels down, to a query that fails."""
    root = Span("web-1", 10**18 + 1, 10**18 + 100 * MS + 1, name="request")
    spans = [root]
    for name, inset_ns in ("handler", 5 * MS), ("query", 10 * MS):
        ends = root.start_ns + inset_ns, root.end_ns - inset_ns
        spans.append(Span("web-1", *ends, root.trace, parent=spans[-1].id, name=name))
    spans[1].attributes = {"retry.cause": "Deadlock"}
    spans[2].error, spans[2].message = True, "deadlock detected"
    return protobuf(spans), f"traces/{root.trace_id}"


def test_a_closed_row_carries_the_critical_path_and_the_errors_below_it(page, shop):
    page.emulate_media(reduced_motion="reduce")
    page.goto(opened(shop, *failing_query()))
    row = page.get_by_role("treeitem", name="handler")
    row.locator(".twisty").click()
    expect(row.get_by_title("1 hidden span")).to_have_text("+1")
    expect(row.get_by_role("img", name="1 hidden error")).to_be_visible()
    assert (
        row.locator(".critical").bounding_box()["width"]
        == row.locator(".bar").bounding_box()["width"]
    )


def test_a_word_in_an_attribute_or_an_error_is_found_and_marked_in_both_views(page, shop):
    page.goto(opened(shop, *failing_query()))
    page.get_by_label("Find a span").fill("deadlock")
    expect(page.get_by_text("2 matches")).to_be_visible()
    expect(page.locator(".span.found")).to_contain_text(["handler", "query"])
    page.get_by_role("link", name="Space-time").click()
    assert page.locator("path.found").get_attribute("d").count("M") == 4


def test_a_checkout_with_many_small_gaps_has_a_readable_axis(page, shop):
    """Quick hops between stretches of work, and a message that waits in a queue."""
    root = Span("web-1", 10**18 + 1, 10**18 + 130 * MS + 1)
    spans = [
        root,
        Span("mail-1", root.end_ns + 400 * MS, root.end_ns + 401 * MS, root.trace, parent=root.id),
    ]
    for number in range(20):
        asked, served = call("web-1", "db-1", at_ns=root.start_ns + (1 + 6 * number) * MS)
        asked.trace, asked.parent, served.trace = root.trace, root.id, root.trace
        spans += [asked, served]
    page.goto(
        opened(shop, protobuf(spans), f"traces/{root.trace_id}") + "&view=spacetime&time=corrected"
    )
    expect(page.locator(".ruler .tick.strong")).to_have_text([re.compile(r"\d+ ms")])
    assert page.locator(".ruler .tick:not(.strong)").count() >= 5


def test_a_link_to_a_span_keeps_to_corrected_time(page, shop):
    address, served = checkout(shop)
    page.goto(f"{address}?view=spacetime&time=corrected&a={served['payments-1'].span_id}:recv")
    page.get_by_label("Events", exact=True).get_by_role("link", name="POST /payments").click()
    expect(page.locator(".corner")).to_have_text("Corrected time")


def test_a_trace_that_was_opened_before_its_last_span_came_is_updated(page, fed):
    asked, served = call("web-1", "db-1", -100 * MS)
    fed.send([asked])
    page.goto(f"{fed.url}/#/traces/{asked.trace_id}")
    expect(page.get_by_text("Nothing in this trace contradicts its clocks so far")).to_be_visible()
    fed.send([served])
    expect(page.get_by_text("Recorded time, with 1 violation")).to_be_visible()


def test_the_download_keeps_every_nanosecond(page, shop):
    page.goto(checkout(shop)[0])
    document = json.loads(download(page, "Download as OTLP JSON").read_bytes())
    starts = [
        int(span["startTimeUnixNano"])
        for resource in document["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]
    assert sorted(starts) == sorted(span.start_ns for span in shop.spans[:9])


def test_a_moment_is_shown_to_the_nanosecond(page, fed):
    span = Span("web-1", 1_800_000_000_123_456_789, 1_800_000_000_123_456_789 + MS)
    fed.send([span])
    page.goto(f"{fed.url}/#/traces/{span.trace_id}?span={span.span_id}")
    expect(page.get_by_label("Span", exact=True)).to_contain_text("08:00:00.123456789")


def test_ten_thousand_spans_draw_only_the_rows_in_view(page, fed):
    spans = fleets.large_trace(10_000)
    fed.send(spans)
    page.goto(f"{fed.url}/#/traces/{spans[0].trace_id}")
    expect(page.get_by_text("10,000 spans")).to_be_visible()
    page.get_by_role("tree").evaluate("tree => tree.scrollTo(0, tree.scrollHeight)")
    expect(page.locator("#span-9999")).to_be_in_viewport()
    assert page.get_by_role("treeitem").count() < 80

    page.keyboard.press("v")
    expect(page.locator(".spacetime .hop.shaft")).to_have_count(1)
    assert page.locator(".spacetime *").count() < 500


def test_the_address_keeps_up_with_a_held_key(page, fed):
    spans = fleets.large_trace(400)
    fed.send(spans)
    drawn = fed.get(f"/api/traces/{spans[0].trace_id}")["spans"]
    page.goto(f"{fed.url}/#/traces/{spans[0].trace_id}")
    page.get_by_role("tree").wait_for()
    page.unroute_all()  # each press asks for a span, which is slow to watch
    # Chromium ignores all but 200 rewrites of the address in 10 s.
    page.evaluate("""async () => {
        for (let press = 0; press < 250; press++) {
            document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "j", bubbles: true }));
            await new Promise(done => press % 25 ? queueMicrotask(done) : setTimeout(done));
        }
    }""")
    expect(page).to_have_url(re.compile(f"span={drawn[249]['span_id']}"))
    expect(selected(page)).to_be_in_viewport()


def test_dragging_across_the_ruler_zooms(page, shop):
    page.emulate_media(reduced_motion="reduce")
    page.goto(f"{checkout(shop)[0]}?time=corrected")
    bar = page.get_by_role("treeitem", name="POST /payments").locator(".bar")
    box, ruler = bar.bounding_box(), page.locator(".brush").last.bounding_box()
    page.mouse.move(box["x"], ruler["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"], ruler["y"] + 5, steps=3)
    page.mouse.up()
    expect(page).to_have_url(re.compile("zoom="))
    page.reload()
    assert bar.bounding_box()["width"] > 0.9 * ruler["width"]


def test_an_unknown_trace_says_so(page, shop):
    page.goto(f"{shop.url}/#/traces/abc123")
    expect(page.get_by_role("alert")).to_contain_text("No span of trace abc123 is stored")
    page.watch.allow("404")
