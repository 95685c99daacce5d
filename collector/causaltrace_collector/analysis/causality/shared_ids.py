"""Different spans that were recorded under one id, here called twins.

Envoy and Brave can give a call's client and server spans the same id, and a faulty tracer can
repeat an id by accident. Stores keep the ids as they were recorded. `arranged` gives each twin an
id of its own just before spans are analysed or shown, so the order of arrival does not matter.
"""

import zlib

import numpy as np
import pyarrow as pa

from causaltrace_collector.analysis.arrays import Array, Flags, Ints, Words, codes, mixed, starts
from causaltrace_collector.analysis.causality.pairing import Columns, matches
from causaltrace_collector.table import Kind

# Two rows with one id are copies of one span if they agree in these columns.
DISTINGUISHING = ("kind", "start_ns", "name", "service", "host_name")
# Starts are compared in whole microseconds, which is all that a copy from Jaeger has.
START_GRAIN_NS = 1_000
# All the columns that this module reads.
READ = ("trace_hi", "trace_lo", "span_id", "parent_id", "host", *DISTINGUISHING)


def fingerprints(spans: pa.Table) -> Words:
    """A hash of the span's id and of those distinguishing columns that the table has."""
    names = [name for name in DISTINGUISHING if name in spans.column_names]
    return mixed(spans["span_id"].to_numpy(), *(_numbers(spans, name) for name in names))


def _numbers(spans: pa.Table, name: str) -> Ints:
    """The column as integers, which are the same in every table."""
    values = spans[name].combine_chunks()
    if pa.types.is_string(values.type):
        coded = values.cast(pa.binary()).dictionary_encode()
        hashes = np.array([zlib.crc32(text) for text in coded.dictionary.to_pylist()], np.int64)
        return np.asarray(hashes[coded.indices.to_numpy()])
    numbers = values.to_numpy().astype(np.int64)
    return np.asarray(numbers // START_GRAIN_NS if name == "start_ns" else numbers)


def repeated(spans: pa.Table) -> Ints:
    """The rows whose trace and span id another row has too. They are matched by hash."""
    keys = mixed(*(spans[name].to_numpy() for name in ("trace_hi", "trace_lo", "span_id")))
    ordered = np.sort(keys)
    return np.flatnonzero(np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]]))


def arranged(spans: pa.Table) -> pa.Table:
    """The same rows, with no id used twice in a trace. Each span must be there only once.

    If one twin made a call and the others served it, the caller keeps the id and becomes their
    parent. If the twins ran on one host and none made a call, the earliest keeps the id. In any
    other case none keeps it, because a wrong guess at a parent would be taken as proof. A twin
    that loses the id gets its fingerprint instead.

    A child hangs from the latest twin to have begun on its own host. If there is none, it hangs
    from the twin that kept the id, or is an orphan.
    """
    if not len(rows := repeated(spans)):
        return spans
    read = spans.select(READ)
    every, own_ids = Columns.of(read), fingerprints(read.take(rows))
    family = codes(mixed(every.trace_hi[rows], every.trace_lo[rows], every.span_id[rows]))
    calls = np.isin(every.kind[rows], (Kind.CLIENT, Kind.PRODUCER))
    order = np.lexsort((own_ids, every.start_ns[rows] // START_GRAIN_NS, ~calls, family))
    rows, own_ids, family, calls = rows[order], own_ids[order], family[order], calls[order]
    twins, first = every.take(rows), starts(family)

    def all_of_family(flags: Flags) -> Flags:
        return np.asarray((np.bincount(family, ~flags) == 0)[family])

    serves = np.isin(twins.kind, (Kind.SERVER, Kind.CONSUMER))
    one_call = all_of_family(np.where(first, calls, serves))
    one_host = all_of_family(~calls & (twins.host == twins.host[first][family]))
    span_ids, parent_ids = every.span_id.copy(), every.parent_id.copy()
    span_ids[rows] = np.where(first & (one_call | one_host), twins.span_id, own_ids)
    children, parents = _on_own_host(every, twins)
    parent_ids[children] = span_ids[rows[parents]]
    served = rows[one_call & ~first]
    parent_ids[served] = every.span_id[served]
    for name, ids in ("span_id", span_ids), ("parent_id", parent_ids):
        spans = spans.set_column(spans.schema.get_field_index(name), name, pa.array(ids))
    return spans


def _on_own_host(every: Columns, twins: Columns) -> tuple[Ints, Ints]:
    """The rows whose parent has twins on their own host, and which twin each hangs from."""

    def place(spans: Columns, ids: Array) -> Words:
        return mixed(spans.trace_hi, spans.trace_lo, ids, spans.host.astype(np.int64))

    offered, wanted = place(twins, twins.span_id), place(every, every.parent_id)
    children = np.flatnonzero(np.isin(wanted, offered) & (every.parent_id != every.span_id))
    places = np.concatenate([offered, wanted[children]])
    # The sort is stable, so each child comes after the twins that began no later than it did.
    order = np.lexsort((np.concatenate([twins.start_ns, every.start_ns[children]]), places))
    is_twin = order < len(offered)
    in_order, sorted_children = order[is_twin], order[~is_twin]
    latest = np.cumsum(is_twin)[~is_twin] - 1
    earliest = np.searchsorted(offered[in_order], places[sorted_children])
    return children[sorted_children - len(offered)], in_order[np.maximum(latest, earliest)]


def in_context(recorded: pa.Table, traces: pa.Table) -> pa.Table:
    """The recorded spans and, below them, the rest of their arranged `traces`, all arranged."""

    def keys(spans: pa.Table, ids: Array) -> list[Array]:
        trace = (spans[name].to_numpy() for name in ("trace_hi", "trace_lo"))
        return [*trace, ids]

    own = keys(recorded, fingerprints(recorded))
    others = np.ones(len(traces), bool)
    # A span's fingerprint is its id in `traces` if it lost the recorded one.
    for ids in fingerprints(traces), traces["span_id"].to_numpy():
        others[matches(own, keys(traces, ids))[1]] = False
    return arranged(pa.concat_tables([recorded, traces.filter(others)]))
