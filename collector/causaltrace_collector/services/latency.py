"""Rate, errors and percentiles over time, by service and by operation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.analysis.arrays import Array, Ints, codes, column, mixed, starts
from causaltrace_collector.services.shapes import Figures, Point, Series, Services
from causaltrace_collector.store.protocol import Query, Store
from causaltrace_collector.store.tally import Grouping, middle_ns, text_codes
from causaltrace_collector.table import Kind

SECOND = 10**9
_MOST_STEPS = 60
_DAY = 86_400
_STEPS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 10_800, 21_600)
_PERCENTILES = (50, 95, 99)
_POINT_BYTES = 800


class Stretch(NamedTuple):
    """Both ends are included."""

    first_ns: int
    last_ns: int

    @property
    def seconds(self) -> float:
        """No less than the shortest step, so that a lone span has no absurd rate."""
        return max((self.last_ns - self.first_ns + 1) / SECOND, _STEPS_S[0])


def stretch_of(store: Store, query: Query, now_ns: int | None) -> Stretch | None:
    """From the first span in the query's range. A range that is asked for shows a final silence."""
    if (extent := store.extent(query)) is None:
        return None
    first_ns, last_ns = extent
    if now_ns is None or query.since_ns is None:
        return Stretch(first_ns, last_ns)
    return Stretch(first_ns, max(last_ns, min(now_ns, query.until_ns or now_ns)))


def figures(
    groups: Ints, durations_ns: Ints, counts: Ints, failed: Array, seconds: Sequence[float]
) -> list[Figures]:
    """For each group from 0 on. A row stands for `counts` spans, and no group is empty."""
    order = np.lexsort((durations_ns, groups))
    totals = np.bincount(groups, counts, len(seconds)).astype(np.int64)
    errors = np.bincount(groups, counts * failed, len(seconds)).astype(np.int64)
    reached, before = counts[order].cumsum(), totals.cumsum() - totals
    percentiles = (
        durations_ns[order[reached.searchsorted(before - (-totals * p // 100))]].tolist()
        for p in _PERCENTILES
    )
    return [
        Figures(count=n, errors=bad, rate_per_s=n / length, p50_ns=p50, p95_ns=p95, p99_ns=p99)
        for n, bad, length, p50, p95, p99 in zip(
            totals.tolist(), errors.tolist(), seconds, *percentiles, strict=True
        )
    ]


def services(
    store: Store, query: Query, stretch: Stretch | None, split: str | None, limit: int
) -> Services:
    if stretch is None:
        return Services(
            since_ns=None, until_ns=None, step_ns=0, services=[], operations=[], more=False
        )
    step_ns = _step_ns(stretch)
    tally = store.tally(query, Grouping(step_ns, split))
    service, served = text_codes(tally, "service"), _served(tally)
    # One operation is shown whole, whatever its kind.
    serving = np.isin(service, service[served]) & (query.operation is None)
    lists = [
        _series(rows, keys, stretch, step_ns, limit + 1)
        for rows, keys in (
            (tally.filter(served | ~serving), ("service", "split")),
            (tally, ("service", "name", "split")),
        )
    ]
    return Services(
        since_ns=str(stretch.first_ns),
        until_ns=str(stretch.last_ns),
        step_ns=step_ns,
        services=lists[0][:limit],
        operations=lists[1][:limit],
        more=max(map(len, lists)) > limit,
    )


def _step_ns(stretch: Stretch) -> int:
    least_s = stretch.seconds / _MOST_STEPS
    step_s = next((s for s in _STEPS_S if s >= least_s), -(-least_s // _DAY) * _DAY)
    return round(step_s * SECOND)


def _served(tally: pa.Table) -> Array:
    return np.isin(column(tally, "kind"), (Kind.SERVER, Kind.CONSUMER))


def _series(
    tally: pa.Table, keys: Sequence[str], stretch: Stretch, step_ns: int, limit: int
) -> list[Series]:
    if not len(tally):
        return []
    group = codes(mixed(*(text_codes(tally, key) for key in keys)))
    spent = np.bincount(group, middle_ns(column(tally, "bin")) * 1.0 * column(tally, "spans"))
    place = np.argsort(np.argsort(-spent, kind="stable"))[group]
    rows = np.flatnonzero(place < limit)
    rows = rows[np.lexsort((column(tally, "step")[rows], place[rows]))]
    tally, place = tally.take(rows), place[rows]
    step = column(tally, "step")
    measured = middle_ns(column(tally, "bin")), column(tally, "spans"), column(tally, "error")

    named = tally.select(keys).filter(starts(place)).to_pylist()
    served = np.bincount(place, _served(tally)) > 0
    series = [
        Series(
            service=names["service"],
            operation=names.get("name"),
            split=names["split"][1:] if names["split"] else None,
            served=serves,
            **whole,
            points=[],
        )
        for names, serves, whole in zip(
            named,
            served.tolist(),
            figures(place, *measured, [stretch.seconds] * len(named)),
            strict=True,
        )
    ]
    opens = starts(place, step)
    budget.charge(_POINT_BYTES * int(opens.sum()))
    parts = [_part(stretch, number * step_ns, step_ns) for number in step[opens].tolist()]
    points = figures(opens.cumsum() - 1, *measured, [part.seconds for part in parts])
    for owner, part, own in zip(place[opens].tolist(), parts, points, strict=True):
        point = Point(since_ns=str(part.first_ns), until_ns=str(part.last_ns), **own)
        series[owner]["points"].append(point)
    return series


def _part(stretch: Stretch, start_ns: int, step_ns: int) -> Stretch:
    """A step, less what lies outside the stretch. One that began since then is left whole."""
    last_ns = start_ns + step_ns - 1
    if start_ns > stretch.last_ns or last_ns < stretch.first_ns:
        return Stretch(start_ns, last_ns)
    return Stretch(max(start_ns, stretch.first_ns), min(last_ns, stretch.last_ns))
