"""Exit 1 if a clock is proven skewed, 2 if no host can be judged, else 0. For cron and CI."""

import argparse
from typing import TYPE_CHECKING

from causaltrace_collector.cli import options
from causaltrace_collector.cli.errors import Refusal

if TYPE_CHECKING:
    from causaltrace_collector.alerts.verdict import Verdict


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="trace files to check instead of a collector"
    )
    collector = parser.add_argument_group("for a running collector")
    options.add_url(collector)
    options.add(
        collector,
        "--max-age",
        type=options.duration,
        metavar="TIME",
        help="how old fresh evidence may be, if not the collector's --alert-silence",
    )
    options.add_policy(parser.add_argument_group("for files"))


def run(args: argparse.Namespace) -> int:
    from causaltrace_collector.cli.terminal import printable

    verdict = _of_files(args) if args.files else _of_collector(args)
    if verdict["verdict"] == "blind":
        where = "the files hold no" if args.files else "the collector has no fresh"
        command = "analyze" if args.files else "hosts"
        raise Refusal(f"{where} evidence that judges a host; `causaltrace {command}` says why")
    for fault in verdict["faults"]:
        print("SKEWED:", printable(fault))
    if not verdict["faults"]:
        print("No clock is proven skewed.")
    print(f"Hosts proven within the threshold: {verdict['ok']}. Unknown: {verdict['unknown']}.")
    return 1 if verdict["faults"] else 0


def _of_collector(args: argparse.Namespace) -> "Verdict":
    from causaltrace_collector.cli.remote import ask

    age = {} if args.max_age is None else {"max_age_ns": args.max_age}
    verdict: Verdict = ask(args.url, "/api/check", **age)
    return verdict


def _of_files(args: argparse.Namespace) -> "Verdict":
    from causaltrace_collector.alerts.verdict import verdict
    from causaltrace_collector.analysis.report import report
    from causaltrace_collector.cli.analyze import load, solved

    store, _ = load(args.files, args, core_only=True)
    return verdict(report(solved(store, args)))
