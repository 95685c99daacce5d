"""Reports written by hand, and the rules run over them on a clock that the test moves."""

from causaltrace_collector.alerts import rules
from causaltrace_collector.alerts.conditions import Conditions
from causaltrace_collector.alerts.settings import AlertSettings

MS = 1_000_000
SECOND = 1000 * MS
START = 1_800_000_000 * SECOND
THRESHOLD = 50 * MS


def host(name, low_ms=-1, high_ms=1, *, seen=None, **fields):
    """`seen` is when its evidence came, in seconds from the start; by default, at each report."""
    low, high = (None if bound is None else int(bound * MS) for bound in (low_ms, high_ms))
    skewed = (low or 0) > THRESHOLD or (high or 0) < -THRESHOLD
    ok = None not in (low, high) and low >= -THRESHOLD and high <= THRESHOLD
    moments = dict.fromkeys(["seen_ns", "evidence_seen_ns", "as_of_ns"], at(seen or 0))
    proof = {"trace_id": "a" * 32, "span_id": "b" * 16, "cause_span_id": "c" * 16}
    proof |= {"kind": "request", "host": name, "cause_host": "web", "gap_ns": low or 0}
    return {
        "host": name,
        "services": ["shop"],
        "pods": ["shop-x1"],
        "status": "skewed" if skewed else "ok" if ok else "unknown",
        "offset_ns": low,
        "low_ns": low,
        "high_ns": high,
        "source": "node",
        "group": 0,
        "disagreeing": False,
        "collector": False,
        "standard": "fleet time",
        "basis": "hops",
        "spans": 10,
        "text": f"{name} is {low_ms} to {high_ms} ms off.",
        "since_ns": None,
        "steps": [],
        "proof": [proof | {"at_ns": at(0), "text": "A hop proves it."}],
        "edges": 10,
        "violations": 0,
        **({} if seen is None else moments),
        **fields,
    }


def lone(name, steps):
    return host(name, None, None, group=None, evidence_seen_ns=None, as_of_ns=None, steps=steps)


def step(second, by_ms, towards_fleet=False, seen_by="monotonic", width=0.1):
    return {
        "after_ns": at(second - width),
        "before_ns": at(second),
        "seen_ns": at(second),
        "by_ns": by_ms * MS,
        "least_ns": abs(by_ms) * MS,
        "seen_by": seen_by,
        "towards_fleet": towards_fleet,
    }


def split(ahead, behind):
    bounds = {"low_ns": 199 * MS, "high_ns": 201 * MS}
    return {"group": 0, "ahead": ahead, "behind": behind, "proof": [], "text": "Split.", **bounds}


def at(second):
    return str(START + int(second * SECOND))


def report(now_ns, hosts, splits=()):
    moments = dict.fromkeys(["seen_ns", "evidence_seen_ns", "as_of_ns"], str(now_ns))
    return {
        "hosts": [moments | one for one in hosts],
        "collectors": [],
        "splits": [{"seen_ns": str(now_ns)} | one for one in splits],
        "threshold_ns": THRESHOLD,
        "notices": [],
        "spans": 0,
        "violation_count": 0,
    }


class Watcher:
    def __init__(self, **settings):
        self.settings = AlertSettings(**settings)
        self.ledger = rules.Ledger()
        self.second = 0
        self.watching_since_ns = START
        self.changes = []

    def run(self, seconds, *hosts, splits=(), writes=()):
        """Evaluate the same fleet once a second. Gives (name, host label, state) of each change."""
        changes = []
        for _ in range(seconds):
            now_ns = int(at(self.second))
            conditions = Conditions(report(now_ns, hosts, splits), self.settings, now_ns)
            changes += rules.advance(self.ledger, conditions, writes, self.watching_since_ns)
            self.second += 1
        self.changes += changes
        return [(alert["name"], alert["labels"].get("host"), alert["state"]) for alert in changes]
