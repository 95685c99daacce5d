"""Stores that earlier releases wrote. Every later release must open them, so never rewrite one.

When the format changes, add the next with: python -m tests.collector.store.test_samples
"""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks import workload
from causaltrace_collector.analysis.evidence import Probe
from causaltrace_collector.formats.encode import to_json
from causaltrace_collector.formats.otlp import decode_protobufs
from causaltrace_collector.store import index
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.store.filters import Attribute
from causaltrace_collector.store.folder import FORMAT
from causaltrace_collector.store.protocol import Query
from tests.collector.formats.decoding import decode_json
from tests.collector.store.spans import MS, START_NS, Time, verdict

SAMPLES = Path(__file__).parent / "samples"


def write_sample():
    """Half the spans in a segment and half in the log, as a killed collector leaves them."""
    index.RUN_ENTRIES = 1
    spans = decode_protobufs(list(workload.requests(200, stamped=True)))[0].spans
    with tempfile.TemporaryDirectory() as folder:
        with closing(EmbeddedStore(Path(folder), clock=Time().clock())) as store:
            store.append(spans[:100])
            store.save("sample", b"kept")
        with closing(EmbeddedStore(Path(folder), clock=Time().clock())) as store:
            store.append(spans[100:], [Probe("host-0", 1, START_NS - MS, START_NS, 0, 0)])
            ignore = shutil.ignore_patterns("lock")
            shutil.copytree(folder, SAMPLES / f"format-{FORMAT}", ignore=ignore)


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_store_of_every_format_opens_and_takes_more(tmp_path, number):
    data = shutil.copytree(SAMPLES / f"format-{number}", tmp_path / "data")
    for _ in range(2):
        with closing(EmbeddedStore(data)) as store:
            found = verdict(store)
            assert (found["spans"], found["hosts"]["host-3"][0]) == (200, "skewed")
            rows = store.search(Query(attributes=[Attribute("url.scheme", "=", ("http",))]))[
                "traces"
            ]
            spans = store.traces([int(row["trace_id"], 16) for row in rows])
            assert len(spans) == 200
            text = to_json(spans)
            assert b"causal.recv" in text
            store.append(decode_json(text).spans)
            assert verdict(store) == found
            assert (store.load("sample"), store.health()["problems"]) == (b"kept", [])


if __name__ == "__main__":
    write_sample()
