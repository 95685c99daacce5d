"""Reading stretches of the stored graph, for the questions that stamps leave open."""

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import pyarrow.compute as pc

from causaltrace_collector import budget as memory
from causaltrace_collector.findings.past import hlc_of
from causaltrace_collector.findings.replay import COLUMNS, GAP_MARGIN_NS, Replay, TooLarge
from causaltrace_collector.store.protocol import Store

# The most stamped spans in one stretch.
MAX_SPANS = 100_000

_LATEST_NS = 2**63 - 1
_REPLAY_BYTES_PER_SPAN = 3_000

T = TypeVar("T")


class Question(NamedTuple, Generic[T]):
    """Any chain that would answer it lies between these two HLC wall times."""

    since_ns: int
    until_ns: int
    about: T


class Search:
    """Reads only spans that arrived after `after_ns`, and stops once it has read `budget`."""

    def __init__(
        self, store: Store, budget: float = float("inf"), after_ns: int | None = None
    ) -> None:
        self._store = store
        self._budget = budget
        self._after_ns = after_ns

    def replays(self, questions: Sequence[Question[T]]) -> Iterator[tuple[Replay, list[T]]]:
        """A replay for each run of nearby questions, the latest first.

        Questions that need too large a stretch, or come after the budget is spent, are left out.
        """
        runs = _runs(sorted(questions, key=lambda question: question.since_ns))
        while runs and self._budget > 0:
            run = runs.pop()
            since_ns, until_ns = run[0].since_ns, max(question.until_ns for question in run)
            try:
                replay = self._replay(since_ns, until_ns)
            except TooLarge:
                runs += _halves(run, until_ns - since_ns)
            else:
                yield replay, [question.about for question in run]

    def onward(self, since_ns: int, until_ns: int) -> Replay | None:
        """A replay of the stretch, or of as much of its beginning as is not too large."""
        length_ns = until_ns - since_ns
        while True:
            try:
                return self._replay(since_ns, since_ns + length_ns)
            except TooLarge:
                if length_ns < GAP_MARGIN_NS:
                    return None
                length_ns //= 4

    # One replay is in use at a time, so each takes the room of the one before.
    @memory.passing()
    def _replay(self, since_ns: int, until_ns: int) -> Replay:
        since_ns, until_ns = (
            max(since_ns - GAP_MARGIN_NS, 1),
            min(until_ns + GAP_MARGIN_NS, _LATEST_NS),
        )
        while True:
            # A receive that refused its stamp lies before its send, and so may the rest of a chain.
            spans = self._store.select(
                f"""SELECT {", ".join(COLUMNS)} FROM spans
                WHERE send_hlc BETWEEN $since AND $until OR recv_hlc BETWEEN $since AND $until
                   OR (cause_hlc BETWEEN $since AND $until AND recv_hlc < $since)
                LIMIT {MAX_SPANS + 1}""",
                {"since": since_ns, "until": until_ns},
                self._after_ns,
            )
            if spans.num_rows > MAX_SPANS:
                self._budget -= MAX_SPANS / 10  # reading is the lesser part of the work
                raise TooLarge
            caused = spans.filter(pc.field("cause_hlc") >= since_ns)
            earliest_ns = pc.min(caused["recv_hlc"]).as_py()
            if earliest_ns is None or earliest_ns >= since_ns:
                memory.charge(_REPLAY_BYTES_PER_SPAN * spans.num_rows)
                self._budget -= spans.num_rows
                return Replay(spans, hlc_of(since_ns), hlc_of(until_ns + 1))
            since_ns = earliest_ns


def _runs(questions: Sequence[Question[T]]) -> list[list[Question[T]]]:
    runs: list[list[Question[T]]] = []
    until_ns = 0
    for question in questions:
        if not runs or question.since_ns > until_ns + 2 * GAP_MARGIN_NS:
            runs.append([])
        runs[-1].append(question)
        until_ns = max(until_ns, question.until_ns)
    return runs


def _halves(run: list[Question[T]], length_ns: int) -> list[list[Question[T]]]:
    """Split a run that was too large, giving up the questions that need most of it."""
    most_ns = 0.75 * (length_ns + 2 * GAP_MARGIN_NS) - 2 * GAP_MARGIN_NS
    run = [question for question in run if question.until_ns - question.since_ns < most_ns]
    middle = len(run) // 2
    return _runs(run[:middle]) + _runs(run[middle:])
