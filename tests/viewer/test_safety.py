import secrets
from xml.etree import ElementTree

from playwright.sync_api import expect

from tests.collector.served import MS, calls, collector
from tests.viewer.browser import assert_accessible, download, nginx

MARKUP = '<img src=x onerror="alert(1)"></svg><script>alert(2)</script>&amp; a/b?c#d%41+\x01'


def test_users_text_stays_text_on_the_page_and_in_svg(page, empty):
    spans = calls("web-1", MARKUP, -300 * MS) + calls("web-1", "cache-1")
    for span in spans:
        span.name = span.service = MARKUP
        span.attributes = span.attributes | {MARKUP: MARKUP}
    empty.send(spans)

    def assert_inert():
        expect(page.locator("main img, main script")).to_have_count(0)

    def assert_svg_holds_it_as_text():
        picture = ElementTree.parse(download(page, "Download as SVG"))
        assert not {element.tag.split("}")[1] for element in picture.iter()} & {"script", "img"}
        assert MARKUP[:-1] in "".join(picture.getroot().itertext())

    page.goto(empty.url)
    assert_svg_holds_it_as_text()
    assert_inert()
    page.get_by_role("link", name="See the proof").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP[:-1])
    assert_inert()
    page.get_by_label("Hops that prove it").get_by_role("link").first.click()
    expect(page.locator(".attributes dd", has_text=MARKUP[:-1]).first).to_be_visible()
    assert_inert()
    page.keyboard.press("v")
    assert_svg_holds_it_as_text()
    page.keyboard.press("2")
    expect(page.locator(".results a").first).to_contain_text(MARKUP[:-1])
    assert_inert()
    page.keyboard.press("s")
    expect(page.locator(".figures tbody a").first).to_contain_text(MARKUP[:-1])
    assert_inert()


def test_signing_in_keeps_the_address_and_hides_the_token(page, tmp_path):
    token = secrets.token_hex(16)
    with collector(tmp_path, env={"CAUSALTRACE_TOKEN": token}) as served:
        page.goto(f"{served.url}/#/search")
        page.get_by_label("Token").fill("not-the-right-token")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_be_visible()
        page.watch.allow("401")
        assert_accessible(page)

        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("Search traces")
        page.reload()
        expect(page.get_by_text("No trace has a span")).to_be_visible()
        held = "JSON.stringify([location.href, document.cookie, localStorage, sessionStorage])"
        assert token not in page.evaluate(held)

        page.keyboard.press("1")
        expect(page.get_by_text("OTEL_EXPORTER_OTLP_HEADERS")).to_be_visible()

        page.route("**/api/session", lambda route: route.abort(), times=1)
        page.get_by_label("Sign out").click()
        expect(page.get_by_role("alert")).to_contain_text("You are still signed in")
        page.watch.allow("net::ERR_")
        page.get_by_label("Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        page.reload()
        expect(page.get_by_label("Token")).to_be_visible()


def test_the_page_works_behind_a_path_prefix(page, shop, tmp_path):
    locations = (
        f"location /tools/clocks/ {{ proxy_pass {shop.url}/; }} location / {{ return 404; }}"
    )
    with nginx(tmp_path, locations) as url:
        page.goto(f"{url}/tools/clocks/trace/{shop.spans[0].trace_id}")
        page.get_by_role("link", name="Hosts").click()
        page.get_by_role("link", name="See the proof").first.click()
        page.get_by_label("Hops that prove it").get_by_role("link").first.click()
        assert b"resourceSpans" in download(page, "Download as OTLP JSON").read_bytes()
        page.close()
