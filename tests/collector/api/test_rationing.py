"""The memory budget's rules, with made-up sizes. `test_memory` has real work under a real cap."""

import asyncio
import contextvars
import math

import pytest

from causaltrace_collector import budget
from causaltrace_collector.api import rationing
from causaltrace_collector.api.rationing import Rationed
from causaltrace_collector.budget import ORDINARY_BYTES, Budget, NeverFits, NoRoom

MB = 10**6


@pytest.fixture
def memory(monkeypatch):
    monkeypatch.setattr(budget, "_resident_bytes", lambda: 0)
    return Budget(ORDINARY_BYTES + 100 * MB)


def fits(memory, size):
    """Whether another job would get so much now."""

    def job():
        try:
            with memory.account(size):
                return True
        except NoRoom:
            return False

    return contextvars.Context().run(job)


def test_jobs_share_one_budget_and_small_ones_are_never_kept_waiting(memory):
    with memory.account():
        for _ in range(3):
            with budget.passing():
                budget.charge(60 * MB)
        assert (fits(memory, 40 * MB), fits(memory, 41 * MB)) == (True, False)
        budget.charge(100 * MB)
        assert fits(memory, MB)
        with pytest.raises(NeverFits, match="--max-memory leaves 100 MB"):
            budget.charge(MB)
    assert fits(memory, 100 * MB)


def test_memory_that_no_estimate_covers_counts_too(memory, monkeypatch):
    monkeypatch.setattr(budget, "_resident_bytes", lambda: ORDINARY_BYTES + 70 * MB)
    assert (fits(memory, 30 * MB), fits(memory, 31 * MB)) == (True, False)


@pytest.mark.parametrize(("limit", "kept_to"), [("1000000000\n", 900 * MB), ("max\n", math.inf)])
def test_a_containers_limit_is_kept_with_a_margin(tmp_path, monkeypatch, limit, kept_to):
    (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(budget, "_CONTAINER_LIMITS", [tmp_path / "none", tmp_path / "memory.max"])
    assert budget.container_limit() == kept_to


def test_kept_things_make_way_the_cheapest_first_and_count_until_they_are_freed(memory):
    shelf = {}
    for name in ("old file", "graph", "new file"):
        with memory.account(30 * MB):
            shelf[name] = set()
            budget.keep(shelf[name], 30 * MB, lambda n=name: shelf.pop(n), cheap=name == "graph")
    assert (fits(memory, 10 * MB), len(shelf)) == (True, 3)
    assert (fits(memory, 40 * MB), [*shelf]) == (True, ["old file", "new file"])
    in_use = shelf["old file"]
    assert (fits(memory, 70 * MB), [*shelf]) == (False, ["new file"])
    del in_use
    assert (fits(memory, 70 * MB), [*shelf]) == (True, ["new file"])


def fold(size):
    with budget.essential("fold"):
        budget.charge(size)
        return True


def test_essential_work_draws_on_the_budget_and_gets_the_next_room_that_is_free(memory):
    with memory.account(), budget.essential("fold"):
        budget.charge(60 * MB)
        assert (fits(memory, 40 * MB), fits(memory, 41 * MB)) == (True, False)
    with memory.account(50 * MB), pytest.raises(NoRoom):
        fold(60 * MB)
    assert (fits(memory, 40 * MB), fits(memory, 41 * MB)) == (True, False)
    assert memory.patiently(lambda: fold(60 * MB))
    assert fits(memory, 100 * MB)


def test_essential_work_is_never_refused_nor_kept_waiting_for_good(memory, monkeypatch):
    assert memory.patiently(lambda: fold(500 * MB))
    monkeypatch.setattr(budget, "LONGEST_CLAIM_S", 0.1)
    with memory.account(100 * MB):
        assert memory.patiently(lambda: fold(60 * MB))


def test_essential_work_is_divided_until_its_parts_fit(memory):
    def work(sizes):
        budget.charge(sum(sizes) * MB)
        done.append(sizes)

    done = []
    memory.patiently(lambda: budget.in_parts("fold", [40, 40, 10, 300, 50, 50], work))
    assert [size for sizes in done for size in sizes] == [40, 40, 10, 300, 50, 50]
    assert [sizes for sizes in done if sum(sizes) > 100] == [[300]]


async def get(memory, size, stalling=False):
    """The status and the length of what is sent for a request that needs so much memory."""

    async def app(scope, receive, send):
        budget.charge(size)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": bytes(3 * MB)})

    async def send(message):
        sent.append(message)
        await asyncio.sleep(3600 if stalling and message.get("body") else 0)

    sent = []
    await Rationed(app, memory)({"type": "http", "method": "GET"}, None, send)
    return sent[0]["status"], sum(len(message.get("body", b"")) for message in sent)


def test_readers_take_turns_and_one_that_stalls_loses_its_turn(memory, monkeypatch):
    async def readers():
        return await asyncio.gather(*(get(memory, 60 * MB, stalling=not n) for n in range(3)))

    monkeypatch.setattr(rationing, "LONGEST_STALL_S", 2)
    assert asyncio.run(readers()) == [(200, 2**20), (200, 3 * MB), (200, 3 * MB)]


def test_a_reader_that_waits_too_long_is_told_to_retry_and_one_that_cannot_fit_is_not(
    memory, monkeypatch
):
    monkeypatch.setattr(rationing, "LONGEST_WAIT_S", 0)
    with memory.account(60 * MB):
        assert [asyncio.run(get(memory, size * MB))[0] for size in (60, 101)] == [503, 413]
