"""Let the collector measure this machine's clock, where no Python app runs.

It sends probes and nothing else, with what the kernel claims of its own synchronisation. The token
is read from $CAUSALTRACE_TOKEN, and the host's name from $OTEL_RESOURCE_ATTRIBUTES if it is there.
"""

import argparse
import itertools
import os
import queue
import signal
import sys
import time
from typing import Any

from causaltrace_collector.cli import options
from causaltrace_collector.cli.errors import Refusal

_ADVICE = {
    "HTTP 401": "Set CAUSALTRACE_TOKEN to a token that may write",
    "HTTP 403": "Set CAUSALTRACE_TOKEN to a token that may write",
    "HTTP 404": "It is not a causaltrace collector, or one from before probes",
    "HTTP 405": "It is not a causaltrace collector, or one from before probes",
}


def configure(parser: argparse.ArgumentParser) -> None:
    options.add(
        parser,
        "--endpoint",
        type=options.url,
        default="http://localhost:4318",
        metavar="URL",
        help="the collector",
    )


def run(args: argparse.Namespace) -> int:
    from causaltrace.tracing.destination import collector_at
    from causaltrace.tracing.prober import Prober
    from causaltrace.tracing.resource import OwnResource, texts_of
    from causaltrace.tracing.run import Run
    from causaltrace_collector import kernel

    os.environ.setdefault("OTEL_SERVICE_NAME", "beacon")
    collector, own = collector_at(args.endpoint), OwnResource(process := Run())
    problems: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def describe() -> dict[str, Any]:
        resource = texts_of(own.attributes())
        if (claim := kernel.claim()) is None:
            return {"resource": resource}
        return {"resource": resource, "kernel": {"synchronised": claim[0], "error_ns": claim[1]}}

    # As a container's first process, it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    prober = Prober(collector, time.time_ns, describe, process.resumed, problems.put)
    prober.start()
    for problem, _ in itertools.groupby(iter(problems.get, "")):  # each change is said once
        if prober.is_refused:
            break
        said = f"No answer from {collector} ({problem})" if problem else f"Probing {collector}"
        print(said, file=sys.stderr, flush=True)
    advice = _ADVICE.get(problem or "", "Check --endpoint")
    raise Refusal(f"{collector} refuses probes ({problem}). {advice}.")
