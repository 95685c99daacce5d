"""What the analysis gives back, as it appears in JSON.

A moment is a decimal string of nanoseconds since the epoch, which no JavaScript number can hold.
Offsets and durations are integers. A positive offset is ahead of fleet time; null is unbounded.
"""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

Moment = str
Status = Literal["skewed", "ok", "unknown"]
ViolationKind = Literal["request", "response", "message", "local"]
Relation = Literal["before", "after", "equal", "concurrent", "unknown"]


class Violation(TypedDict):
    trace_id: str
    span_id: str
    cause_span_id: str
    kind: ViolationKind
    by_ns: int
    host: str
    cause_host: str


class Proof(TypedDict):
    """One edge that bounds a host, or that vouches for its peer.

    `gap_ns` is the effect's recorded time minus its cause's.
    """

    # Empty for a probe, which is in no trace.
    trace_id: str
    span_id: str
    cause_span_id: str
    kind: ViolationKind
    host: str
    cause_host: str
    gap_ns: int
    at_ns: Moment
    text: str


class Step(TypedDict):
    """The clock jumped by about `by_ns`, and at least `least_ns`, between the two moments."""

    after_ns: Moment
    before_ns: Moment
    by_ns: int
    least_ns: int
    seen_by: Literal["monotonic", "peers"]
    # False if the two moments are so far apart that a quick slew would look the same. The steps
    # that stored alerts remember may lack it.
    sudden: NotRequired[bool]
    # Null where no peer's clock says which way fleet time lies.
    towards_fleet: bool | None
    # On the collector's clock: when the first evidence of it came. Null for files.
    seen_ns: Moment | None


class Slew(TypedDict):
    """The clock ran fast or slow between the two moments, by more than drift explains."""

    from_ns: Moment
    until_ns: Moment
    ppm: float


class Spell(TypedDict):
    """The clock was proven beyond the threshold from one moment until the other."""

    from_ns: Moment
    until_ns: Moment
    # When it was first proven back, if it has been.
    mended_ns: Moment | None
    # The interval at its worst.
    low_ns: int | None
    high_ns: int | None


class KernelClaim(TypedDict):
    """What a host's kernel says of its own clock. It proves nothing."""

    synchronised: bool
    error_ns: int


class Difference(TypedDict):
    """This host's clock minus another's."""

    host: str
    low_ns: int | None
    high_ns: int | None


class Reading(TypedDict):
    at_ns: Moment
    offset_ns: int | None
    low_ns: int | None
    high_ns: int | None


class Host(TypedDict):
    host: str
    services: list[str]
    status: Status
    offset_ns: int | None
    low_ns: int | None
    high_ns: int | None
    pods: list[str]
    # What named it: `table.HostSource` in lower case. A "service" or a "device" never pages.
    source: str
    # Hosts that talk, directly or not, share a group and its fleet time. Null with no evidence.
    group: int | None
    # It contradicts itself: several clocks answer to this name, or its tracer misdates spans.
    disagreeing: bool
    # Whether a collector runs on it.
    collector: bool
    # What the interval is measured from: "fleet time", "UTC" or the reference's name.
    standard: str
    # What the interval rests on: direct measurement, traffic with peers, or spans' arrival.
    basis: Literal["probes", "hops", "arrivals"] | None
    kernel: KernelClaim | None
    # One sentence: the verdict, or the evidence that is missing.
    text: str
    # In fleet time: the proof's first hop, the moment of the interval, and when the skew began.
    evidence_from_ns: Moment | None
    as_of_ns: Moment | None
    since_ns: Moment | None
    # On the collector's clock: when it was last heard from, and when the interval's evidence came.
    # Null for files.
    seen_ns: Moment | None
    evidence_seen_ns: Moment | None
    # The reading that proves it furthest off, if any proves it off at all.
    worst: Reading | None
    drift_ppm: float | None
    steps: list[Step]
    slews: list[Slew]
    spells: list[Spell]
    proof: list[Proof]
    spans: int
    # Cross-host edges that touch it, those of them that are violations, and, if its own clock is
    # what is off, their traces.
    edges: int
    violations: int
    distorted_traces: int
    from_collector: Difference | None


class HostDetail(Host):
    history: list[Reading]
    peers: list[Difference]


class Link(TypedDict):
    """Edges from one host to another."""

    cause_host: str
    host: str
    edges: int
    # The edges that are not responses.
    calls: int
    violations: int


class Split(TypedDict):
    """Two sides of a group differ by more than the threshold, and neither can be named."""

    group: int
    ahead: list[str]
    behind: list[str]
    low_ns: int
    high_ns: int | None
    proof: list[Proof]
    text: str
    # On the collector's clock: when its evidence came. Null for files.
    seen_ns: Moment | None


class Notice(TypedDict):
    """Something that limits the evidence, and what to do about it."""

    code: str
    count: int
    hosts: list[str]
    text: str
    remedy: str


class ClockReport(TypedDict):
    spans: int
    traces: int
    violation_count: int
    orphans: int
    threshold_ns: int
    reference: str | None
    # What offsets are measured from, where a host does not say otherwise.
    standard: str
    # Worst first. A machine that runs only a collector is among them only while it is at fault.
    hosts: list[Host]
    # The machines that collectors run on.
    collectors: list[Host]
    # The largest first; may be fewer than `violation_count`.
    violations: list[Violation]
    links: list[Link]
    splits: list[Split]
    notices: list[Notice]


class TraceSpan(TypedDict):
    """Spans come in tree order. Times count from the trace's `origin_ns`."""

    span_id: str
    # Index into `spans`; null for a root or an orphan.
    parent: int | None
    orphan: bool
    depth: int
    name: str
    kind: str
    service: str
    host: str
    error: bool
    flaw: str | None
    start_ns: int
    end_ns: int
    corrected_start_ns: int
    corrected_end_ns: int
    # The stretches in which it is on the critical path, counted from its own start.
    critical: list[tuple[int, int]]


class Lane(TypedDict):
    host: str
    service: str
    instance: str


class TraceEvent(TypedDict):
    """Events come in an order that respects every edge that is not part of a cycle."""

    # "<span id>:<kind>"
    id: str
    # Stamped events are sends, receives and marks. A span without stamps has a start and an end.
    kind: Literal["send", "recv", "mark", "start", "end"]
    span: int
    lane: int
    at_ns: int
    corrected_ns: int
    # The length of the longest chain of edges that leads here.
    rank: int
    hlc: str | None


class TraceEdge(TypedDict):
    """`cause` and `effect` are indexes into `events`."""

    cause: int
    effect: int
    # "process" is order within one process; the others are as in a violation.
    kind: Literal["request", "response", "message", "local", "process"]
    violated: bool
    # Still a violation in corrected time: no clock explains it.
    set_aside: bool


class TraceViolation(Violation):
    text: str


class Trace(TypedDict):
    trace_id: str
    origin_ns: Moment
    spans: list[TraceSpan]
    lanes: list[Lane]
    events: list[TraceEvent]
    edges: list[TraceEdge]
    violations: list[TraceViolation]


class VectorEntry(TypedDict):
    process: str
    hlc: str
    # Index into `lanes`, if the process is in this trace.
    lane: int | None


class Cone(TypedDict):
    """How every event of a trace stands to one of them."""

    event: str
    hlc: str | None
    vector: list[VectorEntry]
    # One for each of `events`: that event is before, after, ... this one.
    relations: list[Relation]


class Ordering(TypedDict):
    order: Relation
    # Event ids from the earlier to the later. Empty if there is no order, or only stamps show it.
    path: list[str]
    text: str


def proven_ns(bounded: Host | Reading) -> int:
    """How far from zero the whole interval lies."""
    return max(bounded["low_ns"] or 0, -(bounded["high_ns"] or 0), 0)
