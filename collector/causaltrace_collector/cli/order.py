"""Say how two spans or events are ordered, in one trace or two, with the proof.

Name each as TRACE/SPAN or SPAN, optionally followed by :send, :recv, :mark, :start or :end, or by
its stamp. Without files, a running collector is asked.
"""

import argparse
import json

from causaltrace_collector.cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B")
    parser.add_argument("files", nargs="*", metavar="FILE", help="trace files or folders")
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")
    options.add_url(parser)
    parser.set_defaults(host_attribute=None)


def run(args: argparse.Namespace) -> int:
    from causaltrace_collector.cli.findings_text import print_order

    if args.files:
        from causaltrace_collector.analysis.offsets import Policy, solve
        from causaltrace_collector.cli.analyze import load
        from causaltrace_collector.findings.order import order

        store, _ = load(args.files, args, core_only=True)
        answer = order(store, solve(store.evidence(), Policy()), args.a, args.b)
    else:
        from causaltrace_collector.cli.remote import ask

        answer = ask(args.url, "/api/order", a=args.a, b=args.b)
    if args.json:
        print(json.dumps(answer))
    else:
        print_order(answer)
    return 0
