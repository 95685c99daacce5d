"""The collector's report beside the truth, which only the demo knows."""

from typing import Any

from rich import box
from rich.table import Table

from causaltrace_collector.cli.findings_text import print_findings
from causaltrace_collector.cli.terminal import say, terminal
from causaltrace_demo.fleet import SERVICES

_SET_OFFSETS = {machine.host: machine.offset_ns for machine in SERVICES.values()}
# Enough hops that a few of them met no delay.
_ENOUGH_TRACES = 30


def with_set_offsets(report: dict[str, Any]) -> dict[str, Any]:
    hosts = [host | {"set_offset_ns": _SET_OFFSETS.get(host["host"])} for host in report["hosts"]]
    return report | {"hosts": hosts}


def is_complete(report: dict[str, Any]) -> bool:
    """Whether every host has a verdict and both ends of each scene have arrived."""
    decided = {host["host"] for host in report["hosts"] if host["status"] != "unknown"}
    return bool(
        decided >= _SET_OFFSETS.keys()
        and report["traces"] >= _ENOUGH_TRACES
        and report["write_counts"]["lost"]
        and report["handled_twice_count"]
    )


def print_outcome(report: Any, url: str) -> None:
    table = Table("host", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("set (ms)", "found (ms)", "proven (ms)"):
        table.add_column(heading, justify="right")
    table.add_column("status")
    for host in report["hosts"]:
        table.add_row(
            host["host"],
            _ms(host["set_offset_ns"]),
            _ms(host["offset_ns"]),
            f"{_ms(host['low_ns'])} to {_ms(host['high_ns'])}",
            host["status"],
            style="bold red" if host["status"] == "skewed" else None,
        )
    console = terminal()
    console.print("", table, "")
    say(
        console,
        f"The collector was not told the set offsets. It found them by probes and from "
        f"{report['spans']:,} spans, in which {report['violation_count']:,} effects seem to "
        "precede their causes.",
    )
    print_findings(report)
    console.print()
    say(console, f"See the proofs at {url}")


def _ms(offset_ns: int | None) -> str:
    return "?" if offset_ns is None else f"{offset_ns / 1e6:+.2f}"
