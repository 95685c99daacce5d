"""Decides which offsets are proven well enough to show. `trial` has the rules."""

import numpy as np

from causaltrace_collector.analysis.arrays import Flags, Floats
from causaltrace_collector.analysis.offsets.bounds import passed_on
from causaltrace_collector.analysis.offsets.intervals import SIDES, apart, beyond, jumps
from causaltrace_collector.analysis.offsets.model import TUNING
from causaltrace_collector.analysis.offsets.trial import Case, Trial


def _extended(case: Case, vouching: Flags) -> Floats:
    """The bounds, narrowed by what these visits' presumed offsets say through one hop."""
    bounds, presumed = case.offsets.bounds, case.offsets.presumed
    # That a peer is a little off is only presumed, and must not add to what a hop shows.
    standing = np.where(case.trusted, presumed, presumed.clip(0))
    more = passed_on(np.where(vouching, standing, np.inf), case.ends, case.gaps)
    return np.where(apart(more, bounds), bounds, np.minimum(more, bounds))


def _proven(case: Case, seeming: Floats, level: float) -> Flags:
    """Which visits are proven off by more than the level."""
    off, host, order = seeming < -level, case.visits.host, case.order

    def by(peers: Flags, open_: Flags) -> Flags:
        sides = [side for side in SIDES if (off[side] & open_).any() and peers.any()]
        trials = (Trial(case, seeming, side, level, peers).convicted() for side in sides)
        return np.asarray(np.any([~open_, *trials], 0) & off.any(0))

    proven = by(case.trusted | ~beyond(case.offsets.presumed, level), ~case.trusted)
    # A clock that is proven off, and has never moved, can then convict others too.
    moved = host[order][jumps(host[order], case.placed.at[order], seeming[:, order]) != 0]
    return by(proven & ~np.isin(host, moved), ~proven)


def upheld(case: Case, threshold_ns: int) -> Floats:
    """The bounds, widened to hold zero where an offset is not proven.

    Offsets beyond the threshold are tried apart from smaller ones, or a clock that is proven a
    little off could be accused of anything. Since the trial does not trust the peer, it can also
    use a peer that has not been measured since the hop.
    """
    bounds, small = case.offsets.bounds, min(TUNING.unseen_move_ns, threshold_ns)
    right = ~beyond(case.offsets.presumed, threshold_ns)
    skewed = _proven(case, _extended(case, right), threshold_ns)
    # Two hosts that are both proven off cannot each take the other to be right.
    seeming = _extended(case, right & ~skewed)
    skewed &= beyond(seeming, threshold_ns)
    slightly = _proven(case, bounds, small) & ~beyond(bounds, threshold_ns)
    return np.where(skewed, seeming, np.where((bounds < -small) & ~slightly, 0, bounds))
