import time
from dataclasses import replace

from tests.collector.analysis.solved import T0, relayed, star, traffic
from tests.collector.served import MS, collector


def test_a_relay_makes_no_violation_in_any_answer_and_hides_none(tmp_path):
    def send(spans):
        served.send(replace(s, start_ns=s.start_ns + by_ns, end_ns=s.end_ns + by_ns) for s in spans)

    def listed(**conditions):
        page = served.get("/api/search", violations=True, limit=1000, **conditions)
        return {row["trace_id"] for row in page["traces"]}

    by_ns = (time.time_ns() - T0) // MS * MS - 60_000 * MS
    late = relayed("hub", "worker", (150, 180))
    path = f"/api/traces/{late[0].trace_id}"
    with collector(tmp_path) as served:
        # One call cannot show that its link is at fault, so this graph must not be kept.
        send(late[:2])
        assert served.get(path)["violations"]
        send(traffic(star("db", "web", "cache"), {"cache": 300 * MS}, 40, 500) + late[2:])
        assert served.get(path)["violations"] == []
        assert listed().isdisjoint(span.trace_id for span in late)
        assert len(listed(host="cache")) == served.hosts()["cache"]["distorted_traces"] > 0
