"""The columns that follow from a span's resource, worked out once for each distinct one."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causaltrace_collector.formats import arrays, hosts, limits, resources
from causaltrace_collector.formats.arrays import Mask, Vector
from causaltrace_collector.formats.attributes import Attributes
from causaltrace_collector.table import HostSource

SAMPLED = "causal.sampled"
KEYS = (hosts.CLOCK, hosts.SESSION, SAMPLED)
_TEXTS = ("service", "host", "host_name", "pod", "instance")
# A sender repeats its resource with every request. Large ones are not worth the memory.
_REMEMBERED_BYTES = 4096

_Overlay = tuple[tuple[str, str], ...]


class _Known(NamedTuple):
    origin: hosts.Origin
    stored: bytes
    partly_sampled: bool
    malformed: bool


def _work_out(message: bytes, overlay: _Overlay, host_attribute: str | None) -> _Known:
    parsed = resources.parse(message)
    resource = parsed or resources.Resource(b"", {})
    texts = resource.texts | dict(overlay)
    origin = hosts.origin(texts, host_attribute)
    return _Known(origin, resource.stored, texts.get(SAMPLED) == "partly", parsed is None)


_remembered = functools.lru_cache(maxsize=2048)(_work_out)


def _known(message: bytes, overlay: _Overlay, host_attribute: str | None) -> _Known:
    small = len(message) + sum(len(text) for _, text in overlay) <= _REMEMBERED_BYTES
    return (_remembered if small else _work_out)(message, overlay, host_attribute)


class Origins:
    """`messages` are ResourceSpans without spans, and `which` says whose each span is."""

    def __init__(
        self,
        messages: Sequence[bytes],
        which: Vector,
        attributes: Attributes,
        host_attribute: str | None,
    ) -> None:
        keys = [hosts.CLOCK, SAMPLED, *filter(None, [host_attribute])]
        # Servers record sessions too, and each would be worked out for nothing.
        if attributes.has(hosts.SESSION).any() and any(
            _known(message, (), None).origin.host_source == HostSource.DEVICE
            for message in messages
        ):
            keys.append(hosts.SESSION)
        cases: list[tuple[bytes, _Overlay]] = [(message, ()) for message in messages]
        for key in keys:
            if (column := attributes.text(key)) is not None:
                texts, text_of_span = arrays.distinct(column)
                codes = which.astype(np.int64) * len(texts) + text_of_span
                codes, which = np.unique(codes, return_inverse=True)
                limits.check(len(codes), limits.DISTINCT_ORIGINS, "different clocks in one request")
                pairs = [divmod(code, len(texts)) for code in codes.tolist()]
                cases = [
                    (cases[case][0], cases[case][1] + (((key, texts[i]),) if texts[i] else ()))
                    for case, i in pairs
                ]
        self._known = [_known(message, overlay, host_attribute) for message, overlay in cases]
        self._which = which
        self._indices = pa.array(which)

    def _texts(self, texts: list[str]) -> pa.Array:
        return pa.array(texts, pa.string()).take(self._indices)

    def columns(self) -> dict[str, pa.Array | Vector]:
        origins = [known.origin for known in self._known]
        sources = np.array([origin.host_source for origin in origins], np.uint8)
        partly = np.array([known.partly_sampled for known in self._known], bool)
        return {
            **{name: self._texts([getattr(each, name) for each in origins]) for name in _TEXTS},
            "host_source": sources[self._which],
            "partly_sampled": partly[self._which],
        }

    def resolution_ns(self) -> Vector:
        ticks = [known.origin.resolution_ns for known in self._known]
        return np.array(ticks, np.int64)[self._which]

    def malformed(self) -> Mask:
        return np.array([known.malformed for known in self._known], bool)[self._which]

    def stored(self) -> pa.Array:
        sizes = np.array([len(known.stored) for known in self._known], np.int64)[self._which]
        limits.check(sizes.sum(), limits.REPEATED_BYTES, "bytes once each span has its resource")
        texts = pa.array([known.stored for known in self._known], pa.string())
        return arrays.shared(texts, self._which)
