"""A report in one word, for cron and CI."""

from typing import Literal

from typing_extensions import TypedDict

from causaltrace_collector.analysis.shapes import ClockReport


class Verdict(TypedDict):
    # "blind" means that fresh evidence judges no host. A split counts as skewed, since one of its
    # sides is, and so does a host that disagrees with itself.
    verdict: Literal["clear", "skewed", "blind"]
    # A sentence for each of those.
    faults: list[str]
    # How many hosts are proven within the threshold, and how many are proven neither way.
    ok: int
    unknown: int


def verdict(report: ClockReport, since_ns: int = 0) -> Verdict:
    """Evidence that came before `since_ns` does not count."""
    hosts = [host for host in report["hosts"] if host["source"] != "device"]
    heard = [host for host in hosts if int(host["evidence_seen_ns"] or 0) >= since_ns]
    faults = [host["text"] for host in heard if host["status"] == "skewed" or host["disagreeing"]]
    faults += [
        split["text"] for split in report["splits"] if int(split["seen_ns"] or 0) >= since_ns
    ]
    statuses = [host["status"] for host in heard]
    ok = statuses.count("ok")
    return {
        "verdict": "skewed" if faults else "clear" if ok else "blind",
        "faults": faults,
        "ok": ok,
        "unknown": len(hosts) - ok - statuses.count("skewed"),
    }
