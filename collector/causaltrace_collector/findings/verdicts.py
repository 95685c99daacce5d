"""The verdict on a call that got no answer, and the sentences that give its evidence."""

from collections.abc import Callable
from typing import Literal

from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.wording import duration
from causaltrace_collector.findings.attempts import Attempts
from causaltrace_collector.findings.places import Row, place_of
from causaltrace_collector.findings.roster import Outcome
from causaltrace_collector.findings.shapes import Unanswered, Verdict
from causaltrace_collector.table import Flaw

_FATES = {
    "serving": "{who} went on serving others, which points to a partition or a lost request.",
    "silent": "{who} has exported nothing since: it crashed, hangs, is cut off or is idle.",
    "restarted": "{who} stopped then, and a new process took its place.",
    "unknown": "What became of the process at that address is unknown.",
}


def judge(attempts: Attempts, fleet: Fleet, outcome_of: Callable[[Row], Outcome]) -> Unanswered:
    call, servers, retry_servers = attempts
    handled = [span for span in servers if not _failed(span)]
    times = len(handled) + sum(not _failed(span) for span in retry_servers)
    waited_ns = call["end_ns"] - call["start_ns"]
    finding: Unanswered = {
        **place_of(call, fleet),
        "name": call["name"],
        "route": servers[0]["name"] if servers else None,
        "peer": call["peer"],
        "at_ns": str(call["start_ns"]),
        "waited_ns": waited_ns,
        "verdict": "failed" if servers else "not_seen",
        "handlings": [
            {**place_of(span, fleet), "retry": retry, "failed": _failed(span)}
            for retry, spans in ((False, servers), (True, retry_servers))
            for span in spans
        ],
        "handled_twice": bool(handled) and times > 1,
        "low_ns": None,
        "high_ns": None,
        "server_fate": None,
        "left_open_by": [],
        "text": "",
    }
    status = call["response_status"]
    ending = f"got a proxy's {status}" if status else f"gave up{_cause(call)}"
    text = [f"{_who(call, fleet)} {ending} after {duration(waited_ns)}."]
    if handled:
        low_ns, high_ns = finding["low_ns"], finding["high_ns"] = _lateness(call, handled[0], fleet)
        finding["verdict"], evidence = _handled(low_ns, high_ns)
        text.append(f"{_who(handled[0], fleet)} {evidence}.")
    elif servers:
        text.append(f"{_who(servers[0], fleet)} began, then failed{_cause(servers[0])}.")
        text.append("It may have done some of the work.")
    else:
        outcome = outcome_of(call)
        finding["server_fate"], finding["left_open_by"] = outcome.fate, _left_open_by(outcome)
        text += _not_seen(outcome, fleet)
    if finding["handled_twice"]:
        text.append(f"The request was sent again, and handled {times} times in all.")
    finding["text"] = " ".join(text)
    return finding


def _failed(server: Row) -> bool:
    """A deliberate 5xx is an answer, and has that status for its error type."""
    if server["error_type"]:
        return not server["error_type"].isdecimal()
    if server["response_status"]:
        return bool(server["error"] and server["response_status"] == 500)
    return bool(server["error"] or (server["recv_process"] and not server["send_process"]))


def _cause(span: Row) -> str:
    return f" ({span['error_type']})" if span["error_type"] else ""


def _lateness(call: Row, server: Row, fleet: Fleet) -> tuple[int | None, int | None]:
    """Bounds on when the server answered, minus when the client gave up."""
    if call["flaw"] != Flaw.NONE or server["flaw"] != Flaw.NONE:
        return None, None
    answered_ns = server["send_wall_ns"] if server["send_process"] else server["end_ns"]
    low, high = fleet.difference(fleet.name(server["host"]), fleet.name(call["host"]), answered_ns)
    gap_ns, rounding_ns = (
        answered_ns - call["end_ns"],
        call["resolution_ns"] + server["resolution_ns"],
    )
    return (
        None if high is None else gap_ns - high - rounding_ns,
        None if low is None else gap_ns - low + rounding_ns,
    )


def _handled(low_ns: int | None, high_ns: int | None) -> tuple[Verdict, str]:
    if low_ns is not None and low_ns > 0:
        return "handled_late", f"handled it, and finished at least {duration(low_ns)} later"
    if high_ns is not None and high_ns < 0:
        early = f"answered at least {duration(-high_ns)} before that"
        return "handled_reply_lost", f"handled it and {early}, but the answer had not arrived"
    return "handled", "handled it; the clocks' offsets cannot tell whether it answered in time"


def _left_open_by(outcome: Outcome) -> list[Literal["dropped", "unsampled"]]:
    causes: list[Literal["dropped", "unsampled"]] = []
    if any(process.most_dropped for process in outcome.processes):
        causes.append("dropped")
    if any(process.unsampled for process in outcome.processes):
        causes.append("unsampled")
    return causes


def _not_seen(outcome: Outcome, fleet: Fleet) -> list[str]:
    text = ["There is no record from the server, which does not show that it was not handled."]
    names = sorted({f"{p.service} on {fleet.name(p.host)}" for p in outcome.processes})
    who = names[0] if len(names) == 1 else "Every process at that address"
    text.append(_FATES[outcome.fate].format(who=who))
    if causes := _left_open_by(outcome):
        text.append(
            f"The server has {' and '.join(causes)} spans, and its record may be one of them."
        )
    return text


def _who(span: Row, fleet: Fleet) -> str:
    return f"{span['service']} on {fleet.name(span['host'])}"
