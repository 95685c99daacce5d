"""The one memory budget that all large work draws on.

Ordinary work lives in a fixed share of the collector's memory, and has small limits of its own.
The rest is this budget. Large work opens an `Account`, and charges it an estimate before each step
that allocates. If there is no room, the work is abandoned and its memory freed, to be tried again
later. So nothing ever waits while it holds memory, and no two jobs can wait for each other.

Folding, the findings and forwarding are `essential`: they cannot be refused. They take large work
in parts, and when they find no room they claim the next that comes free.
"""

import contextlib
import contextvars
import gc
import math
import mmap
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

T = TypeVar("T")

# The program itself, ingest at full speed, the analysis and small queries.
ORDINARY_BYTES = 500 * 10**6
# The least that is left for large work, however low the limit.
_LEAST_BYTES = 64 * 10**6
# Work up to this size is ordinary. Only a few queries run at a time.
_SMALL_BYTES = 8 * 10**6
# The same for essential work, of which only one of each kind runs at a time.
_SMALL_ESSENTIAL_BYTES = 32 * 10**6
# Essential work that can be divided takes no more than this at once.
PART_BYTES = 256 * 10**6
# Alerts wait for folding. So after this long, essential work goes on even if there is no room.
LONGEST_CLAIM_S = 20.0
# A claim lapses unless its work is tried again within this time.
_LAPSE_S = 5.0
_RETRY_S = 0.5
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

_account: contextvars.ContextVar["Account | None"] = contextvars.ContextVar("account", default=None)


class NoRoom(Exception):
    """The work needs at least `size` bytes, which others are using now."""

    def __init__(self, size: int) -> None:
        super().__init__("the collector's memory is taken up by other large work")
        self.size = size


class NeverFits(Exception):
    """The work needs at least `size` bytes, and can never have more than `most`."""

    def __init__(self, size: int, most: float) -> None:
        super().__init__(
            f"this needs at least {size / 1e6:,.0f} MB of memory, and the collector's "
            f"--max-memory leaves {most / 1e6:,.0f} MB for such work"
        )
        self.size, self.most = size, most


class _Claim(NamedTuple):
    size: float
    since: float
    renewed: float


@dataclass(eq=False)
class _Kept:
    size: int
    cheap: bool
    # None once it has been called.
    let_go: Callable[[], object] | None


class Budget:
    """`most_bytes` is for the whole process. Any thread may use it."""

    def __init__(self, most_bytes: float = math.inf) -> None:
        self._most_bytes = max(most_bytes, ORDINARY_BYTES + _LEAST_BYTES)
        self._size = self._most_bytes - ORDINARY_BYTES
        # Reentrant, since letting go of a thing may finalise it at once.
        self._lock = threading.RLock()
        self._drawn = 0
        self._kept: list[_Kept] = []
        self._claims: dict[str, _Claim] = {}
        self._untidy = False

    @contextlib.contextmanager
    def account(self, at_least: int = 0) -> Iterator[None]:
        """Open an account for `charge` in this context, and set so many bytes aside at once."""
        with (account := Account(self)).opened():
            account.reserve(at_least)
            yield

    def patiently(self, work: Callable[[], T]) -> T:
        """Do essential work, and start it again for as long as it finds no room."""
        while True:
            with contextlib.suppress(NoRoom), self.account():
                return work()
            time.sleep(_RETRY_S)

    def spare(self) -> float:
        """The bytes that are free now, without letting go of anything."""
        return -self._shortfall(0)

    def tidy(self) -> None:
        """Return to the system what large work has freed."""
        if self._untidy:
            self._untidy = False
            pa.default_memory_pool().release_unused()

    def _draw(self, more: int, total: int) -> None:
        if total > self._size:
            raise NeverFits(total, self._size)
        with self._lock:
            claimed = max((claim.size for claim in self._live_claims().values()), default=0)
            if self._drawn + more + claimed > self._size or not self._has_room(more):
                raise NoRoom(total)
            self._drawn += more

    def _draw_first(self, job: str, more: int, held: int) -> None:
        """For essential work that holds `held` bytes. Alone, it may take more than the budget."""
        with self._lock:
            now = time.monotonic()
            since = claim.since if (claim := self._live_claims().get(job)) else now
            if not self._has_room(more):
                self._claims[job] = _Claim(min(held + more, self._size), since, now)
                if self._drawn > held and now - since < LONGEST_CLAIM_S:
                    # Whatever set this work off must give up its own memory too.
                    raise NoRoom(0)
                self._make_room(more)
            self._drawn += more

    def _live_claims(self) -> dict[str, _Claim]:
        lapsed = time.monotonic() - _LAPSE_S
        return {job: claim for job, claim in self._claims.items() if claim.renewed > lapsed}

    def _has_room(self, more: int) -> bool:
        if self._drawn + more <= self._size:
            self._make_room(more)
        return self._shortfall(more) <= 0

    def _make_room(self, more: int) -> None:
        """Let go of kept things: first those that are cheap to make again, and the oldest."""
        if self._shortfall(more) > 0:
            self.tidy()
        for kept in sorted(self._kept, key=lambda kept: not kept.cheap):
            leaving = sum(one.size for one in [*self._kept] if one.let_go is None)
            if kept.let_go and self._shortfall(more) > leaving:
                let_go, kept.let_go = kept.let_go, None
                let_go()
                if kept in self._kept:
                    gc.collect()
                self.tidy()

    def _shortfall(self, more: int) -> float:
        """By the estimates, or by what the process really holds, whichever is worse."""
        estimated = self._drawn + sum(kept.size for kept in [*self._kept]) - self._size
        return more + max(estimated, _resident_bytes() - self._most_bytes)

    def _give_back(self, size: int) -> None:
        with self._lock:
            self._drawn -= size
            self._untidy |= size > 0

    def _keep(self, thing: object, kept: _Kept) -> None:
        def gone() -> None:
            self._kept.remove(kept)
            self._untidy = True

        self._kept.append(kept)
        weakref.finalize(thing, gone)


class Account:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.charged = self.reserved = 0

    def reserve(self, size: int) -> None:
        if size > max(self.reserved, _SMALL_BYTES):
            self.budget._draw(size - self.reserved, size)
            self.reserved = size

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        token = _account.set(self)
        try:
            yield
        finally:
            _account.reset(token)
            self.budget._give_back(self.reserved)
            self.reserved = 0


class _Essential(Account):
    def __init__(self, job: str, refused_above: float | None, outer: Account | None) -> None:
        super().__init__(outer.budget if outer else Budget())
        self._refused_above = refused_above
        # One that is opened inside another belongs to the same job.
        self.outer = outer if isinstance(outer, _Essential) else None
        self.job: str = self.outer.job if self.outer else job

    def held(self) -> int:
        return self.reserved + (self.outer.held() if self.outer else 0)

    def reserve(self, size: int) -> None:
        if self._refused_above and size > (most := min(self._refused_above, self.budget._size)):
            raise NeverFits(size, most)
        if size > max(self.reserved, _SMALL_ESSENTIAL_BYTES):
            self.budget._draw_first(self.job, size - self.reserved, self.held())
            self.reserved = size


def charge(size: int) -> None:
    """Add to the open account, or raise `NoRoom` or `NeverFits`. With none open, do nothing."""
    if account := _account.get():
        account.reserve(account.charged + size)
        account.charged += size


def keep(thing: object, size: int, let_go: Callable[[], object], *, cheap: bool) -> None:
    """Move `size` bytes from the open account to a thing that outlives it, until that is freed.

    `let_go` is called when the room is needed. It should drop the lasting reference to the thing,
    and must hold none itself. A `cheap` thing can be made again without the user's help.
    """
    if (account := _account.get()) and size > _SMALL_BYTES:
        moved = min(size, account.reserved)
        account.budget._keep(thing, _Kept(size, cheap, let_go))
        account.budget._give_back(moved)
        account.charged, account.reserved = max(account.charged - size, 0), account.reserved - moved


@contextlib.contextmanager
def passing() -> Iterator[None]:
    """What is charged in this block is free again after it, for the same account to use."""
    account = _account.get()
    before = account.charged if account else 0
    yield
    if account:
        account.charged = before


@contextlib.contextmanager
def essential(job: str, refused_above: float | None = None) -> Iterator[None]:
    """Open an account, on the same budget as the open one, for work that must be done in the end.

    It may raise `NoRoom`. It raises `NeverFits` only if `refused_above` is given, for work that
    needs more than that or than the whole budget.
    """
    with (account := _Essential(job, refused_above, _account.get())).opened():
        yield
    if not account.outer:
        with account.budget._lock:
            account.budget._claims.pop(job, None)


def in_parts(job: str, items: Any, work: Callable[[Any], object]) -> None:
    """Do essential work on a list or an array, in order, in slices that are small enough.

    The work must make its charges before it changes anything.
    """
    with essential(job):
        try:
            with essential(job, PART_BYTES if len(items) > 1 else None):
                work(items)
                return
        except NeverFits as refusal:
            step = max(len(items) // math.ceil(refusal.size / refusal.most), 1)
        for start in range(0, len(items), step):
            in_parts(job, items[start : start + step], work)


def container_limit() -> float:
    """Return what to keep within in this container, or infinity. Estimates need some margin."""
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            return 0.9 * int(Path(path).read_text())
    return math.inf


def _resident_bytes() -> int:
    """Return 0 where the system does not say."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
