"""A real collector that also writes down each probe that it gives to its store."""

import contextlib
import os
import sys
from pathlib import Path

import msgspec

from causaltrace_collector.analysis.evidence import Probe
from causaltrace_collector.cli import main
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.store.memory import MemoryStore
from tests.collector.served import collector
from tests.programs import ROOT, eventually


class Keeping(MemoryStore):
    """Keeps the probes of each append apart."""

    def __init__(self):
        super().__init__()
        self.appends = []

    def append(self, spans, exports=()):
        self.appends.append(list(exports))
        return {}

    def probes(self, kind):
        return [probe for probes in self.appends for probe in probes if probe.kind is kind]


@contextlib.contextmanager
def recording(folder, *flags, env=None):
    """The collector, with `probes(kind, host, count)`, which waits for so many and returns all."""
    record = folder / "probes.jsonl"
    record.write_bytes(b"")

    def probes(kind, host=None, count=1):
        def found():
            lines = record.read_bytes().split(b"\n")[:-1]
            every = (msgspec.json.decode(line, type=Probe) for line in lines)
            return [probe for probe in every if probe.kind is kind and host in (None, probe.host)]

        eventually(lambda: len(found()) >= count)
        return found()

    program, env = (sys.executable, "-m", __name__), {"RECORD": str(record)} | (env or {})
    with collector(folder / "data", *flags, program=program, env=env, cwd=ROOT) as served:
        served.probes = probes
        yield served


def offset(probe):
    """The bounds on the host's clock minus the steady clock."""
    return probe.sent_ns - probe.arrived_ns, probe.received_ns - probe.answered_ns


if __name__ == "__main__":
    append = EmbeddedStore.append

    def recording_append(store, spans, exports=()):
        with Path(os.environ["RECORD"]).open("ab") as record:
            record.write(msgspec.json.Encoder().encode_lines(exports))
        return append(store, spans, exports)

    EmbeddedStore.append = recording_append
    sys.exit(main())
