"""What limits the evidence, each with its remedy."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from causaltrace_collector.analysis.evidence.tables import NOISE_NS
from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.offsets.faults import FaultKind
from causaltrace_collector.analysis.offsets.hops import EFFECT
from causaltrace_collector.analysis.shapes import Host, Notice
from causaltrace_collector.analysis.wording import counted, listed
from causaltrace_collector.table import Flaw, HostSource

_FLAWS = {
    Flaw.ENDS_BEFORE_START: (
        "ended before starting",
        "The clock stepped back during the span, or its tracer is faulty.",
    ),
    Flaw.ABSURD_TIME: (
        "had an impossible time or duration",
        "A negative duration stored as unsigned looks like this; check the tracer.",
    ),
    Flaw.NO_TIME: ("had no time", "Check that the tracer finishes its spans."),
    Flaw.ADJUSTED: (
        "had been moved by another tool, by an unknown amount",
        "Export from Jaeger with --query.max-clock-skew-adjustment=0s.",
    ),
}
_IGNORED = {
    "malformed": "Look for a proxy that cuts or joins the causal-hlc and causal-vector headers.",
    "unsigned": "Set the same CAUSALTRACE_KEY on the senders.",
    "bad_signature": "Give every service the same CAUSALTRACE_KEY.",
    "untrusted": "Set CAUSALTRACE_KEY, or list the sender in CAUSALTRACE_TRUSTED_NETWORKS.",
    "too_far_ahead": "Mend the sender's clock, which is ahead by more than CAUSALTRACE_MAX_OFFSET.",
}
# What is wrong, and the remedy. A link's text is given its cause and its effect.
FAULTS: dict[FaultKind, tuple[str, str]] = {
    "late_replies": (
        "No one clock offset explains the calls from {1} to {0}, so their replies are not "
        "believed.",
        "A queue, cache or scheduler probably answers, and delivers the call later. If none does, "
        "look for two machines under one name.",
    ),
    "faulty_link": (
        "The hops from {0} to {1} contradict what else is known of those clocks, and are not "
        "believed.",
        "Look at the tracers at both ends, and at whether each names its own host.",
    ),
    "stray_replies": (
        "A few calls from {1} to {0} ended before they were served. The other calls do not bear "
        "that out, so those few are not counted as violations.",
        "A cache or a queue may have answered them. If the two clocks differ, more traffic will "
        "show it.",
    ),
    "wrong_unit": (
        "The tracer on {0} writes times in the wrong unit: microseconds, milliseconds or seconds "
        "where nanoseconds belong. Its spans are not believed.",
        "Mend the unit in that tracer or its exporter. Nothing suggests that the clock is wrong.",
    ),
    "faulty_tracer": (
        "{0} disagrees with itself: within one process, spans keep starting before their parents. "
        "Its spans are not believed.",
        "Look at how its tracer dates spans. Nothing suggests that the clock is wrong.",
    ),
    "several_clocks": (
        "The processes on {0} disagree with each other, so several clocks answer to this name.",
        "Give each machine its own host.name, or pass --host-attribute.",
    ),
}
_FALLBACKS = {
    HostSource.POD: "pod",
    HostSource.INSTANCE: "service instance",
    HostSource.SERVICE: "service",
}


def _notice(code: str, hosts: Mapping[str, int], noun: str, text: str, remedy: str) -> list[Notice]:
    count, names = sum(hosts.values()), sorted(name for name in hosts if hosts[name])
    text = text.format(counted(count, noun))
    return [Notice(code=code, count=count, hosts=names, text=text, remedy=remedy)] if count else []


def unusable(reasons: Mapping[str, int], skipped: Sequence[str] = ()) -> list[Notice]:
    """For the spans that a reader or a store had to refuse, and the files that were passed over."""
    found = [
        Notice(
            code="unusable_spans",
            count=count,
            hosts=[],
            text=f"{counted(count, 'span')} could not be used: {reason}.",
            remedy="Check the tracer or exporter that wrote them.",
        )
        for reason, count in sorted(reasons.items())
    ]
    if skipped:
        text = f"{counted(len(skipped), 'file')} held no traces: {listed(skipped)}."
        remedy = "Name such a file by itself to see why."
        found.append(
            Notice(code="skipped_files", count=len(skipped), hosts=[], text=text, remedy=remedy)
        )
    return found


def _of_faults(fleet: Fleet) -> Iterator[Notice]:
    named = defaultdict[FaultKind, set[tuple[str, ...]]](set)
    for fault in fleet.faults:
        named[fault.kind].add(tuple(fleet.roster.names[host] for host in fault.hosts))
    for kind, places in sorted(named.items()):
        text, remedy = FAULTS[kind]
        more = f" The same goes for {len(places) - 1:,} more." if len(places) > 1 else ""
        hosts = sorted({name for place in places for name in place})
        text = text.format(*min(places)) + more
        yield Notice(code=kind, count=len(places), hosts=hosts, text=text, remedy=remedy)


def _unexplained(fleet: Fleet) -> Iterator[Notice]:
    """For the violations beyond the threshold that neither a skewed host nor a split stands for."""
    names, limit = fleet.roster.names, fleet.policy.threshold_ns
    odd = fleet.odd[fleet.odd.host.max(0, initial=0) < len(fleet.roster.hosts)]
    told = [*fleet.spells, *(host for split in fleet.splits for host in split.ahead | split.behind)]
    past = fleet.hops[(fleet.hops.gap < -limit) & fleet.roster.voters[fleet.hops.host].all(0)]
    # On a host whose skew is proven, a violation that stands out is only an unusually quick hop.
    for hops, known, code, text, remedy in (
        (
            odd,
            [*told, *np.flatnonzero(fleet.furthest_ns() > NOISE_NS)],
            "set_aside",
            "Set aside: {} that too few other traces bear out. One odd span, or a few late "
            "deliveries, are no evidence about a clock.",
            "Look at the tracer that wrote the span. More traffic would tell.",
        ),
        (
            past,
            told,
            "contradiction",
            "No host is proven beyond the threshold for {} larger than it.",
            "Either a clock was wrong for a while and is mended, or two are each a little off.",
        ),
    ):
        effects = hops.host[EFFECT, ~np.isin(hops.host, known).any(0)].tolist()
        yield from _notice(code, Counter(names[h] for h in effects), "violation", text, remedy)


def notices(fleet: Fleet, entries: Sequence[Host], orphans: int) -> Iterator[Notice]:
    """`entries` are the hosts that the report lists."""
    hosts = [fleet.roster.hosts[fleet.roster.by_name[entry["host"]]] for entry in entries]
    names = [host.name for host in hosts]
    yield from _of_faults(fleet)
    yield from _notice(
        "no_span_kinds",
        {
            e["host"]: int(h.lacks_kinds and e["edges"] > 0 and e["status"] == "unknown")
            for h, e in zip(hosts, entries, strict=True)
        },
        "host",
        "The spans of {} have no kinds, so no reply is known, and each hop bounds one side.",
        "Have the tracers set span.kind to client and server.",
    )
    if fleet.policy.utc:
        yield from _notice(
            "no_utc",
            {e["host"]: int(e["as_of_ns"] is not None and e["standard"] != "UTC") for e in entries},
            "host",
            "UTC is not known for {}, so fleet time stands in.",
            "Check that a time server answers, and that the host, or one that it calls, is probed.",
        )
    if fleet.policy.reference is not None and fleet.reference is None and hosts:
        yield Notice(
            code="unknown_reference",
            count=1,
            hosts=[],
            text=f"No one host is, or runs, {fleet.policy.reference}; the median clock stands in.",
            remedy="Give --reference a host's name as this report spells it.",
        )
    if len(hosts) == 1 and hosts[0].source is not HostSource.SERVICE and not entries[0]["as_of_ns"]:
        yield Notice(
            code="one_clock",
            count=1,
            hosts=names[:1],
            text=f"Every service reads one clock, that of {names[0]}, so there is none to compare.",
            remedy="Skew shows once services on two machines call each other.",
        )
    for source, noun in _FALLBACKS.items():
        yield from _notice(
            f"host_fallback_{source.name.lower()}",
            {host.name: 1 for host in hosts if host.source is source},
            noun,
            f"No host attribute was found for {{}}, so the report falls back to the {noun} as "
            "the host. It may really share a clock with others, or span several.",
            "Set host.name or k8s.node.name in OTEL_RESOURCE_ATTRIBUTES, or pass --host-attribute.",
        )
    for flaw, (text, remedy) in _FLAWS.items():
        flawed = {host.name: host.flaws[flaw] for host in hosts if host.flaws}
        text = f"{{}} {text}: flagged, and left out of the bounds."
        yield from _notice(flaw.name.lower(), flawed, "span", text, remedy)
    for cause, remedy in _IGNORED.items():
        ignored = {host.name: host.ignored[cause] for host in hosts if host.ignored}
        text = f"{{}} ignored as {cause.replace('_', ' ')}."
        yield from _notice(f"ignored_{cause}", ignored, "stamp", text, remedy)
    yield from _notice(
        "dropped_spans",
        {host.name: sum(host.dropped.values()) for host in hosts},
        "span",
        "Apps dropped {} before export.",
        "Check that the collector is reachable and keeps up, or raise CAUSALTRACE_QUEUE_MB.",
    )
    yield from _unexplained(fleet)
    # A collector always holds some spans whose parents are still on their way.
    if orphans > fleet.live * sum(host.spans for host in hosts) / 10:
        yield Notice(
            code="orphans",
            count=orphans,
            hosts=[],
            text=f"{counted(orphans, 'orphan span')}: with no parent there is no evidence.",
            remedy="The parent was not sampled, is in another file, or has yet to arrive.",
        )
