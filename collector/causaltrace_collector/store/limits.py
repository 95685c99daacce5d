"""What a live store refuses, so that its work stays bounded."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.store.identity import TraceIds, kept
from causaltrace_collector.store.protocol import Refused
from causaltrace_collector.table import HostSource

MAX_TRACE_SPANS = 200_000
# Browsers and phones do not count: they would crowd out the servers.
MAX_HOSTS = 10_000
_HOST_MEMORY_NS = 3600 * 10**9

TOO_MANY_SPANS = f"its trace already has {MAX_TRACE_SPANS:,} spans"
TOO_MANY_HOSTS = f"its host is new, and {MAX_HOSTS:,} others have sent spans in the last hour"


class Limits:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen_ns: dict[str, int] = {}  # by host, the longest silent first
        self._full = TraceIds.from_ints([])

    def close_traces(self, full: TraceIds) -> None:
        """Folding counts a trace's spans; what comes after that is refused."""
        with self._lock:
            new = ~full.among(self._full)
            self._full += TraceIds(full.hi[new], full.lo[new])

    def admit(self, spans: pa.Table, now_ns: int) -> tuple[pa.Table, Refused]:
        refused: Refused = {}
        admitted = np.ones(len(spans), np.bool_)
        if len(self._full) and (late := TraceIds.of(spans).among(self._full)).any():
            refused[TOO_MANY_SPANS] = np.flatnonzero(late)
            admitted = ~late
        counted = admitted & (spans["host_source"].to_numpy() != HostSource.DEVICE)
        hosts = pc.unique(kept(spans.select(["host"]), counted)["host"])
        if strangers := self.strangers(hosts.to_pylist(), now_ns):
            strange = counted & pc.is_in(spans["host"], pa.array(strangers)).to_numpy()
            refused[TOO_MANY_HOSTS] = np.flatnonzero(strange)
            admitted &= ~strange
        return kept(spans, admitted), refused

    def strangers(self, hosts: list[str], now_ns: int) -> list[str]:
        """Remember the hosts, and return those for which there is no room."""
        strangers = []
        with self._lock:
            for host in hosts:
                if self._seen_ns.pop(host, None) is None and len(self._seen_ns) >= MAX_HOSTS:
                    quietest = next(iter(self._seen_ns))
                    if now_ns - self._seen_ns[quietest] < _HOST_MEMORY_NS:
                        strangers.append(host)
                        continue
                    del self._seen_ns[quietest]
                self._seen_ns[host] = now_ns
        return strangers
