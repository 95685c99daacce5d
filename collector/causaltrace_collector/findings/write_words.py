"""A finding about a write, as the report gives it."""

from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.wording import duration
from causaltrace_collector.findings.places import Row, place_of
from causaltrace_collector.findings.shapes import Write, WriteFinding, WriteKind

_RELATIONS = {
    "lost": "after {rival} did, as a chain of messages proves, yet",
    "inverted": "after {rival} did, as their clocks' offsets prove, yet",
    "conflict": "and so did {rival}. Neither messages nor clocks tell which came first, and",
}
_BASES = {"at": "the time given as at=", "clock": "the writer's clock"}


def describe(kind: WriteKind, span: Row, rival_span: Row, fleet: Fleet) -> WriteFinding:
    own, rival = _write(span, fleet), _write(rival_span, fleet)
    by_ns = rival_span["time_ns"] - span["time_ns"]
    seen_ns = max(span["arrived_ns"], rival_span["arrived_ns"])
    return {
        **own,
        "key": span["write_key"],
        "kind": kind,
        "other": rival,
        "by_ns": by_ns,
        "seen_ns": str(seen_ns) if seen_ns else None,
        "text": _sentence(kind, span["write_key"], own, rival, by_ns),
    }


def _write(span: Row, fleet: Fleet) -> Write:
    return {
        **place_of(span, fleet),
        "at_ns": str(span["time_ns"]),
        "judged_by": "clock" if span["write_at_ns"] is None else "at",
    }


def _sentence(kind: WriteKind, key: str, own: Write, rival: Write, by_ns: int) -> str:
    relation = _RELATIONS[kind].format(rival=f"{rival['service']} on {rival['host']}")
    time = f"a time {duration(by_ns)} earlier" if by_ns else "the same time"
    basis = " against ".join(
        _BASES[by] for by in dict.fromkeys(w["judged_by"] for w in (own, rival))
    )
    return (
        f"{own['service']} on {own['host']} wrote {key} {relation} this write bears {time} "
        f"(by {basis}). Last-write-wins {'drops' if by_ns else 'may drop'} it."
    )
