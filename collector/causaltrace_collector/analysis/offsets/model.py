"""The model of moving clocks, and its tunables. docs/method.md works through an example.

The solver never looks for a move. It uses a clock only where that clock is shown not to have moved.

Assumptions:

1. A cause is not after its effect, up to the clocks' resolution. Any one trace may lie.
2. Between two measurements a clock drifts, and makes at most one one-way move: a step, or a slew at
   any speed. It does not move during one visit.
3. Two bounds that agree closely show no move. A smaller move than that margin can go unseen.
4. Most of a group's clocks have not moved since they were last measured, and in a large group
   those that vote have the same median as all.

An interval rests on all four. An accusation also survives a peer that breaks the second.
"""

from dataclasses import dataclass

from causaltrace_collector.analysis.evidence.cells import DRIFT, SECOND

_MS = SECOND // 1_000


@dataclass(frozen=True)
class Policy:
    """What the user chooses."""

    threshold_ns: int = 50 * _MS
    # The host whose clock is the standard for its group, in place of the median.
    reference: str | None = None
    # Whether time servers were named, so that UTC is the standard while they answer.
    utc: bool = False


@dataclass(frozen=True)
class Tuning:
    # How fast two clocks can drift apart. Larger is safer, and widens every bound.
    drift: float = 2 * DRIFT
    # The fastest slew, a little above chrony's default. Anything faster is a step.
    fastest_slew: float = 0.1
    # Bounds this close show no move. Larger proves more hosts ok, and hides larger moves.
    unseen_move_ns: int = 5 * _MS
    # One trace's events on one host, this close, are one visit. Larger passes more bounds along a
    # trace, and lets a slew spoil them by more.
    visit_ns: int = 100 * _MS
    # How many measurements a bound is carried across. More is tighter, and slower.
    memory: int = 16
    # A verdict comes from a host's last seconds, or its last visits where traffic is thin. Longer
    # proves more hosts ok, on older evidence.
    recent_ns: int = 5 * SECOND
    recent_visits: int = 8
    # A silent host stops voting after this, and a faulty link is believed again.
    horizon_ns: int = 300 * SECOND
    # At least so many clocks vote, however loosely measured. Fewer narrows the median of a thin
    # fleet, and lets a smaller clique of wrong clocks carry it.
    quorum: int = 15
    # Hops this long before or after the root's form a group of their own. Shorter resumes sooner
    # when the root goes away, and lets a few stragglers judge each other.
    succession_ns: int = 60 * SECOND
    # Thin traffic stretches those two, and the recording's margin, to so many of the root's pauses.
    pauses: int = 10
    # Stock replies accuse only once a relay's delays would agree as well with less than this
    # chance. Larger names a seldom-called server sooner, and is fooled more often.
    by_chance: float = 1e-5
    # Two offsets are alike if they differ by less than this share. Larger names a slewing clock
    # sooner, and takes more coincidences for one cause.
    alike: float = 0.1
    # A clock that seems to change direction this often within its memory is not one clock.
    erratic_turns: int = 6
    # Limits on work, past which older evidence is sampled and the median is taken less often.
    most_live_hops: int = 40_000
    most_file_hops: int = 300_000
    most_votes: int = 200_000
    most_rounds: int = 32


TUNING = Tuning()
