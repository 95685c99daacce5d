"""The figures as they appear in JSON. Moments and durations are as in `analysis.shapes`."""

from typing_extensions import TypedDict

from causaltrace_collector.analysis.shapes import Moment


class Figures(TypedDict):
    """Of some spans. A percentile is within 0.6% of the duration at its nearest rank."""

    count: int
    errors: int
    rate_per_s: float
    p50_ns: int
    p95_ns: int
    p99_ns: int


class Point(Figures):
    """Of the spans whose recorded start is from one moment to the other, both included."""

    since_ns: Moment
    until_ns: Moment


class Series(Figures):
    service: str
    # Null for a whole service.
    operation: str | None
    # The value of the attribute that was split by. Null for the spans without it.
    split: str | None
    # Whether these are requests that the service served, or messages that it consumed.
    served: bool
    # Only for the steps that have a span.
    points: list[Point]


class Services(TypedDict):
    """Both lists begin with what took the most time in all."""

    # Null if no span began in the range.
    since_ns: Moment | None
    until_ns: Moment | None
    step_ns: int
    # What each service served, or all its spans if it served nothing.
    services: list[Series]
    operations: list[Series]
    # Whether either list was cut at the limit.
    more: bool


class Legs(TypedDict):
    """The mean time of a call's three parts, which add up to the caller's mean wait."""

    there_ns: int
    server_ns: int
    back_ns: int
    # So much of one way's time may belong to the other, for all that is proven of the clocks.
    doubt_ns: int


class Call(Figures):
    """Durations are the caller's wait where it has a client span, and else the callee's span."""

    caller: str
    callee: str
    # False if the callee is only an address, from which no span came.
    traced: bool
    # Null unless client spans hold server spans.
    legs: Legs | None


class Calls(TypedDict):
    # The busiest first.
    calls: list[Call]
    # One trace in so many was read, and the counts are scaled up by it.
    one_in: int
