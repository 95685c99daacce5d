"""The words and labels of each kind of alert."""

from collections.abc import Sequence

from causaltrace_collector.alerts.shapes import AlertName, Claim
from causaltrace_collector.analysis.shapes import Host, Moment, Proof, Split, Step
from causaltrace_collector.analysis.wording import duration, listed, moment
from causaltrace_collector.findings.shapes import WriteFinding

# An alert is stored whole and read on a phone, so its lists are cut.
MOST_KEPT = 50
MOST_PROOFS = 3


def labels(claim: Claim) -> dict[str, str]:
    host = {"host": listed(claim["hosts"])} if claim["hosts"] else {}
    return {"alertname": claim["name"], "severity": "warning", **host}


def skewed(host: Host, seen_ns: int) -> Claim:
    return _claim(
        "ClockSkewed",
        host["text"],
        f"The offset is from {host['standard']}{', not from UTC' * (host['standard'] != 'UTC')}. "
        "Check this host's time service.",
        host["since_ns"] or seen_ns,
        [host],
        (host["low_ns"], host["high_ns"]),
        host["proof"],
    )


def disagreeing(host: Host, seen_ns: int) -> Claim:
    description = "Its clock cannot be judged until this is mended, so a skew would go unseen."
    return _claim("HostDisagrees", host["text"], description, seen_ns, [host], proof=host["proof"])


def stepped(host: Host, step: Step) -> Claim:
    way = "forwards" if step["by_ns"] > 0 else "backwards"
    witness = "its own monotonic clock" if step["seen_by"] == "monotonic" else "its peers"
    # The host's own spans show a step before its peers' do, and until then its interval is old.
    caught_up = host["status"] == "skewed"
    return _claim(
        "ClockStepped",
        f"The clock of {host['host']} stepped {way} by about {duration(abs(step['by_ns']))}.",
        f"Against {witness} it moved at least {duration(abs(step['least_ns']))} between "
        f"{moment(step['after_ns'])} and {moment(step['before_ns'])}. "
        "Look for what set the time then.",
        step["before_ns"],
        [host],
        (host["low_ns"], host["high_ns"]) if caught_up else (None, None),
        host["proof"] if caught_up else (),
    )


def split(sides: Split, hosts: Sequence[Host], seen_ns: int) -> Claim:
    return _claim(
        "ClocksSplit",
        sides["text"],
        f"Ahead: {listed(sides['ahead'])}. Behind: {listed(sides['behind'])}. "
        "Compare a host of each side with UTC. --ntp does that for every probed host.",
        seen_ns,
        hosts,
        (sides["low_ns"], sides["high_ns"]),
        sides["proof"],
    )


def blind(seen_ns: int, spans_arrive: bool) -> Claim:
    return _claim(
        "ClockEvidenceLost",
        "No evidence about any clock is arriving, so a skew would go unseen.",
        "Spans still arrive, but none joins two hosts, and no probe comes. Check that calls carry "
        "their trace context, and that both ends export."
        if spans_arrive
        else "No spans arrive. Check the exporters, their token and the path to the collector.",
        seen_ns,
    )


def lost_writes(writes: Sequence[WriteFinding]) -> Claim:
    claim = _claim(
        "WritesLost",
        "Last-write-wins drops newer writes to "
        f"{listed([*dict.fromkeys(write['key'] for write in writes)])}.",
        " ".join(
            f"{write['text']} (Traces {write['trace_id']} and {write['other']['trace_id']}.)"
            for write in writes[:MOST_PROOFS]
        ),
        min(int(write["seen_ns"] or 0) for write in writes),
    )
    # It blames no host: the writer that loses is often the one whose clock is right.
    services = {side["service"] for write in writes for side in (write, write["other"])}
    claim["services"] = sorted(services)[:MOST_KEPT]
    return claim


def recovered(hosts: Sequence[Host], within_ns: int) -> str:
    names = listed([host["host"] for host in hosts])
    return f"Proven within {duration(within_ns)} of {hosts[0]['standard']} again: {names}."


def _claim(
    name: AlertName,
    summary: str,
    description: str,
    since_ns: Moment | int,
    hosts: Sequence[Host] = (),
    interval: tuple[int | None, int | None] = (None, None),
    proof: Sequence[Proof] = (),
) -> Claim:
    return {
        "name": name,
        "hosts": [host["host"] for host in hosts],
        "summary": summary,
        "description": description,
        "services": sorted({name for host in hosts for name in host["services"]})[:MOST_KEPT],
        "pods": sorted({name for host in hosts for name in host["pods"]})[:MOST_KEPT],
        "low_ns": interval[0],
        "high_ns": interval[1],
        "since_ns": str(since_ns),
        "proof": list(proof[:MOST_PROOFS]),
    }
