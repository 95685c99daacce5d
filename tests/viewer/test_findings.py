import re
import time

from playwright.sync_api import expect

from tests.collector.served import CLIENT, MS, Span, calls, collector
from tests.programs import eventually
from tests.viewer.browser import assert_accessible


def test_a_lost_write_links_to_both_traces_and_to_the_proof_of_their_order(page, shop):
    page.goto(f"{shop.url}/#/findings")
    write = page.get_by_role("listitem").filter(has_text="user/42")
    expect(write.locator(".badge")).to_have_text("lost")
    expect(write.locator(".parties > div")).to_contain_text(["catalog-1", "shipping-1"])
    expect(write.get_by_role("link", name="Trace")).to_have_count(2)

    write.get_by_role("link", name="Which came first?").click()
    answer = page.get_by_label("A happened before B")
    expect(answer.get_by_role("listitem").first).to_contain_text("shipping-1")
    expect(answer.get_by_role("listitem").last).to_contain_text("catalog-1")
    assert_accessible(page)

    answer.get_by_role("link", name="Trace").first.click()
    expect(page.get_by_label("Events", exact=True)).to_contain_text("Mark")


def test_an_unanswered_request_shows_its_verdict(page, shop):
    page.goto(f"{shop.url}/#/findings?verdict=not_seen")
    call = page.get_by_label("Requests that got no reply").get_by_role("listitem")
    expect(call.locator(".badge")).to_have_text("not seen")
    expect(call).to_contain_text("mailer:80")
    expect(call).to_contain_text("waited 50.0 ms")


def test_a_request_that_was_handled_is_named_by_its_route(page, shop):
    page.goto(f"{shop.url}/#/findings?verdict=handled_late")
    call = page.get_by_label("Requests that got no reply").get_by_role("listitem")
    expect(call.locator(".key")).to_have_text("POST /refunds/{order}")


def test_an_inverted_write_gets_the_order_that_the_offsets_prove_even_after_a_failure(page, shop):
    page.goto(f"{shop.url}/#/findings?kind=inverted")
    page.route("**/api/order?*", lambda route: route.abort(), times=1)
    page.get_by_role("link", name="Which came first?").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.watch.allow("net::ERR_")
    page.get_by_role("button", name="Compare").click()
    answer = page.get_by_label("A and B are concurrent")
    expect(answer).to_contain_text(
        re.compile(r"In real time, A came before B, by at least (19|20)")
    )


def test_a_new_finding_waits_and_moves_nothing_that_is_being_read(page, empty):
    def fail(address):
        peer = {"http.request.method": "GET", "server.address": address, "server.port": 80}
        at_ns = time.time_ns()
        empty.send([Span("web-1", at_ns, at_ns + MS, kind=CLIENT, error=True, attributes=peer)])

    fail("first")
    page.goto(f"{empty.url}/#/findings")
    listed = page.locator(".items .key")
    expect(listed).to_contain_text(["first"])
    place = listed.bounding_box()
    fail("second")
    newer = page.get_by_role("button", name="Show newer findings")
    expect(newer).to_be_visible()
    assert listed.bounding_box() == place
    newer.click()
    expect(listed).to_contain_text(["second", "first"])


def test_an_alerts_link_opens_it_with_its_proof(page, shop):
    def firing():
        return [a for a in shop.get("/api/alerts")["firing"] if a["hosts"] == ["payments-1"]]

    [alert] = eventually(firing)
    page.goto(f"{shop.url}/#/alerts?id={alert['id']}")
    followed = page.get_by_label("The alert you followed")
    expect(followed).to_contain_text(alert["summary"])
    expect(followed.get_by_label("Hops that prove it")).to_be_visible()
    expect(page.get_by_label("Also firing")).to_contain_text("shipping-1")
    followed.get_by_role("link", name="payments-1").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("100.0 ms behind")


def test_an_alert_whose_evidence_stopped_moves_to_the_history_as_unproven(page, tmp_path):
    with collector(tmp_path, "--alert-after", "0s", "--alert-silence", "2s") as served:

        def fires():
            served.send(calls("web-1", "db-1", 300 * MS) + calls("web-1", "cache-1"))
            return served.get("/api/alerts")["firing"]

        eventually(fires)
        page.goto(f"{served.url}/#/alerts")
        ended = page.get_by_label("History").locator(".alert", has_text="db-1").first
        expect(ended.locator(".badge")).to_have_text("unproven")
        expect(ended.locator(".good")).to_have_count(0)
        page.close()
