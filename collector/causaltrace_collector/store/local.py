"""SQL over tables in this process, run by DuckDB."""

import functools
import glob
import warnings
from collections.abc import Sequence
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaltrace_collector.analysis import evidence
from causaltrace_collector.analysis.causality.edges import edges_of
from causaltrace_collector.analysis.causality.shared_ids import arranged
from causaltrace_collector.analysis.evidence import Evidence, cells
from causaltrace_collector.store.identity import first_copies, kept
from causaltrace_collector.store.protocol import Counted, Parameters
from causaltrace_collector.table import CORE

# DuckDB's `execute` copies the result, and `sql` binds the query twice. On few spans the binding
# is what costs, so its warning about the copy does not apply.
_FEW_SPANS = 10_000
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", module=__name__)


@functools.cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            # These would make memory grow with the store, and write into the working folder.
            "enable_external_file_cache": False,
            "temp_directory": "",
        }
    )


def select(
    sql: str,
    spans: pa.Table,
    parameters: Parameters | None = None,
    files: Sequence[Path] = (),
    after_ns: int | None = None,
) -> pa.Table:
    """Run a SELECT in which `spans` is the table and the Parquet files, from a time on."""
    rows = "FROM in_memory"
    if files:
        paths = ", ".join(_path_literal(path) for path in files)
        rows += f" UNION ALL FROM read_parquet([{paths}], hive_partitioning = false)"
    if after_ns is not None:
        rows = f"FROM ({rows}) WHERE arrived_ns > {after_ns:d}"
    with _database().cursor() as cursor:
        if files or after_ns is not None:
            cursor.register("in_memory", spans)
            cursor.execute(f"CREATE TEMP VIEW spans AS {rows}")
        else:
            cursor.register("spans", spans)
        if len(spans) <= _FEW_SPANS and not files:
            return cursor.execute(sql, dict(parameters or {})).to_arrow_table()
        return cursor.sql(sql, params=dict(parameters or {})).to_arrow_table()


def _path_literal(path: Path) -> str:
    """A view takes no parameters, and DuckDB reads a path as a glob."""
    return str(duckdb.ConstantExpression(glob.escape(str(path))))


def gather(spans: pa.Table, fresh_from: int = 0) -> tuple[Evidence, pa.Table]:
    """`evidence.gather` on arranged spans, of which those from the given row on are fresh."""
    fresh = pa.array(np.arange(len(spans)) >= fresh_from)
    run = functools.partial(select, spans=spans.select(CORE.names).append_column("fresh", fresh))
    return evidence.gather(run, cells.notable(spans, fresh_from))


def distinct(spans: pa.Table) -> pa.Table:
    """The first copy of each span."""
    return kept(spans, first_copies(spans))


def evidence_of(spans: pa.Table) -> Evidence:
    return gather(arranged(spans))[0]


def violated_traces(spans: pa.Table, counted: Counted | None = None) -> pa.Table:
    """The traces with violations between their own spans, and how many."""
    within = (pc.field("trace_hi") == pc.field("cause_trace_hi")) & (
        pc.field("trace_lo") == pc.field("cause_trace_lo")
    )
    violations = edges_of(spans, only_violated=True).filter(within)
    if counted and len(violations):
        violations = kept(violations, counted(violations))
    return violations.group_by(["trace_hi", "trace_lo"]).aggregate([([], "count_all")])
