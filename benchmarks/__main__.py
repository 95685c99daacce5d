"""Run every benchmark, or those named. Each prints Markdown rows; see docs/benchmarks.md."""

import argparse
import subprocess
import sys

NAMES = [
    *("middleware", "adapters", "paging", "probes", "memory", "served", "imports"),
    *("ingest", "queries", "evaluation", "analyze", "clickhouse"),
    *("viewer", "wide", "writes", "accuracy", "soundness"),
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
parser.add_argument("--quick", action="store_true", help="smaller inputs and fewer rounds")
args = parser.parse_args()
if unknown := set(args.names) - set(NAMES):
    parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")

failed = []
for name in args.names or NAMES:
    print(f"\n## {name}\n", flush=True)
    if subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *["--quick"] * args.quick]):
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
