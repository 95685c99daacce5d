"""Find wrong clocks in trace files.

Reads OTLP (JSON, JSON lines, protobuf), Jaeger, Zipkin v2, Tempo and the Python SDK's console
output, plain or compressed with gzip or zstd.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from causaltrace_collector.cli import options
from causaltrace_collector.cli.errors import Refusal

if TYPE_CHECKING:
    from causaltrace_collector.analysis.offsets import Fleet
    from causaltrace_collector.analysis.shapes import Notice
    from causaltrace_collector.store.memory import MemoryStore


class Loaded(NamedTuple):
    store: "MemoryStore"
    # About what could not be read.
    notices: list["Notice"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="trace files or folders; - is standard input"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--corrected",
        type=Path,
        metavar="OUT",
        help="write the spans with corrected times to this file, as OTLP JSON lines",
    )
    options.add_policy(parser)


def load(paths: Sequence[str], args: argparse.Namespace, *, core_only: bool = False) -> Loaded:
    from rich.console import Console
    from rich.progress import Progress

    from causaltrace_collector.analysis.report.notices import unusable
    from causaltrace_collector.analysis.report.passed_over import passed_over
    from causaltrace_collector.formats.files import read
    from causaltrace_collector.store.memory import MemoryStore

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Reading", total=None)
        batch = read(
            paths,
            args.host_attribute,
            core_only=core_only,
            progress=lambda done, total: progress.update(task, completed=done, total=total),
        )
        store = MemoryStore()
        store.append(batch.spans)
    return Loaded(store, unusable(batch.unusable, batch.skipped) + passed_over(batch.passed_over))


def solved(store: "MemoryStore", args: argparse.Namespace) -> "Fleet":
    from causaltrace_collector.analysis.offsets import solve
    from causaltrace_collector.analysis.wording import listed

    fleet = solve(store.evidence(), options.policy(args))
    if args.reference is not None and fleet.reference in (None, fleet.roster.collector):
        raise Refusal(
            f"--reference {args.reference} is neither a host in these files nor a service that "
            f"runs on just one. The hosts are {listed(fleet.roster.names[:-1], 20) or 'none'}"
        )
    return fleet


def _write_corrected(store: "MemoryStore", fleet: "Fleet", path: Path) -> None:
    from causaltrace_collector.analysis.causality.edges import edges_of
    from causaltrace_collector.analysis.offsets.correction import shifts
    from causaltrace_collector.cli import corrected
    from causaltrace_collector.formats.encode import to_json_lines

    shift_ns = shifts(store.spans, edges_of(store.spans), fleet)
    corrected.write(path, to_json_lines(store.recorded, shift_ns))
    moved = int((shift_ns != 0).sum())
    print(f"Wrote {len(shift_ns):,} spans to {path}, {moved:,} of them moved.", file=sys.stderr)


def run(args: argparse.Namespace) -> int:
    import msgspec

    from causaltrace_collector.analysis.causality.edges import edges_of
    from causaltrace_collector.analysis.report import report, violations
    from causaltrace_collector.cli import corrected
    from causaltrace_collector.cli.diagnosis import print_diagnosis
    from causaltrace_collector.cli.findings_text import print_findings
    from causaltrace_collector.findings.report import find

    if out := args.corrected:
        corrected.check(out, args.files)
    store, notices = load(args.files, args, core_only=out is None)
    fleet = solved(store, args)
    clocks, findings = report(fleet), find(store, fleet)
    clocks["notices"] += notices
    if out:
        _write_corrected(store, fleet, out)
    if not args.json:
        print_diagnosis(clocks)
        print_findings(findings)
        return 0
    if len(clocks["violations"]) < clocks["violation_count"]:
        clocks["violations"] = violations(edges_of(store.spans, only_violated=True), fleet)
    sys.stdout.buffer.write(msgspec.json.encode({**clocks, **findings}) + b"\n")
    return 0
