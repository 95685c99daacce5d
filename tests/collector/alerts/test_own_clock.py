"""No state of the collector's own clock stops an alert from reaching a real Alertmanager."""

import time

import httpx
import pytest

from tests.collector.alerts.inbox import inbox
from tests.collector.alerts.test_delivery import MENDED, WRONG, World
from tests.live.monitoring import alertmanager
from tests.programs import eventually

SECOND = 10**9


@pytest.fixture(scope="module")
def manager(tmp_path_factory):
    with inbox() as pager, alertmanager(tmp_path_factory.mktemp("manager"), pager.url) as address:
        yield f"http://{address}"


@pytest.mark.parametrize(
    ("wall_ahead_s", "store_ahead_s"), [(600, 600), (0, 3583), (-3600, -3600), (10**8, 10**8)]
)
def test_an_alert_fires_and_ends_on_time(manager, monkeypatch, wall_ahead_s, store_ahead_s):
    def firing():
        alerts = httpx.get(f"{manager}/api/v2/alerts", trust_env=False).json()
        return [alert["labels"]["host"] for alert in alerts]

    world, true_ns = World(), time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: true_ns() + wall_ahead_s * SECOND)
    world.time_ns = true_ns() + store_ahead_s * SECOND
    world.start(alertmanagers=[manager])
    # The first message, and then a reminder.
    for seconds in (0, 40):
        world.run(seconds, WRONG)
        assert firing() == ["db"]
    world.run(1, MENDED)
    eventually(lambda: firing() == [])
    [receiver] = world.alerter.alerts()["receivers"]
    assert (receiver["dropped"], receiver["error"]) == (0, None)
