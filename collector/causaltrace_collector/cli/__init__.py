"""Causal tracing: proves which host's clock is wrong, and by how much."""

import argparse
import importlib
import importlib.metadata
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from causaltrace_collector.cli.errors import Refusal
from causaltrace_collector.cli.terminal import printable, tolerate_any_encoding

# Each is a module with a docstring, `configure(parser)` and `run(args)`. It imports what is heavy
# inside `run`, so that help is quick and works without the collector's dependencies.
_COMMANDS = ("collector", "analyze", "view", "hosts", "check", "order", "run", "beacon", "migrate")
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    tolerate_any_encoding()
    args = _parser().parse_args(argv)
    try:
        status: int = args.execute(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader left, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if (cause := _cause(error)) is None:
            raise
        print(f"causaltrace: {printable(cause)}", file=sys.stderr)
        return 2
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="causaltrace", description=__doc__)
    parser.add_argument(
        "--version", action="version", version=importlib.metadata.version("causaltrace")
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _commands().items():
        description = module.__doc__ or ""
        command = commands.add_parser(
            name, help=description.partition("\n")[0], description=description
        )
        module.configure(command)
        command.set_defaults(execute=module.run)
    return parser


def _commands() -> dict[str, ModuleType]:
    added = importlib.metadata.entry_points(group="causaltrace.commands")
    modules = {entry.name: entry.module for entry in added}
    modules |= {name: f"{__name__}.{name}" for name in _COMMANDS}
    return {name: importlib.import_module(module) for name, module in modules.items()}


def _cause(error: Exception) -> str | None:
    """What to tell the user, or None if the error is a fault of ours."""
    if isinstance(error, ModuleNotFoundError) and not (error.name or "").startswith("causaltrace"):
        extra = "clickhouse" if error.name == "clickhouse_connect" else "collector"
        return (
            f"this command needs {error.name}. Install it with: pip install 'causaltrace[{extra}]'"
        )
    if isinstance(error, Refusal):
        return str(error)
    from causaltrace_collector.formats.errors import BadInput

    return str(error) if isinstance(error, BadInput) else None
