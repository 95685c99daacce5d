"""The findings, as they appear in JSON. Moments and durations are as in `analysis.shapes`."""

from typing import Literal

from typing_extensions import TypedDict

from causaltrace_collector.analysis.shapes import Moment, Relation

WriteKind = Literal["lost", "inverted", "conflict"]
Verdict = Literal["handled_reply_lost", "handled_late", "handled", "failed", "not_seen"]
Fate = Literal["serving", "silent", "restarted", "unknown"]


class Place(TypedDict):
    trace_id: str
    span_id: str
    service: str
    host: str


class Write(Place):
    # The time that it is judged by: what `at=` said, else the writer's clock.
    at_ns: Moment
    judged_by: Literal["at", "clock"]


class WriteFinding(Write):
    """A write that last-write-wins drops in favour of `other`."""

    key: str
    kind: WriteKind
    other: Write
    # The other's time minus this one's; never negative.
    by_ns: int
    # On the collector's clock: when the later of the two arrived. Null for files.
    seen_ns: Moment | None
    text: str


class Handling(Place):
    """A server span that took up the request, or a retry of it."""

    retry: bool
    failed: bool


class Unanswered(Place):
    """A client call that got no answer."""

    name: str
    # The operation that took it up, such as `POST /refunds/{order}`, if a server span did.
    route: str | None
    # The address that it called, if recorded.
    peer: str
    # On the client's clock.
    at_ns: Moment
    waited_ns: int
    verdict: Verdict
    handlings: list[Handling]
    handled_twice: bool
    # When the server answered, minus when the client gave up. Null is unbounded, or no answer.
    low_ns: int | None
    high_ns: int | None
    # For `not_seen`: what became of the process at that address, and why its record may be missing.
    server_fate: Fate | None
    left_open_by: list[Literal["dropped", "unsampled"]]
    text: str


class Findings(TypedDict):
    # Lost, then inverted, then conflicts; the latest first. May be fewer than `write_count`.
    writes: list[WriteFinding]
    write_count: int
    write_counts: dict[WriteKind, int]
    writes_examined: int
    writes_undecided: int
    # The latest first. May be fewer than `unanswered_count`.
    unanswered: list[Unanswered]
    unanswered_count: int
    unanswered_counts: dict[Verdict, int]
    handled_twice_count: int
    # On the collector's clock: what arrived before this was not examined. Null if everything was.
    findings_since_ns: Moment | None


class Waypoint(Place):
    # "<span id>:<kind>", as in a trace.
    event: str
    name: str
    hlc: str | None


class InTime(TypedDict):
    """The order in real time that the clocks' offsets prove. It says nothing of cause."""

    order: Literal["before", "after"]
    # The least that lay between the two.
    by_ns: int
    text: str


class Order(TypedDict):
    """How `a` stands to `b`. A span stands for its first event."""

    order: Relation
    a: Waypoint
    b: Waypoint
    # Two whole spans were asked about, and the earlier ended before the later began.
    apart: bool
    proven_by: Literal["path", "stamps", "search"] | None
    # From the earlier to the later. Empty where there is no order, or only stamps show it.
    path: list[Waypoint]
    # Where neither led to the other, or that is unknown.
    in_time: InTime | None
    text: str
