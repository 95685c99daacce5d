"""The edges between spans that hold whatever the clocks say.

Each edge joins a cause to an effect that cannot have come first. Deliberately absent, because
right clocks break them: server end to client end (streaming, timeouts, background work), any
edge into the start of a polling receive, and a reply that the server may not have given.

The rules are NumPy expressions over `c`, the causes' spans, and `e`, the effects'. They run as
they are on a table in memory, and ClickHouse's store turns them into SQL. Beside the core columns,
a span has `fresh`, true if no earlier fold has counted it, and `run`, a hash of its service
and process that is odd if the span names the process.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from causaltrace_collector.table import Flaw, Kind

# Columns by attribute, and one of them: arrays, or their SQL.
Spans = Any
Column = Any


class EdgeKind(enum.IntEnum):
    REQUEST = 0
    RESPONSE = 1
    MESSAGE = 2
    LOCAL = 3


class Point(enum.IntEnum):
    """Which of a span's events an edge touches."""

    START = 0
    END = 1
    SEND = 2
    RECV = 3


class Edge(NamedTuple):
    kind: Column
    cause: Point
    effect: Point
    # Where this is true, the effect is its span's end instead.
    at_end: Column = False
    # The likeliest gap, if that is not the proven one.
    soft_ns: Column = None
    # Whether it rests on a guess about stock spans, which other calls may refute.
    doubtful: Column = False
    # Whether it holds, and whether it would without the fresh spans, given both its ends.
    holds: Column = True
    held: Column = True


@dataclass(frozen=True)
class Rule:
    """Pairs the `causes` and `effects` whose `keys` are equal, if `applies` says so."""

    keys: dict[str, str]  # a cause's column, and an effect's
    causes: Callable[[Spans], Column]
    effects: Callable[[Spans], Column]
    applies: Callable[[Spans, Spans], Column]
    edge: Callable[[Spans, Spans], Edge]
    # An effect is there once for each of its links, whose columns then hold single values.
    each_link: bool = False
    # A cause has `siblings`, the number of causes with its key, and `earlier_siblings`, the number
    # of those that are not fresh.
    counts_siblings: bool = False


# The columns of the span table that the rules read.
READ = (
    *("trace_hi", "trace_lo", "span_id", "parent_id", "kind", "start_ns", "end_ns", "arrived_ns"),
    *("host", "service", "instance", "resolution_ns", "flaw", "polling", "answered"),
    *("response_status", "recv_process"),
    *("link_trace_hi", "link_trace_lo", "link_span_id", "send_wall_ns", "recv_wall_ns"),
    *(f"{event}_{part}" for event in ("send", "cause") for part in ("process", "hlc", "logical")),
)
_TIMES = {
    Point.START: "start_ns",
    Point.END: "end_ns",
    Point.SEND: "send_wall_ns",
    Point.RECV: "recv_wall_ns",
}
_ACCEPTED = 202
_SAME_TRACE = {"trace_hi": "trace_hi", "trace_lo": "trace_lo"}


def _sound(spans: Spans) -> Column:
    return spans.flaw == Flaw.NONE


def _backwards(spans: Spans) -> Column:
    return spans.flaw == Flaw.ENDS_BEFORE_START


def _duration(spans: Spans) -> Column:
    return spans.end_ns - spans.start_ns


def _unstamped(c: Spans, e: Spans) -> Column:
    """Where a stamp already joins two spans, their span times only say the same less exactly."""
    named = (e.cause_hlc == c.send_hlc) & (e.cause_logical == c.send_logical)
    return ~(named & (e.cause_process == c.send_process) & (e.cause_process != 0))


def _apart(c: Spans, e: Spans) -> Column:
    return (e.span_id != c.span_id) & _unstamped(c, e)


def _slack(c: Spans, e: Spans) -> Column:
    """A truncated effect reads early by up to a whole tick, a rounded cause late by half of one."""
    return e.resolution_ns + c.resolution_ns // 2


def _outlasts(child: Spans, parent: Spans) -> Column:
    """Whether no clock offset could fit the child inside its parent."""
    return _duration(child) > _duration(parent) + child.resolution_ns + parent.resolution_ns


def _child(c: Spans, e: Spans) -> Edge:
    queued = (c.kind == Kind.PRODUCER) | (e.kind == Kind.CONSUMER)
    # Tracers date some starts back: to a connection's accept, a cold start, a page's navigation.
    # A wrong clock moves both ends of a span, so of a child that is too long only the end accuses.
    too_long = ~queued & (c.host != e.host) & _outlasts(e, c)
    back_dated = too_long & (e.start_ns + _slack(c, e) < c.start_ns)
    kind = np.where(queued, EdgeKind.MESSAGE, EdgeKind.REQUEST)
    return Edge(kind, Point.START, Point.START, e.polling | back_dated, doubtful=too_long)


def _gave_the_answer(server: Spans, client: Spans) -> Column:
    """False where a queue, a cache or a scheduler may have answered, and the server run later."""
    # A server that accepts a stamp puts its own on the reply, and the rule for stamps covers that.
    stamped = (client.cause_process != 0) | (
        (client.recv_process != 0) & (server.cause_process != 0)
    )
    # A client may stop at the headers of a long response. That needs a status, and is believed
    # only while it accuses nobody.
    early = client.end_ns + _slack(server, client) < server.start_ns
    too_short = _outlasts(server, client) & (early | (client.response_status == 0))
    return ~(stamped | too_short) & (client.response_status != _ACCEPTED)


def _answer(c: Spans, e: Spans) -> Edge:
    return Edge(
        EdgeKind.RESPONSE,
        Point.START,
        Point.END,
        # The server's end proves nothing, but usually gives the better estimate.
        soft_ns=e.end_ns - np.where(_duration(c) <= _duration(e), c.end_ns, c.start_ns),
        doubtful=True,
        # With several servers under one client span, any of them may have started too late.
        holds=c.siblings == 1,
        held=c.earlier_siblings == 1,
    )


def _link(c: Spans, e: Spans) -> Edge:
    # A link can be added at any time before the end; a consumer has its messages first.
    late = e.polling | (e.kind != Kind.CONSUMER)
    return Edge(EdgeKind.MESSAGE, Point.START, Point.START, at_end=late)


def _stamp(c: Spans, e: Spans) -> Edge:
    kind = np.where(e.kind == Kind.SERVER, EdgeKind.REQUEST, EdgeKind.MESSAGE)
    answer = (c.kind == Kind.SERVER) & (e.kind == Kind.CLIENT)
    return Edge(np.where(answer, EdgeKind.RESPONSE, kind), Point.SEND, Point.RECV)


RULES = (
    Rule(
        _SAME_TRACE | {"span_id": "parent_id"},
        causes=_sound,
        effects=lambda e: _sound(e) & (e.parent_id != 0),
        applies=_apart,
        edge=_child,
    ),
    Rule(
        _SAME_TRACE | {"parent_id": "span_id"},
        causes=lambda c: (c.kind == Kind.SERVER) & (c.parent_id != 0),
        effects=lambda e: _sound(e) & e.answered,
        applies=lambda c, e: _sound(c) & _gave_the_answer(c, e),
        edge=_answer,
        counts_siblings=True,
    ),
    Rule(
        {"trace_hi": "link_trace_hi", "trace_lo": "link_trace_lo", "span_id": "link_span_id"},
        causes=_sound,
        effects=_sound,
        applies=_apart,
        edge=_link,
        each_link=True,
    ),
    Rule(
        {f"send_{part}": f"cause_{part}" for part in ("process", "hlc", "logical")},
        causes=lambda c: c.send_process != 0,
        effects=lambda e: e.cause_process != 0,
        applies=lambda c, e: (c.flaw != Flaw.ADJUSTED) & (e.flaw != Flaw.ADJUSTED),
        edge=_stamp,
    ),
    Rule(
        _SAME_TRACE | {"span_id": "span_id"},
        causes=_backwards,
        effects=_backwards,
        applies=lambda c, _: _backwards(c),
        edge=lambda *_: Edge(EdgeKind.LOCAL, Point.START, Point.END),
    ),
)


def columns(rule: Rule, c: Spans, e: Spans) -> dict[str, Column]:
    """The edge between each pair. A column may be a constant."""
    edge = rule.edge(c, e)
    cause_ns = getattr(c, _TIMES[edge.cause])
    effect_ns = np.where(edge.at_end, e.end_ns, getattr(e, _TIMES[edge.effect]))
    held = ~(c.fresh | e.fresh) & edge.held
    return {
        "trace_hi": e.trace_hi,
        "trace_lo": e.trace_lo,
        "span_id": e.span_id,
        "cause_trace_hi": c.trace_hi,
        "cause_trace_lo": c.trace_lo,
        "cause_span_id": c.span_id,
        "kind": np.where(c.host == e.host, EdgeKind.LOCAL, edge.kind),
        "cause_point": edge.cause,
        "effect_point": np.where(edge.at_end, Point.END, edge.effect),
        "cause_host": c.host,
        "host": e.host,
        "cause_ns": cause_ns,
        "effect_ns": effect_ns,
        "slack_ns": _slack(c, e),
        "soft_ns": effect_ns - cause_ns if edge.soft_ns is None else edge.soft_ns,
        "doubtful": edge.doubtful,
        "cause_run": c.run,
        "run": e.run,
        "arrived_ns": np.maximum(c.arrived_ns, e.arrived_ns),
        "holds": edge.holds,
        # 1 for an edge that the fresh spans add, and -1 for one that they take back.
        "change": np.where(edge.holds, 1, 0) - np.where(held, 1, 0),
    }
