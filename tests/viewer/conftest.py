import pytest

from tests.collector.served import collector
from tests.viewer import fleets
from tests.viewer.browser import LAPTOP, Watch, chromium


# Not for the session: Playwright keeps an event loop running, which would break other tests.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that fails its test on any console error or request to another origin."""
    with browser.new_context(viewport=LAPTOP) as context:
        page = context.new_page()
        page.watch = Watch(page)
        yield page
        assert page.watch.errors == []
        assert page.watch.strays == []


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A collector that holds `fleets.shop`, as `.spans`, and `fleets.mishaps`."""
    with collector(tmp_path_factory.mktemp("shop"), "--alert-after", "0s") as served:
        served.spans, processes = fleets.shop()
        served.send(served.spans + fleets.mishaps(processes, served.spans[-9].end_ns))
        yield served


@pytest.fixture
def empty(tmp_path):
    with collector(tmp_path / "data", "--alert-after", "1h") as served:
        yield served
