"""Best guesses at offsets. Unlike intervals, these may use soft evidence, and prove nothing."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from causaltrace_collector.analysis.arrays import Flags, Floats, Ints, middle

# Delays shorter than this tell no more about a link's symmetry.
_FLOOR_NS = 50e3


def least_squares(
    cause: Ints, effect: Ints, soft: Floats, rough: Floats, voters: Flags, reference: int | None
) -> Floats:
    """Offsets that best make each two-way link's least delays equal; NaN for a host without one.

    Each set of hosts that such links join is centred on its median, or on the reference.
    """
    size = len(rough)
    _, there, back = np.intersect1d(
        cause * size + effect, effect * size + cause, assume_unique=True, return_indices=True
    )
    if not len(there):
        return np.full(size, np.nan)
    a, b = cause[there], effect[there]
    # Solving for the small correction to `rough` keeps a clock that is years off from
    # swamping the microseconds of the others.
    residual = (soft[there] - soft[back]) / 2 - (rough[b] - rough[a])
    trust = (_FLOOR_NS / (np.abs(soft[there] + soft[back]) + _FLOOR_NS)) ** 2
    degree = np.bincount(a, trust, size)
    linked = degree > 0
    diagonal = np.where(linked, degree * (1 + 1e-9), 1)
    hosts = np.arange(size)
    system = sparse.csr_array(
        (np.append(-trust, diagonal), (np.append(a, hosts), np.append(b, hosts))), (size, size)
    )
    pull = np.bincount(b, trust * residual, size)
    if size <= 200:
        offset = rough + np.linalg.solve(system.toarray(), pull)
    else:
        scale = sparse.diags_array(1 / diagonal)
        offset = rough + linalg.cg(system, pull, rtol=1e-4, maxiter=100, M=scale)[0]
    count, part = csgraph.connected_components(system, directed=False)
    lower, upper = (middle(part[voters], offset[voters], count, upper=u) for u in (False, True))
    centre = (lower + upper) / 2
    if reference is not None:
        centre[part[reference]] = offset[reference]
    return np.where(linked, offset - centre[part], np.nan)
