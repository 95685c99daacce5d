"""Large work of every kind at once, on a real collector under a cap."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import memory
from tests.collector.served import PROTOBUF, collector

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

CAP_MB = 650


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with collector(tmp_path_factory.mktemp("data"), "--max-memory", f"{CAP_MB}MB") as served:
        yield served


def test_readers_files_and_large_requests_take_turns_under_the_cap(served):
    with ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(memory.readers, served, spans=22_000, count=6),
            pool.submit(memory.drops, served, mebibytes=10),
            pool.submit(memory.posts, served, mebibytes=10),
        ]
    assert [set(job.result()) for job in jobs] == [{200}] * 3
    assert memory.memory_mb(served) < CAP_MB


def test_work_that_can_never_fit_is_refused_and_names_the_flag(served):
    body, path = next(memory.bodies(60)), memory.send_trace(served, 30_000, trace=8)
    for refusal in (
        served.http.post("/v1/traces", content=body, headers=PROTOBUF),
        served.http.post("/api/files", content=body),
        served.http.get(path),
        served.http.get(
            "/api/order", params={"a": f"{8:032x}/{1:016x}", "b": f"{8:032x}/{2:016x}"}
        ),
    ):
        assert (refusal.status_code, "--max-memory" in refusal.text) == (413, True)
    assert memory.memory_mb(served) < CAP_MB
