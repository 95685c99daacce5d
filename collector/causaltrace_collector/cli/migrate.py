"""Copy a store into a new ClickHouse database. Stop its collectors first."""

import argparse
from contextlib import closing
from pathlib import Path

from causaltrace_collector.cli import options
from causaltrace_collector.cli.errors import Refusal


def configure(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "data", nargs="?", type=Path, metavar="DIR", help="an embedded store; it is kept"
    )
    source.add_argument(
        "--from-database",
        metavar="NAME",
        help="a database on the same cluster whose tables are not replicated; it is kept",
    )
    options.add(parser, "--clickhouse", type=options.url, metavar="URL", help="where to copy it")
    options.add(
        parser,
        "--retention",
        type=options.duration,
        default="7d",
        metavar="TIME",
        help="as the collectors will have it; ClickHouse drops spans that arrived earlier",
    )


def run(args: argparse.Namespace) -> int:
    from rich.console import Console

    from causaltrace_collector.store.embedded import EmbeddedStore
    from causaltrace_collector.store.folder import MARKER
    from causaltrace_collector.store.protocol import CannotOpen, Unavailable

    try:
        from causaltrace_collector.store.clickhouse import ClickHouseStore
        from causaltrace_collector.store.clickhouse.migration import gather_replicas, migrate
    except ModuleNotFoundError:
        raise Refusal(
            "this needs ClickHouse's client: pip install 'causaltrace[clickhouse]'"
        ) from None

    if not args.clickhouse:
        raise Refusal("say where to copy the store, with --clickhouse URL")
    if args.data and not (args.data / MARKER).exists():
        raise Refusal(f"there is no causaltrace store in {args.data}")
    total = 0
    try:
        with (
            closing(ClickHouseStore(args.clickhouse, args.retention)) as target,
            Console(stderr=True).status("Copying") as status,
        ):

            def copied(count: int) -> None:
                nonlocal total
                total += count
                status.update(f"Copied {total:,} spans")

            if args.data:
                with closing(EmbeddedStore(args.data)) as source:
                    migrate(source, target, copied)
            else:
                copied(gather_replicas(args.from_database, target))
    except (CannotOpen, Unavailable) as error:
        raise Refusal(str(error)) from error
    rest = "the evidence and the alerts" if args.data else "the alerts"
    print(f"Copied {total:,} spans, with {rest}. {args.data or args.from_database} was kept.")
    return 0
