import copy
import itertools
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causaltrace import HybridClock, LamportClock, Order, Stamp, Timestamp, VectorClock
from causaltrace.clocks.encoding import (
    CAPACITY,
    entry_digits,
    join_vector,
    name_format,
    split_vector,
)
from causaltrace.clocks.process import ProcessClock, stamp_of

SECOND = 10**9
MINUTE = 60 * SECOND
YEAR = 365 * 86400 * SECOND


class Dial:
    def __init__(self, ns=1_800_000_000 * SECOND):
        self.ns = ns

    def __call__(self):
        return self.ns


def test_hybrid_clock_follows_the_rules():
    physical = Dial()
    clock = HybridClock(physical=physical)
    for physical.ns, remote, expected in [
        (1000, None, (1000, 0)),
        (1000, None, (1000, 1)),
        (500, None, (1000, 2)),
        (500, (900, 9), (1000, 3)),
        (500, (1000, 7), (1000, 8)),
        (1100, (1200, 4), (1200, 5)),
        (1300, (1250, 4), (1300, 0)),
        (1400, (1400, 4), (1400, 5)),
        (1400, (1400, 2**32 - 1), (1401, 0)),
        (1500, (1500 + 60 * SECOND + 1, 0), (1500, 0)),
        (1500, (1500 + 60 * SECOND, 0), (1500 + 60 * SECOND, 1)),
    ]:
        assert (clock.update(Timestamp(*remote)) if remote else clock.now()) == expected


def test_lamport_clock_puts_a_receive_above_its_send():
    clock = LamportClock()
    assert [clock.now(), clock.update(7), clock.update(3), clock.now()] == [1, 8, 9, 10]


def test_vector_clock_tells_order_from_concurrency():
    a, b = VectorClock("a"), VectorClock("b")
    send, alone = a.now(), b.now()
    receive = b.update(send)
    assert receive == {"a": 1, "b": 2}
    assert VectorClock.compare(send, receive) is Order.BEFORE
    assert VectorClock.compare(receive, send) is Order.AFTER
    assert VectorClock.compare(send, alone) is Order.CONCURRENT
    assert VectorClock.compare(send, {"a": 1, "b": 0}) is Order.EQUAL


@pytest.mark.parametrize(
    "read", [HybridClock(lambda: 5).now, LamportClock().now, ProcessClock(lambda: 5).tick]
)
def test_no_two_threads_get_the_same_reading(read):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            readings = list(pool.map(lambda _: [read() for _ in range(2000)], range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert len(set(itertools.chain(*readings))) == 16000


def history(seed, processes, length, troubles):
    """Stamps, and for each the set of events that truly precede it, as a bit mask."""
    rng = random.Random(seed)
    dials = [Dial() for _ in range(processes)]
    clocks = [ProcessClock(dial) for dial in dials]
    pasts = [0] * processes
    events, ancestors = [], []
    for index in range(length):
        p = rng.randrange(processes)
        for dial in dials:
            dial.ns += rng.choice([0, 1, 1000])
        if rng.random() < troubles:
            trouble = rng.choice([-YEAR, -90 * SECOND, -SECOND, SECOND, 90 * SECOND, YEAR, None])
            if trouble is None:  # a restart
                clocks[p], pasts[p] = ProcessClock(dials[p]), 0
            else:
                dials[p].ns += trouble
        if events and rng.random() < 0.7:  # any earlier event may be received, late or again
            send = rng.randrange(max(0, index - rng.choice([3, length])), index)
            event, _ = clocks[p].receive(events[send][0], events[send][3])
            pasts[p] |= ancestors[send] | 1 << send
        else:
            event = clocks[p].tick()
        events.append(event)
        ancestors.append(pasts[p])
        pasts[p] |= 1 << index
    return [stamp_of(event) for event in events], ancestors


def unknown_pairs(stamps, ancestors):
    unknown = 0
    for (i, a), (j, b) in itertools.combinations(enumerate(stamps), 2):
        answer = a.compare(b), b.compare(a)
        if answer == (Order.UNKNOWN, Order.UNKNOWN):
            unknown += 1
        elif ancestors[j] >> i & 1:
            assert answer == (Order.BEFORE, Order.AFTER)
        else:
            assert answer == (Order.CONCURRENT, Order.CONCURRENT)
    return unknown


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(), st.integers(2, 40), st.sampled_from([0, 0.02, 0.2]))
def test_comparison_is_never_wrong_and_is_sure_while_incarnations_and_clocks_fit(
    seed, processes, troubles
):
    stamps, ancestors = history(seed, processes, 150, troubles)
    unknown = unknown_pairs(stamps, ancestors)
    walls = [stamp.hlc.wall for stamp in stamps]
    if (
        len({stamp.process for stamp in stamps}) <= CAPACITY + 1
        and max(walls) - min(walls) < MINUTE
    ):
        assert unknown == 0


@pytest.mark.parametrize(("processes", "troubles"), [(18, 0), (30, 0.1), (60, 0.01)])
def test_a_full_vector_says_unknown_rather_than_guess(processes, troubles):
    stamps, ancestors = history(1, processes, 500, troubles)
    assert unknown_pairs(stamps, ancestors) > 0
    assert max(len(split_vector(stamp.vector.encode())[0]) for stamp in stamps) == CAPACITY


def test_a_stamp_too_far_ahead_proves_nothing_and_its_time_is_not_adopted():
    send = ProcessClock(Dial(Dial().ns + YEAR)).tick()
    receive, adopted = ProcessClock(Dial()).receive(send[0], send[3])
    assert not adopted
    assert stamp_of(receive).hlc == (Dial().ns, 0)
    assert stamp_of(send).compare(stamp_of(receive)) is Order.UNKNOWN
    assert stamp_of(ProcessClock(Dial()).tick()).compare(stamp_of(receive)) is Order.CONCURRENT


@pytest.mark.parametrize("in_vector", [False, True])
def test_an_entry_planted_in_the_future_never_yields_a_false_order(in_vector):
    dial = Dial()
    victim, told, third = (ProcessClock(dial) for _ in range(3))
    process = stamp_of(victim.tick()).process.to_bytes(6)
    planted, empty = (dial.ns + 60 * MINUTE, 0), bytes(16)
    if in_vector:
        told.receive(b"1.0@111111111111", join_vector([entry_digits(process, planted)], empty))
    else:
        told.receive(name_format(process) % planted, join_vector([], empty))
    for _ in range(3):  # and not when time has caught up with it, nor for those who hear of it
        dial.ns += 29 * MINUTE + 50 * SECOND
        alone, (name, _, _, vector) = stamp_of(victim.tick()), told.tick()
        heard = stamp_of(third.receive(name, vector)[0])
        assert alone.compare(heard) in (Order.UNKNOWN, Order.CONCURRENT)
    assert alone.compare(heard) is Order.CONCURRENT
    name, _, _, vector = victim.tick()
    assert alone.compare(stamp_of(told.receive(name, vector)[0])) is Order.BEFORE


@pytest.mark.parametrize("was_used", [False, True])
def test_clones_of_a_snapshot_are_different_processes(was_used):
    dial = Dial()
    original = ProcessClock(dial, monotonic=Dial(SECOND))
    before = was_used and stamp_of(original.tick())
    clones = [copy.copy(original) for _ in range(2)]
    dial.ns += MINUTE * was_used  # the wall clock is set right on resuming
    one, other = (stamp_of(clone.tick()) for clone in clones)
    assert one.compare(other) is Order.CONCURRENT
    assert not was_used or before.compare(one) is Order.BEFORE


def test_a_clock_that_leapt_and_came_back_starts_a_new_incarnation():
    dial = Dial(Dial().ns + YEAR)
    clock = ProcessClock(dial)
    ahead = stamp_of(clock.tick())
    dial.ns -= YEAR
    back = stamp_of(clock.tick())
    assert back.process != ahead.process
    assert back.hlc.wall == dial.ns
    assert ahead.compare(back) is Order.BEFORE


def test_preemption_between_the_two_readings_does_not_look_like_a_step():
    monotonic = iter([0, 5_000_000, 5_000_000, 5_000_100]).__next__
    assert ProcessClock(iter([900, 1000]).__next__, monotonic).tick()[1:3] == (1000, 5_000_000)
    always_slow = itertools.count(1, 5_000_000).__next__
    assert ProcessClock(Dial(), always_slow).tick()[2] == 0


def test_a_clock_that_ticks_every_15_ms_still_orders_events():
    readings = itertools.count()
    clock = ProcessClock(lambda: next(readings) // 50 * 15_625_000 + YEAR)
    stamps = [stamp_of(clock.tick()) for _ in range(200)]
    assert all(a.compare(b) is Order.BEFORE for a, b in itertools.pairwise(stamps))


def test_stamps_round_trip_as_text():
    for stamp in history(2, 30, 200, 0.05)[0]:
        assert Stamp.parse(str(stamp)) == Stamp.parse(stamp.sortable()) == stamp
        assert Stamp.parse(str(stamp)).compare(stamp) is Order.EQUAL


def test_the_sortable_text_sorts_as_the_hlc_does():
    parts = itertools.product([1, 2**47], [9, 10, 2**63 - 1], [2, 10])
    stamps = [Stamp.from_parts(*each, ".AAAAAAAAAAAAAAAA") for each in parts]
    assert sorted(stamps, key=Stamp.sortable) == sorted(stamps, key=lambda s: (s.hlc, s.process))


def test_pydantic_reads_and_writes_a_stamp_as_text():
    class Row(pydantic.BaseModel):
        stamp: Stamp

    stamp = stamp_of(ProcessClock().tick())
    assert Row(stamp=str(stamp)) == Row.model_validate_json(Row(stamp=stamp).model_dump_json())
    assert Row(stamp=stamp).model_dump() == {"stamp": stamp.sortable()}
    assert Row.model_json_schema()["properties"]["stamp"]["type"] == "string"
    with pytest.raises(pydantic.ValidationError, match="event name"):
        Row(stamp="yesterday")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1.0@9f2c41d07ab3",
        "1.0@9F2C41D07AB3;.AAAAAAAAAAAAAAAA",
        "01.0@9f2c41d07ab3;.AAAAAAAAAAAAAAAA",
        f"{2**63}.0@9f2c41d07ab3;.AAAAAAAAAAAAAAAA",
        f"1.{2**32}@9f2c41d07ab3;.AAAAAAAAAAAAAAAA",
        "1.0@9f2c41d07ab3;.AAAAAAAAAAAAAA==",
        "1.0@9f2c41d07ab3;.AAAAAAAAAAAAAA+/",
        "1.0@9f2c41d07ab3;.AAAAAAAAAAAAAAé",
        "1.0@9f2c41d07ab3;AAAA.AAAAAAAAAAAAAAAA",
        "1.0@9f2c41d07ab3;!AAAAAAAAAAAAAAAA",
        "1.0@9f2c41d07ab3;.AAAAAAAA.AAAAAAA",
        f"1.0@9f2c41d07ab3;{'A' * 24 * 17}.AAAAAAAAAAAAAAAA",
    ],
)
def test_malformed_text_is_refused(text):
    with pytest.raises(ValueError):  # noqa: PT011
        Stamp.parse(text)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_forked_child_is_a_new_incarnation_even_if_another_thread_held_the_lock():
    script = """
import os, threading
from causaltrace.clocks.process import ProcessClock, stamp_of
clock = ProcessClock()
before = stamp_of(clock.tick())
holder = threading.Thread(target=clock._lock.acquire)
holder.start(); holder.join()
if os.fork() == 0:
    after = stamp_of(clock.tick())
    print(after.process != before.process, before.compare(after).name, flush=True)
    os._exit(0)
os.wait()
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
    assert output.split() == ["True", "BEFORE"]


def test_the_clocks_do_not_import_opentelemetry():
    script = "import sys, causaltrace; causaltrace.Stamp; sys.exit('opentelemetry' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", script]) == 0
