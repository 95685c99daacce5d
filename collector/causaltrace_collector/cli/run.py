"""Run a command with its web apps, clients, queries and tasks traced.

For example: causaltrace run -- uvicorn app:app --workers 4
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
from typing import TYPE_CHECKING

from causaltrace_collector.cli.errors import Refusal

if TYPE_CHECKING:
    from causaltrace.tracing.tracer import Tracer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", metavar="COMMAND", help="such as uvicorn, gunicorn or python")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...", help="its arguments")


def run(args: argparse.Namespace) -> int:
    from causaltrace.adapters import startup
    from causaltrace.tracing.tracer import Tracer

    try:
        process = Tracer()  # refuse bad settings now, once, rather than in every worker
    except ValueError as error:
        raise Refusal(str(error)) from None
    # Beside this Python too, so that it works in a virtual environment that is not activated.
    search = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    if (program := shutil.which(args.program, path=search)) is None:
        raise Refusal(f"cannot run {args.program}: no such program")
    print(f"causaltrace: {_announcement(process)}", file=sys.stderr, flush=True)
    folders = [*startup.__path__, os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    command = [program, *args.arguments]
    if os.name == "nt":  # which cannot replace a process; Ctrl-C reaches the child by itself
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(command, env=environment)
    try:
        os.execve(program, command, environment)
    except OSError as error:
        raise Refusal(f"cannot run {args.program}: {error.strerror}") from None


def _announcement(process: "Tracer") -> str:
    from causaltrace.adapters.libraries import survey

    if process.settings.disabled:
        return "tracing nothing, since OTEL_SDK_DISABLED is true"
    traced, untraced = survey()
    destinations = " and ".join(map(str, process.destinations)) or "the app's own exporter alone"
    said = f"tracing {', '.join(traced) or 'only the spans that the app makes'}"
    said += f"; spans go to {destinations}"
    return said + "".join(f"; not {name}, which {why}" for name, why in untraced.items())
