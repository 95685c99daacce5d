"""The demo's child processes. Each watches a pipe from the parent, so none can outlive it."""

import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from causaltrace_demo.fleet import Peers

_GRACE_S = 5

# A function of this module, and its arguments after the lifeline.
Job = tuple[Callable[..., None], tuple[Any, ...]]


@contextlib.contextmanager
def children(jobs: dict[str, Job]) -> Iterator[list[BaseProcess]]:
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    started: list[BaseProcess] = []
    try:
        # Children inherit this, so a Ctrl-C during their start-up is the parent's alone.
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            for name, (job, arguments) in jobs.items():
                child = context.Process(target=job, args=(lifeline, *arguments), name=name)
                child.start()
                started.append(child)
        finally:
            signal.signal(signal.SIGINT, on_interrupt)
        yield started
    finally:
        held.close()
        for process in started:
            process.join()


def run_collector(lifeline: Connection, port: int) -> None:
    """The ordinary collector, on a temporary folder. It is told nothing about the shop."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    folder = tempfile.TemporaryDirectory(prefix="causaltrace-demo-", ignore_cleanup_errors=True)

    def shut_down() -> None:
        signal.raise_signal(signal.SIGTERM)
        time.sleep(_GRACE_S)
        folder.cleanup()

    with folder, open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        _detach(lifeline, shut_down)
        os.environ["OTEL_RESOURCE_ATTRIBUTES"] = "host.name=collector-1"
        from causaltrace_collector.cli import main

        flags = ["--data", folder.name, "--port", str(port), "--alert-after", "5s"]
        sys.exit(main(["collector", *flags]))


def run_service(
    lifeline: Connection, name: str, peers: Peers, listener: socket.socket, collector: str
) -> None:
    _detach(lifeline)
    os.environ.update(OTEL_EXPORTER_OTLP_ENDPOINT=collector, NO_PROXY="*", no_proxy="*")
    from causaltrace_demo.service import serve

    serve(name, peers, listener)


def _detach(lifeline: Connection, shut_down: Callable[[], None] = lambda: None) -> None:
    """End with the lifeline, and forget the user's settings: they name real systems."""
    for variable in list(os.environ):
        if variable.startswith(("OTEL_", "CAUSALTRACE_")):
            del os.environ[variable]

    def watch() -> None:
        wait([lifeline])
        shut_down()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
