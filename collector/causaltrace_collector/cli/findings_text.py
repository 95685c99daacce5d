"""The findings as text."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console

from causaltrace_collector.analysis.wording import counted, moment
from causaltrace_collector.cli.terminal import say, terminal
from causaltrace_collector.findings.shapes import Findings, Order, Place, Waypoint

_SHOWN = 5


def print_findings(findings: Findings) -> None:
    """Prints nothing if there is nothing to say."""
    console = terminal()
    if findings["write_count"] or findings["writes_undecided"]:
        _print_writes(console, findings)
    if findings["unanswered_count"]:
        _print_unanswered(console, findings)


def print_order(order: Order) -> None:
    console = terminal()
    say(console, order["text"], "bold")
    if in_time := order.get("in_time"):
        say(console, in_time["text"])
    if order["apart"]:
        say(console, "The earlier span ended before the later one began.")
    for label, waypoint in (("first: ", order["a"]), ("second:", order["b"])):
        say(console, f"{label} {_waypoint(waypoint)}", indent=2)
    if order["path"]:
        say(console, "Proof, from the earlier to the later:")
    for waypoint in order["path"]:
        say(console, _waypoint(waypoint), indent=2)


def _print_writes(console: Console, findings: Findings) -> None:
    console.print()
    examined, tally = (
        counted(findings["writes_examined"], "write"),
        _tally(findings["write_counts"]),
    )
    say(console, f"Of {examined}: {tally or 'no finding'}.", "bold")
    for write in findings["writes"][:_SHOWN]:
        say(console, f"{write['kind']}: {write['text']}", indent=2)
        say(console, f"this write {_reference(write)}", "dim", 4)
        say(console, f"the other  {_reference(write['other'])}", "dim", 4)
    _print_rest(console, findings["write_count"])
    if undecided := findings["writes_undecided"]:
        why = "the stamps have forgotten too much, and the stored spans cannot make up for it"
        say(console, f"{undecided:,} undecided: {why}.", indent=2)


def _print_unanswered(console: Console, findings: Findings) -> None:
    console.print()
    calls, twice = counted(findings["unanswered_count"], "call"), findings["handled_twice_count"]
    tally = _tally(findings["unanswered_counts"]) + (f"; {twice:,} handled twice" if twice else "")
    say(console, f"{calls} got no answer: {tally}.", "bold")
    for call in sorted(findings["unanswered"], key=lambda call: not call["handled_twice"])[:_SHOWN]:
        say(console, f"{call['verdict']}: {call['text']}", indent=2)
        where = f"{call.get('route') or call['name']} to {call['peer']} at {moment(call['at_ns'])}"
        say(console, f"{where}, {_reference(call)}", "dim", 4)
    _print_rest(console, findings["unanswered_count"])


def _print_rest(console: Console, count: int) -> None:
    if count > _SHOWN:
        say(console, f"{count - _SHOWN:,} more are in the JSON report and the viewer.", indent=2)


def _tally(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def _reference(place: Place) -> str:
    """As `causaltrace order` takes it."""
    return f"{place['trace_id']}/{place['span_id']}"


def _waypoint(waypoint: Waypoint) -> str:
    where = f"{waypoint['service']} on {waypoint['host']}"
    return f"{waypoint['trace_id']}/{waypoint['event']}  {waypoint['name']} ({where})"
