"""The report as text: what a colleague would say, then every host's figures."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from causaltrace_collector.analysis import wording
from causaltrace_collector.analysis.shapes import (
    ClockReport,
    Host,
    Proof,
    Slew,
    Spell,
    Step,
    proven_ns,
)
from causaltrace_collector.analysis.wording import counted
from causaltrace_collector.cli.terminal import printable, say, terminal

_STYLES = {"skewed": "bold red", "ok": "green", "unknown": "yellow"}
_DIAGNOSED = 10
# More than any disciplined clock shows.
_FREE_RUNNING_PPM = 20
# More than a crystal drifts by itself.
_SLEWING_PPM = 250


def _table(hosts: list[Host]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("host", "status", "offset", "proven", "rests on", "violations", "services"):
        numeric = heading in ("offset", "violations")
        table.add_column(heading, justify="right" if numeric else "left", overflow="fold")
    for host in hosts:
        table.add_row(
            Text(printable(host["host"])),
            Text(host["status"], _STYLES[host["status"]]),
            "" if host["offset_ns"] is None else wording.signed(host["offset_ns"]),
            "clocks disagree"
            if host["disagreeing"]
            else wording.offset(host["low_ns"], host["high_ns"]),
            host["basis"] or "",
            f"{host['violations']:,} of {host['edges']:,}",
            Text(printable(wording.listed(host["services"], 2))),
        )
    return table


def _step(step: Step) -> str:
    after, before = wording.moment(step["after_ns"]), wording.moment(step["before_ns"])
    when = f"at {before}" if after == before else f"between {after} and {before}"
    way = "forward" if step["by_ns"] > 0 else "back"
    mended = ", towards its fleet" if step["towards_fleet"] else ""
    moved = "stepped" if step.get("sudden", True) else "stepped, or quickly slewed,"
    return f"It {moved} {way} by about {wording.duration(abs(step['by_ns']))} {when}{mended}."


def _slew(slew: Slew) -> str:
    way = "forward" if slew["ppm"] > 0 else "back"
    start, end = wording.moment(slew["from_ns"]), wording.moment(slew["until_ns"])
    return f"It slewed {way} at about {abs(slew['ppm']):,.0f} ppm from {start} until {end}."


def _spell(spell: Spell) -> str:
    start, end = wording.moment(spell["from_ns"]), wording.moment(spell["until_ns"])
    offset = wording.offset(spell["low_ns"], spell["high_ns"])
    mended = f" It was back by {wording.moment(spell['mended_ns'])}." if spell["mended_ns"] else ""
    return f"It was wrong from {start} until {end}, at worst {offset}.{mended}"


def _advice(host: Host) -> str:
    if host["steps"]:
        return "Look for what set the clock: the time daemon's log, a VM resume, a manual `date`."
    if host["slews"] or abs(host["drift_ppm"] or 0) > _SLEWING_PPM:
        return "A time daemon is slewing this clock: `chronyc tracking` says towards what."
    if abs(host["drift_ppm"] or 0) > _FREE_RUNNING_PPM:
        return "Nothing disciplines this clock: check that a time daemon runs (`timedatectl`)."
    return (
        "On that machine, check that the time daemon is synchronised, and to the same sources as "
        "its peers: `chronyc tracking`, `timedatectl timesync-status` or `w32tm /query /status`."
    )


def _prove(console: Console, proofs: list[Proof]) -> None:
    for proof in proofs:
        where = f"trace {proof['trace_id']}" if proof["trace_id"] else "in no trace"
        say(console, f"Proof: {proof['text']} ({where}).", indent=2)


def _diagnose(console: Console, host: Host, traces: int, advised: set[str]) -> None:
    say(console, host["text"], "bold red" if host["status"] == "skewed" else "bold")
    lines = [_step(step) for step in host["steps"][-3:]]
    lines += map(_slew, host["slews"][-3:])
    if host["since_ns"]:
        lines.append(f"It has been wrong at least since {wording.moment(host['since_ns'])}.")
    lines += map(_spell, host["spells"][-4 : -1 if host["since_ns"] else None])
    if (worst := host["worst"]) and proven_ns(worst) > 2 * proven_ns(host) and not lines:
        offset = wording.offset(worst["low_ns"], worst["high_ns"])
        lines.append(f"At {wording.moment(worst['at_ns'])} it ran {offset}.")
    if abs(drift := host["drift_ppm"] or 0) > _FREE_RUNNING_PPM:
        lines.append(f"It {'gains' if drift > 0 else 'loses'} about {abs(drift):,.0f} ppm.")
    if host["distorted_traces"]:
        services = wording.listed(host["services"])
        lines.append(
            f"Its hops ({services}) are distorted in {host['distorted_traces']:,} of "
            f"{counted(traces, 'trace')}."
        )
    for line in lines:
        say(console, line, indent=2)
    _prove(console, host["proof"])
    if not host["disagreeing"] and (advice := _advice(host)) not in advised:
        advised.add(advice)
        say(console, advice, "dim", indent=2)
    console.print()


def _notable(host: Host) -> bool:
    off = bool(host["worst"] or host["steps"])
    return host["disagreeing"] or (off and host["source"] != "device")


def _headline(report: ClockReport) -> str:
    statuses = [host["status"] for host in report["hosts"]]
    threshold = wording.duration(report["threshold_ns"])
    return (
        f"{counted(report['spans'], 'span')} in {counted(report['traces'], 'trace')}, with "
        f"{counted(report['violation_count'], 'violation')}. Against a threshold of {threshold} "
        f"from {report['standard']}: "
        f"{counted(statuses.count('skewed'), 'host')} skewed, {statuses.count('ok')} ok, "
        f"{statuses.count('unknown')} unknown."
    )


def _notices(console: Console, report: ClockReport) -> None:
    for notice in report["notices"]:
        hosts = f" ({wording.listed(notice['hosts'], 3)})" if notice["hosts"] else ""
        console.print()
        say(console, f"Note: {notice['text']}{hosts}")
        say(console, notice["remedy"], "dim", indent=2)


def print_hosts(report: ClockReport) -> None:
    console = terminal()
    say(console, _headline(report))
    for split in report["splits"]:
        say(console, split["text"], "bold")
    if report["hosts"]:
        console.print()
        console.print(_table(report["hosts"]))
    _notices(console, report)


def print_diagnosis(report: ClockReport) -> None:
    console, hosts = terminal(), report["hosts"]
    say(console, _headline(report))
    console.print()
    for split in report["splits"]:
        say(console, split["text"], "bold red")
        _prove(console, split["proof"])
        console.print()
    notable = [host for host in hosts if _notable(host)]
    advised: set[str] = set()
    for host in notable[:_DIAGNOSED]:
        _diagnose(console, host, report["traces"], advised)
    if hosts:
        console.print(_table(hosts))
    unknown = [h for h in hosts if h["status"] == "unknown" and h not in notable[:_DIAGNOSED]]
    if unknown:
        console.print()
        say(console, "Unknown, and why:")
        for host in unknown[:_DIAGNOSED]:
            say(console, host["text"], indent=2)
    if left_out := max(len(notable) - _DIAGNOSED, 0) + max(len(unknown) - _DIAGNOSED, 0):
        say(console, f"--json explains {counted(left_out, 'more host')}.", "dim")
    _notices(console, report)
