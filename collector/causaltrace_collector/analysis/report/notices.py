"""What limits the evidence, each with its remedy."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from causaltrace_collector.analysis.offsets import Fleet
from causaltrace_collector.analysis.shapes import Notice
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


def notices(fleet: Fleet, orphans: int) -> Iterator[Notice]:
    hosts, names = fleet.roster.hosts, fleet.roster.names
    if fleet.policy.reference is not None and fleet.reference is None and hosts:
        yield Notice(
            code="unknown_reference",
            count=1,
            hosts=[],
            text=f"No one host is, or runs, {fleet.policy.reference}; the median clock stands in.",
            remedy="Give --reference a host's name as this report spells it.",
        )
    if len(hosts) == 1 and hosts[0].source is not HostSource.SERVICE:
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
        flawed = {host.name: host.flaws[flaw] for host in hosts}
        text = f"{{}} {text}: flagged, and left out of the bounds."
        yield from _notice(flaw.name.lower(), flawed, "span", text, remedy)
    for cause, remedy in _IGNORED.items():
        ignored = {host.name: host.ignored[cause] for host in hosts}
        text = f"{{}} ignored as {cause.replace('_', ' ')}."
        yield from _notice(f"ignored_{cause}", ignored, "stamp", text, remedy)
    yield from _notice(
        "dropped_spans",
        {host.name: sum(host.dropped.values()) for host in hosts},
        "span",
        "Apps dropped {} before export.",
        "Check that the collector is reachable and keeps up, or raise CAUSALTRACE_QUEUE_MB.",
    )
    # On a host whose skew is proven, a violation that stands out is only an unusually quick hop.
    odd = fleet.screened.odd
    healthy = [h for h in range(len(hosts)) if not any(era.shift.any() for era in fleet.eras(h))]
    suspects = set(healthy) if len(odd) else set()
    yield from _notice(
        "set_aside",
        Counter(
            names[effect]
            for cause, effect in zip(odd.cause.tolist(), odd.effect.tolist(), strict=True)
            if {cause, effect} <= suspects
        ),
        "violation",
        "Set aside: {} that no other trace bears out. One odd span is no evidence about a clock.",
        "Look at the tracer that wrote the span.",
    )
    yield from _notice(
        "contradiction",
        {names[h]: int(s.selection.contradicted[h]) for h, s in fleet.final.items()},
        "host",
        "The bounds among {} could not all hold, so the older ones were set aside.",
        "A clock stepped, or a span lies. More traces will tell.",
    )
    # A collector always holds some spans whose parents are still on their way.
    if orphans > fleet.live * sum(host.spans for host in hosts) / 10:
        yield Notice(
            code="orphans",
            count=orphans,
            hosts=[],
            text=f"{counted(orphans, 'orphan span')}: with no parent there is no evidence.",
            remedy="The parent was not sampled, is in another file, or has yet to arrive.",
        )
