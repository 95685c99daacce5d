"""What was received and what was turned away, for the metrics and the report."""

import threading
import time
from collections import Counter
from dataclasses import dataclass

import prometheus_client

from causaltrace_collector.analysis.report import notices
from causaltrace_collector.analysis.shapes import Notice

# For each reason to turn a request away: what the report says, and the remedy.
_REFUSALS = {
    "bad_input": ("could not be read", "The latest said: {cause}"),
    "too_large": ("were too large", "Lower the senders' batch size."),
    "busy": (
        "were told to retry, because the collector could not take them in time",
        "Senders that gave up lost those spans. The latest was told: {cause}",
    ),
    "unauthorized": (
        "had no token that may write",
        'Give senders one: OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20<token>".',
    ),
    "other_signal": (
        "held metrics or logs, and were discarded",
        "Only traces are kept. Send the other signals elsewhere, or switch their exporters off.",
    ),
}
_LONGEST_CAUSE = 300
# A notice goes once its trouble has stayed away this long. The metrics keep counting.
NOTICE_S = 3600


@dataclass(frozen=True)
class _Trouble:
    count: int
    cause: str
    seen: float


class Tally:
    def __init__(self, registry: prometheus_client.CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> prometheus_client.Counter:
            return prometheus_client.Counter(
                name, meaning, labels, namespace="causaltrace", registry=registry
            )

        self._spans = counter("received_spans", "Spans stored, repeats included.")
        self._unusable_spans = counter("unusable_spans", "Spans left out of stored requests.")
        self._requests = counter("export_requests", "Export requests, by outcome.", "outcome")
        for outcome in ("stored", *_REFUSALS):
            self._requests.labels(outcome)
        self._lock = threading.Lock()
        self._unusable: dict[str, _Trouble] = {}
        self._refused: dict[str, _Trouble] = {}

    def stored(self, requests: int, spans: int, unusable: Counter[str]) -> None:
        self._requests.labels("stored").inc(requests)
        self._spans.inc(spans)
        self._unusable_spans.inc(unusable.total())
        for reason, count in unusable.items():
            self._note(self._unusable, reason, count)

    def refused(self, reason: str, cause: str = "") -> None:
        self._requests.labels(reason).inc()
        self._note(self._refused, reason, 1, cause[:_LONGEST_CAUSE])

    def notices(self) -> list[Notice]:
        with self._lock:
            unusable, refused = _current(self._unusable), _current(self._refused)
        return notices.unusable({reason: t.count for reason, t in unusable.items()}) + [
            Notice(
                code=f"requests_{reason}",
                count=trouble.count,
                hosts=[],
                text=f"Export requests that {_REFUSALS[reason][0]}: {trouble.count:,}.",
                remedy=_REFUSALS[reason][1].format(cause=trouble.cause),
            )
            for reason, trouble in refused.items()
        ]

    def _note(
        self, troubles: dict[str, _Trouble], reason: str, count: int, cause: str = ""
    ) -> None:
        with self._lock:
            if earlier := _current(troubles).get(reason):
                count += earlier.count
            troubles[reason] = _Trouble(count, cause, time.monotonic())


def _current(troubles: dict[str, _Trouble]) -> dict[str, _Trouble]:
    since = time.monotonic() - NOTICE_S
    return {reason: trouble for reason, trouble in troubles.items() if trouble.seen > since}
