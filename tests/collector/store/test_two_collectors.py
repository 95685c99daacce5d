"""Two real collectors share ClickHouse, and a trace's spans land on either."""

import random

import pytest

from tests.collector.alerts.inbox import inbox
from tests.collector.findings.histories import SECOND, History
from tests.collector.findings.test_commands import otlp, retried_stock_call
from tests.collector.served import MS, calls, collector, serving
from tests.programs import eventually


def answers(served, trace_ids):
    report = served.get("/api/report")
    return {
        "counts": [report[name] for name in ("spans", "traces", "violation_count", "orphans")],
        "hosts": [(h["host"], h["status"], h["low_ns"], h["high_ns"]) for h in report["hosts"]],
        "writes": [(write["key"], write["kind"]) for write in report["writes"]],
        "unanswered": [(call["span_id"], call["verdict"]) for call in report["unanswered"]],
        # How long a trace has been quiet depends on when it is asked for.
        "traces": [
            served.get(f"/api/traces/{trace_id}") | {"quiet_ns": 0} for trace_id in trace_ids
        ],
    }


@pytest.mark.timeout(400)
def test_they_give_the_answers_of_one_and_each_alert_once(tmp_path, new_database):
    history = History({"web-1": 0, "ahead-1": 2 * SECOND})
    ahead, right = history.start("ahead-1"), history.start("web-1")
    history.write(ahead, "user/42")
    history.tell(ahead, right)
    history.write(right, "user/42")
    spans = [*map(otlp, history.events), *retried_stock_call()]
    # No span ends after it arrives, which would be evidence that depends on when it is sent.
    skews = {"api-1": 0, "api-2": 0, "cache-1": 300 * MS}
    spans += [s for host, ns in skews.items() for s in calls("web-1", host, ns, ago_ns=SECOND)]
    trace_ids = [spans[0].trace_id, spans[-1].trace_id]
    with collector(tmp_path) as alone:
        alone.send(spans)
        expected = answers(alone, trace_ids)
    assert expected["writes"] == [("user/42", "lost")]
    assert expected["unanswered"]

    def fired(host):
        return hook.changes().count(("ClockSkewed", host, "firing"))

    with inbox() as hook:
        flags = "--clickhouse", new_database(), "--alert-after", "0s", "--webhook", hook.url
        with serving("collector", *flags) as first, serving("collector", *flags) as second:
            random.Random(1).shuffle(spans)
            first.send(spans[: len(spans) * 6 // 10])
            second.send(spans[len(spans) // 2 :])
            for served in (first, second):
                eventually(lambda: answers(served, trace_ids) == expected, 120)  # noqa: B023
            eventually(lambda: fired("cache-1") and second.get("/api/alerts")["firing"], 120)
            # The leader goes. Its successor sends a new alert, and does not repeat the old.
            first.process.terminate()
            first.process.wait()
            skews["mail-1"] = -300 * MS
            second.send([s for host, ns in skews.items() for s in calls("web-1", host, ns)])
            eventually(lambda: fired("mail-1"), 120)
    assert (fired("cache-1"), fired("mail-1")) == (1, 1)
