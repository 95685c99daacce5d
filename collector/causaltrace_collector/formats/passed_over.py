"""What a file holds besides spans, in words that complete "It seems to be"."""

import re
from collections import Counter
from collections.abc import Collection

TEXT = "other text"
CUT = "traces that are cut short"
DAMAGED = "traces whose JSON is damaged"
UNFINISHED = "compressed data that is cut short"
OTHER_JSON = "JSON that is not OTLP, Tempo, Jaeger, Zipkin v2 or the Python SDK's console output"

_SIGNALS = re.compile(r"resource_?(logs|metrics|profiles)", re.IGNORECASE)
_TEMPO_SEARCH = (
    "a Tempo search answer, which only lists traces; get each from /api/v2/traces/TRACE_ID"
)
# By where in a file they are, the bytes that mark formats which people take for trace files.
_MARKS = {
    (0, b"PK\x03\x04"): "a zip archive (unpack it first)",
    (257, b"ustar"): "a tar archive (unpack it first)",
    (0, b"BZh"): "bzip2 data (unpack it first)",
    (0, b"\xfd7zXZ"): "xz data (unpack it first)",
    (0, b"PAR1"): "a Parquet file",
}


def other_format(head: bytes) -> str | None:
    return next((what for (at, mark), what in _MARKS.items() if head.startswith(mark, at)), None)


def other_text(head: str) -> str:
    """What a file seems to be if no line of it is JSON."""
    if "\0" in head or head.count("\ufffd") > len(head) // 10:
        return "binary data"
    return "an HTML or XML page" if head.lstrip().startswith("<") else "text with no traces in it"


def other_signal(keys: Collection[str]) -> str | None:
    signals = filter(None, map(_SIGNALS.fullmatch, keys))
    return next((f"OTLP {signal[1].lower()}" for signal in signals), None)


def other_json(keys: Collection[str]) -> str:
    searched = "traces" in keys and set(keys) <= {"traces", "metrics"}
    return other_signal(keys) or (_TEMPO_SEARCH if searched else OTHER_JSON)


class PassedOver:
    """Counts what was passed over, and remembers where each kind of it came first."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def note(self, what: str, place: str) -> None:
        self.counts[what] += 1
        self._first.setdefault(what, place)

    def add(self, other: "PassedOver", file: str) -> None:
        self.counts += other.counts
        self._first = {what: f"{file}, {at}" for what, at in other._first.items()} | self._first

    def phrases(self) -> list[str]:
        return [
            f"{what} ({self._first[what]}{f', and {count - 1:,} more' if count > 1 else ''})"
            for what, count in self.counts.most_common()
        ]
