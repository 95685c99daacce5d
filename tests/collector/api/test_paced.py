import threading

from causaltrace_collector.api.paced import Paced
from causaltrace_collector.ingest.intake import Load


class World:
    """Simulated time, in which each computation takes `cost_s` and gives the time it began."""

    def __init__(self, cost_s, load):
        self.now, self.spent_s, self.cost_s, self.load = 0.0, 0.0, cost_s, load
        self.paced = Paced(self.compute, lambda: self.load, lambda: self.now, lambda: self.spent_s)

    def compute(self, previous):
        began = self.now
        self.now += self.cost_s
        self.spent_s += self.cost_s
        return began

    def age_after(self, seconds):
        self.now = asked = self.now + seconds
        before = set(threading.enumerate())
        age = asked - self.paced.get()
        for thread in set(threading.enumerate()) - before:
            thread.join()
        return age


def test_an_idle_collector_is_never_stale_however_costly_the_work():
    world = World(5, Load.IDLE)
    assert {world.age_after(0.01) for _ in range(100)} == {0}


def test_an_occasional_reader_is_never_stale_while_spans_keep_coming():
    world = World(0.5, Load.RECEIVING)
    assert {world.age_after(5) for _ in range(1000)} == {0}


def test_an_eager_reader_gets_a_bounded_share_of_the_time():
    world = World(2, Load.RECEIVING)
    ages = [world.age_after(0.1) for _ in range(20_000)]
    assert world.spent_s < 0.12 * world.now
    assert max(ages) < 25


def test_a_saturated_collector_answers_at_once_and_is_exact_again_when_idle():
    world = World(0.5, Load.SATURATED)
    world.age_after(0)
    assert all(0 < world.age_after(1) < 7 for _ in range(100))
    world.load = Load.IDLE
    assert world.age_after(0.01) == 0


def test_a_result_that_nobody_has_asked_for_in_minutes_is_not_served():
    world = World(0.5, Load.SATURATED)
    world.age_after(0)
    assert world.age_after(300) == 0


def test_a_recent_result_is_offered_only_while_spans_stream_in_and_only_for_a_moment():
    world = World(0.1, Load.STREAMING)
    assert world.paced.recent() is None
    world.age_after(5)
    world.now += 1
    assert world.paced.recent() == 5
    for world.load in (Load.IDLE, Load.RECEIVING):
        assert world.paced.recent() is None
    world.load, world.now = Load.STREAMING, world.now + 1
    assert world.paced.recent() is None
