import asyncio

import pytest
from prometheus_client import CollectorRegistry

from causaltrace_collector.budget import Budget
from causaltrace_collector.ingest import intake, tally
from causaltrace_collector.ingest.delivery import Busy, Delivery, Format
from causaltrace_collector.ingest.intake import Intake, Load
from causaltrace_collector.ingest.tally import Tally
from causaltrace_collector.store import limits
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.store.memory import MemoryStore
from tests.collector.served import Span, protobuf


def submit_together(store, hosts, afterwards=lambda intake: None):
    async def submit():
        intake = Intake(store, None, Tally(CollectorRegistry()), Budget())
        bodies = [protobuf([Span(host, 1, 2)]) for host in hosts]
        answers = [intake.submit(Delivery(body, Format.OTLP_PROTOBUF)) for body in bodies]
        outcomes = await asyncio.gather(*answers, return_exceptions=True)
        afterwards(intake)
        await intake.close()
        return outcomes

    return asyncio.run(submit())


class Watched(MemoryStore):
    appends = 0

    def append(self, spans, exports=()):
        self.appends += 1
        if "poison" in spans["host"].to_pylist():
            raise RuntimeError("a fault of ours")
        return super().append(spans, exports)


def test_requests_that_wait_together_share_one_sync():
    submit_together(store := Watched(), ["web-1"] * 100)
    assert (store.appends, len(store.spans)) == (1, 100)


@pytest.mark.parametrize("senders", [1, 2, 4])
def test_senders_that_wait_for_answers_share_syncs_and_await_nobody_else(monkeypatch, senders):
    async def sender(queue, number):
        for _ in range(10):
            # They come back one by one.
            await asyncio.sleep(0.002 * number)
            await queue.submit(Delivery(protobuf([Span("web-1", 1, 2)]), Format.OTLP_PROTOBUF))

    async def all_senders():
        queue = Intake(store, None, Tally(CollectorRegistry()), Budget())
        tasks = [asyncio.create_task(sender(queue, number)) for number in range(senders)]
        await asyncio.wait_for(tasks[0], 30)
        for task in tasks:
            task.cancel()

    monkeypatch.setattr(intake, "LINGER_S", 3600)
    store = Watched()
    asyncio.run(all_senders())
    assert len(store.spans) / store.appends > senders / 2


def test_a_request_that_trips_a_fault_of_ours_fails_alone():
    outcomes = submit_together(store := Watched(), ["web-1"] * 5 + ["poison"] + ["web-1"] * 4)
    assert [n for n, outcome in enumerate(outcomes) if isinstance(outcome, Busy)] == [5]
    assert len(store.spans) == 9


def test_spans_that_the_store_refuses_are_charged_to_their_own_request(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HOSTS", 2)
    store = EmbeddedStore(tmp_path)
    outcomes = submit_together(store, ["a", "b", "c", "a"])
    store.close()
    assert [outcome.total() for outcome in outcomes] == [0, 0, 1, 0]


def test_spans_stream_in_only_once_they_have_come_fast_for_a_while(monkeypatch):
    def load_after(spans):
        loads = []
        submit_together(MemoryStore(), ["web-1"] * spans, lambda one: loads.append(one.load()))
        return loads[0]

    monkeypatch.setattr(intake, "_STREAM_SPANS_PER_S", 50)
    assert load_after(100) is Load.RECEIVING
    monkeypatch.setattr(intake, "_STREAM_S", 0)
    assert (load_after(10), load_after(100)) == (Load.RECEIVING, Load.STREAMING)


def test_a_notice_goes_when_its_trouble_has_stayed_away(monkeypatch):
    counts = Tally(CollectorRegistry())
    counts.refused("busy")
    counts.refused("busy")
    assert [notice["count"] for notice in counts.notices()] == [2]
    monkeypatch.setattr(tally, "NOTICE_S", -1)
    assert counts.notices() == []
