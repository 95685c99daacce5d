"""Who calls whom, and where a call's time goes.

A call is a span whose parent is in another service, or a client span that no span answers. Finding
them takes whole traces, so of a large store only a sample is read.
"""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector import budget
from causaltrace_collector.analysis.arrays import Array, Flags, Ints, codes, column, mixed
from causaltrace_collector.analysis.causality import shared_ids
from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.pairing import Columns, matches
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.offsets.correction import shifts
from causaltrace_collector.services.latency import SECOND, Stretch, figures
from causaltrace_collector.services.shapes import Call, Calls, Legs
from causaltrace_collector.sparse import widened
from causaltrace_collector.store import local
from causaltrace_collector.store.protocol import Store
from causaltrace_collector.store.timing import has_time, lasted
from causaltrace_collector.table import CORE, Flaw, Kind

SAMPLE_SPANS = 100_000
_SPAN_BYTES = 1_000
# The solver is asked about so many calls in all, for the doubt of their legs.
_MOST_ASKED = 120
# A callee's span may be recorded this long after the range, beside its clock's offset.
_MARGIN_NS = 10 * SECOND
_READ = pa.schema(
    CORE.field(name)
    for name in (
        *shared_ids.READ,
        *("end_ns", "error", "flaw", "peer", "resolution_ns", "answered", "polling"),
        *("response_status", "arrived_ns"),
    )
)


def calls(store: Store, fleet: Fleet, stretch: Stretch | None, skew_ns: int) -> Calls:
    """Those made in the stretch. `skew_ns` is the most that any clock was found to be off."""
    if stretch is None:
        return Calls(calls=[], one_in=1)
    spans, one_in = _sample(store, stretch, 2 * skew_ns + _MARGIN_NS)
    own = Columns.of(spans)
    caller, callee = _pairs(own, spans, stretch)
    if not len(caller):
        return Calls(calls=[], one_in=one_in)
    names, traced = _callees(spans, caller, callee)
    waited = own.kind[caller] == Kind.CLIENT
    link = codes(mixed(own.service[caller].astype(int), codes(names), traced.astype(int)))
    examples = np.unique(link, return_index=True)[1]
    measured = figures(
        link,
        lasted(own)[np.where(waited, caller, callee)],
        np.full(len(link), one_in),
        own.error[caller] & waited | own.error[callee] & (callee >= 0),
        [stretch.seconds] * len(examples),
    )
    legs = _Legs(spans, fleet, max(_MOST_ASKED // len(examples), 1))
    by_link = np.split(np.argsort(link, kind="stable"), np.bincount(link).cumsum()[:-1])
    found = [
        Call(
            caller=spans["service"][caller[example]].as_py(),
            callee=names[example],
            traced=bool(traced[example]),
            **whole,
            legs=legs.of(caller[rows], callee[rows]),
        )
        for example, rows, whole in zip(examples.tolist(), by_link, measured, strict=True)
    ]
    found.sort(key=lambda call: (-call["count"], call["caller"], call["callee"]))
    return Calls(calls=found, one_in=one_in)


def _sample(store: Store, stretch: Stretch, margin_ns: int) -> tuple[pa.Table, int]:
    since_ns, until_ns = stretch.first_ns - margin_ns, min(stretch.last_ns + margin_ns, 2**62)
    within = f"FROM spans WHERE start_ns BETWEEN {since_ns:d} AND {until_ns:d}"
    total = store.select(f"SELECT count(*) {within}")[0][0].as_py()
    # Odd, since some tracers leave an id's last bits the same.
    one_in = math.ceil(total / SAMPLE_SPANS) | 1
    budget.charge(_SPAN_BYTES * min(total, 2 * SAMPLE_SPANS))
    chosen = f"{within} AND trace_lo % {one_in:d} = 0"
    read = store.select(f"SELECT {', '.join(_READ.names)} {chosen} LIMIT {4 * SAMPLE_SPANS}")
    budget.charge(_SPAN_BYTES * max(len(read) - 2 * SAMPLE_SPANS, 0))
    spans = widened(read.cast(_READ).combine_chunks(), CORE)
    return shared_ids.arranged(local.distinct(spans)).combine_chunks(), one_in


def _pairs(own: Columns, spans: pa.Table, stretch: Stretch) -> tuple[Ints, Ints]:
    """The rows of each call's two spans. The second is -1 where none answered."""
    trace = own.trace_hi, own.trace_lo
    parent, child = matches([*trace, own.span_id], [*trace, own.parent_id])
    alone = (own.kind == Kind.CLIENT) & pc.not_equal(spans["peer"], "").to_numpy()
    alone[parent] = False
    crossing = own.service[parent] != own.service[child]
    caller = np.append(parent[crossing], np.flatnonzero(alone))
    callee = np.append(child[crossing], np.full(alone.sum(), -1))
    began = own.start_ns[caller]
    inside = (began >= stretch.first_ns) & (began <= stretch.last_ns) & has_time(own)[caller]
    return caller[inside], callee[inside]


def _callees(spans: pa.Table, caller: Ints, callee: Ints) -> tuple[Array, Flags]:
    """A call with no answer goes to the one service that serves its address, else to that."""
    peers, services = (spans[name].to_numpy() for name in ("peer", "service"))
    traced, names = callee >= 0, np.where(callee >= 0, services[callee], peers[caller])
    answering: dict[str, str | None] = {"?": None}
    for peer, service in set(zip(peers[caller[traced]], names[traced], strict=True)):
        answering[peer] = None if peer in answering else service
    for row in np.flatnonzero(~traced).tolist():
        if (service := answering.get(names[row])) is not None:
            names[row], traced[row] = service, True
    return names, traced


class _Legs:
    def __init__(self, spans: pa.Table, fleet: Fleet, most_asked: int) -> None:
        self._own, self._hosts = Columns.of(spans), spans["host"]
        self._fleet, self._most_asked = fleet, most_asked
        self._corrected_ns = column(spans, "start_ns") + shifts(spans, edges_of(spans), fleet)

    def of(self, client: Ints, server: Ints) -> Legs | None:
        own = self._own
        waited, served = (own.end_ns[rows] - own.start_ns[rows] for rows in (client, server))
        held = (server >= 0) & (own.kind[client] == Kind.CLIENT) & (own.kind[server] == Kind.SERVER)
        held &= (own.flaw[client] == Flaw.NONE) & (own.flaw[server] == Flaw.NONE)
        if not (held := held & (served <= waited)).any():
            return None
        client, server, travel = client[held], server[held], (waited - served)[held]
        there = np.clip(self._corrected_ns[server] - self._corrected_ns[client], 0, travel)
        asked = np.linspace(0, len(there) - 1, min(len(there), self._most_asked)).astype(int)
        rows = zip(*(some[asked].tolist() for some in (client, server, there, travel)), strict=True)
        share = sum(self._doubt(*row) for row in rows) / max(int(travel[asked].sum()), 1)
        return Legs(
            there_ns=round(there.mean()),
            server_ns=round(served[held].mean()),
            back_ns=round((travel - there).mean()),
            doubt_ns=round(share * travel.mean()),
        )

    def _doubt(self, client: int, server: int, there_ns: int, travel_ns: int) -> int:
        """How far the way there may be from its estimate. Neither way takes less than no time."""
        callee, caller = (self._fleet.name(self._hosts[row].as_py()) for row in (server, client))
        sent_ns, received_ns = self._own.start_ns[[client, server]].tolist()
        low, high = self._fleet.difference(callee, caller, received_ns)
        gap_ns = received_ns - sent_ns
        least_ns = 0 if high is None else min(max(gap_ns - high, 0), travel_ns)
        most_ns = travel_ns if low is None else min(max(gap_ns - low, 0), travel_ns)
        return int(max(abs(there_ns - least_ns), abs(most_ns - there_ns)))
