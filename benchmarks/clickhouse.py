"""What a stock span costs with the ClickHouse store, for sizing. The engine is chDB.

Spans are appended 20,000 at a time and folded 400,000 at a time. ClickHouse's figures are the CPU
time of the engine's process, its HTTP front included. The front holds asynchronous inserts as a
server does.
"""

import argparse
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager

import psutil

from benchmarks import workload
from benchmarks.ingest import cpu_s
from causaltrace_collector.formats.otlp import decode_protobufs
from causaltrace_collector.store.clickhouse import ClickHouseStore
from tests.collector.store.chdb_front import clickhouse

BODIES_PER_APPEND, BODIES_PER_FOLD = 40, 800


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    spans = 100_000 if parser.parse_args().quick else 800_000
    bodies = list(workload.requests(spans, at_once=100))
    seconds: Counter[str] = Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        clickhouse(folder) as new_database,
        closing(ClickHouseStore(new_database())) as store,
    ):
        (engine,) = psutil.Process().children()

        @contextmanager
        def timed(what):
            ours, theirs = time.process_time(), cpu_s(engine.pid)
            began = time.perf_counter()
            yield
            if what == "inserting":
                seconds["One collector appending, on the wall"] += time.perf_counter() - began
            seconds["Collector: decoding and sending"] += time.process_time() - ours
            seconds[f"ClickHouse: {what}"] += cpu_s(engine.pid) - theirs

        for first in range(0, len(bodies), BODIES_PER_APPEND):
            end = first + BODIES_PER_APPEND
            with timed("inserting"):
                store.append(decode_protobufs(bodies[first:end])[0].spans)
            if end % BODIES_PER_FOLD == 0 or end >= len(bodies):
                with timed("folding"):
                    store.evidence()
        with timed("one merge"):
            store.connection.command("OPTIMIZE TABLE span_rows FINAL")
        sizes = store.connection.query(
            """SELECT if(table = 'folding', 'Disk for folds', 'Disk') AS what,
                sum(bytes_on_disk) AS size FROM system.parts
            WHERE active AND database = currentDatabase() GROUP BY what ORDER BY what"""
        )
    print(f"| With ClickHouse ({spans:,} spans) | A span |\n| --- | --- |")
    for what, spent in seconds.items():
        print(f"| {what} | {spent / spans * 1e6:.1f} µs |")
    for row in sizes.to_pylist():
        print(f"| {row['what']} | {row['size'] / spans:.0f} B |")


if __name__ == "__main__":
    main()
