"""Alerts as they appear in JSON."""

from typing import Literal

from typing_extensions import TypedDict

from causaltrace_collector.analysis.shapes import Moment, Proof

AlertName = Literal[
    "ClockSkewed", "ClockStepped", "ClocksSplit", "HostDisagrees", "ClockEvidenceLost", "WritesLost"
]
# An alert is "resolved" on proof of recovery, and "unproven" when its evidence merely stopped.
AlertState = Literal["firing", "resolved", "unproven"]


class Claim(TypedDict):
    """What is wrong. It holds its own proof, which so outlives the spans."""

    name: AlertName
    # The hosts at fault: one, or both sides of a split, or none.
    hosts: list[str]
    summary: str
    description: str
    services: list[str]
    pods: list[str]
    # The offset from the host's standard; for a split, one side minus the other. Null is unbounded.
    low_ns: int | None
    high_ns: int | None
    since_ns: Moment
    proof: list[Proof]


class Alert(Claim):
    id: str
    # Its identity for receivers, fixed when it fires.
    labels: dict[str, str]
    state: AlertState
    # On the collector's clock.
    fired_ns: Moment
    ended_ns: Moment | None
    # One sentence on why it ended.
    ending: str | None


class ReceiverStatus(TypedDict):
    """A receiver goes by a name such as "slack-1", since its URL is often a secret."""

    name: str
    waiting: int
    dropped: int
    # Why the last attempt failed; null if it did not.
    error: str | None


class Alerts(TypedDict):
    """`firing` and `history` have the latest first."""

    firing: list[Alert]
    # Faults that are proven, and have not yet stood long enough to fire.
    pending: list[Claim]
    history: list[Alert]
    receivers: list[ReceiverStatus]
