"""Prometheus metrics. Labels hold users' text for at most MAX_HOSTS hosts."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, ProcessCollector, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector as MetricSource

from causaltrace_collector.alerts.conditions import Conditions, evidence_seen_ns
from causaltrace_collector.alerts.settings import SECOND_NS
from causaltrace_collector.alerts.shapes import Alerts
from causaltrace_collector.analysis.shapes import ClockReport, Host, Status
from causaltrace_collector.api.state import Collector
from causaltrace_collector.store.protocol import Health, Unavailable

MAX_HOSTS = 1_000
MAX_LABEL_LENGTH = 253


def router(collector: Collector) -> APIRouter:
    routes = APIRouter()
    sources: list[MetricSource] = [
        _Readings(collector),
        collector.registry,
        ProcessCollector(registry=None),
    ]

    @routes.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """Clocks, alerts and the collector's own health, in Prometheus's text format."""
        return Response(
            b"".join(map(generate_latest, sources)), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )

    return routes


class _Readings(MetricSource):
    def __init__(self, collector: Collector) -> None:
        self._collector = collector

    def collect(self) -> Iterator[Metric]:
        collector, alerter = self._collector, self._collector.alerter
        # A store that is away must not hide the metric that says so.
        with contextlib.suppress(Unavailable):
            report, now_ns = collector.report(), collector.store.now_ns()
            yield from clock_metrics(report, Conditions(report, alerter.settings, now_ns))
            yield from alert_metrics(alerter.alerts())
            yield _gauge(
                "alert_evaluation_age_seconds",
                "Time since the alert rules last ran.",
                _age(alerter.evaluated_ns(), now_ns),
            )
        yield from store_metrics(collector.store.health())


def clock_metrics(report: ClockReport, conditions: Conditions) -> Iterator[Metric]:
    # A host that has left must not keep its last verdict for as long as its spans are retained.
    hosts = [
        host
        for host in report["hosts"]
        if host["source"] != "device" and conditions.fresh(host["seen_ns"])
    ]
    proven = {host["host"] for host in hosts if conditions.fresh(host["evidence_seen_ns"])}

    def status(host: Host) -> Status:
        return host["status"] if host["host"] in proven else "unknown"

    shown = hosts[:MAX_HOSTS]
    measured = [host for host in shown if host["host"] in proven]
    yield _gauges(
        "host_status",
        "1 for the host's present status; `source` is what named the host.",
        ["host", "status", "source"],
        {(host["host"], status(host), host["source"]): 1 for host in shown},
    )
    yield _gauges(
        "host_basis",
        "1 for the evidence that the host's interval rests on, and what it is measured from.",
        ["host", "basis", "standard"],
        {(h["host"], h["basis"], h["standard"]): 1 for h in measured if h["basis"]},
    )
    yield _per_host(
        "offset_seconds",
        "Estimated offset from fleet time, UTC or the reference; positive is ahead.",
        {host["host"]: _seconds(host["offset_ns"], math.nan) for host in measured},
    )
    yield _per_host(
        "offset_low_seconds",
        "Proven lower bound of the offset.",
        {host["host"]: _seconds(host["low_ns"], -math.inf) for host in measured},
    )
    yield _per_host(
        "offset_high_seconds",
        "Proven upper bound of the offset.",
        {host["host"]: _seconds(host["high_ns"], math.inf) for host in measured},
    )
    yield _per_host(
        "edges",
        "Retained cross-host edges that touch the host.",
        {host["host"]: host["edges"] for host in shown},
    )
    yield _per_host(
        "violations",
        "Those of its edges whose effect bears an earlier time than its cause.",
        {host["host"]: host["violations"] for host in shown},
    )
    counts = Counter(map(status, hosts))
    yield _gauges(
        "hosts",
        "Hosts that are sending spans or probes, including those with no series of their own.",
        ["status"],
        {(name,): counts[name] for name in get_args(Status)},
    )
    notices: Counter[tuple[str, ...]] = Counter()
    for notice in report["notices"]:
        notices[notice["code"],] += notice["count"]
    yield _gauges("notices", "What limits the evidence, by cause.", ["code"], notices)
    yield _gauge("violations", "Violations among the retained spans.", report["violation_count"])
    yield _gauge("spans", "Retained spans.", report["spans"])
    yield _gauge("threshold_seconds", "The skew threshold.", report["threshold_ns"] / SECOND_NS)
    yield _gauge(
        "evidence_age_seconds",
        "Time since evidence about any clock last arrived; +Inf if none has.",
        _age(evidence_seen_ns(report["hosts"]), conditions.now_ns),
    )


def alert_metrics(alerts: Alerts) -> Iterator[Metric]:
    yield _gauges(
        "alert_firing",
        "1 for each of the collector's own alerts that is firing.",
        ["alert", "host"],
        {(a["name"], a["labels"].get("host", "")): 1 for a in alerts["firing"][:MAX_HOSTS]},
    )
    yield _gauges(
        "notifications_waiting",
        "Changes of alerts that a receiver has yet to take.",
        ["receiver"],
        {(receiver["name"],): receiver["waiting"] for receiver in alerts["receivers"]},
    )
    yield _gauges(
        "receiver_failing",
        "1 if the last attempt to reach the receiver failed.",
        ["receiver"],
        {(receiver["name"],): bool(receiver["error"]) for receiver in alerts["receivers"]},
    )
    dropped = CounterMetricFamily(
        "causaltrace_notifications_dropped",
        "Changes that a receiver refused as invalid, or that overflowed its outbox.",
        labels=["receiver"],
    )
    for receiver in alerts["receivers"]:
        dropped.add_metric([receiver["name"]], receiver["dropped"])
    yield dropped


def store_metrics(health: Health) -> Iterator[Metric]:
    yield _gauge("store_bytes", "Size of the store on disk.", health["disk_bytes"])
    yield _gauge("store_unfolded_spans", "Spans not yet analysed.", health["unfolded_spans"])
    yield _gauge("store_problems", "Problems that need an operator.", len(health["problems"]))


def _seconds(ns: int | None, otherwise: float) -> float:
    return otherwise if ns is None else ns / SECOND_NS


def _age(then_ns: int, now_ns: int) -> float:
    return max(0, now_ns - then_ns) / SECOND_NS if then_ns else math.inf


def _gauge(name: str, text: str, value: float) -> Metric:
    return _gauges(name, text, [], {(): value})


def _per_host(name: str, text: str, values: Mapping[str, float]) -> Metric:
    return _gauges(f"host_{name}", text, ["host"], {(host,): v for host, v in values.items()})


def _gauges(
    name: str, text: str, labels: Iterable[str], values: Mapping[tuple[str, ...], float]
) -> Metric:
    family = GaugeMetricFamily(f"causaltrace_{name}", text, labels=list(labels))
    # Names that are alike once cut share a series, and the first, which is the worst, has it.
    series: dict[tuple[str, ...], float] = {}
    for key, value in values.items():
        series.setdefault(tuple(label[:MAX_LABEL_LENGTH] for label in key), value)
    for key, value in series.items():
        family.add_metric(key, value)
    return family
