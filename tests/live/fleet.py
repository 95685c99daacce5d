"""Real uvicorn services, each with its own wall clock under libfaketime."""

import contextlib
import dataclasses
import itertools
import subprocess
import sys
import threading
from pathlib import Path

import httpx

from tests.programs import ROOT, eventually, free_port, listening, program, running

MS = 1_000_000


@dataclasses.dataclass
class Service:
    host: str
    port: int
    clock_file: Path
    process: subprocess.Popen = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def set_clock(self, offset_ms):
        # libfaketime reads the file at every call, so it must never be seen half written.
        draft = self.clock_file.with_suffix(".draft")
        draft.write_text(f"{offset_ms / 1000:+.6f}\n")
        draft.replace(self.clock_file)


def faked_clock(clock_file):
    """The variables that move a process's wall clock, as a wrong host's is, and no other clock."""
    asked = [program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    # It fails if a killed process with the same pid left its semaphore behind.
    library = eventually(lambda: subprocess.run(asked, capture_output=True, text=True).stdout)
    return {
        "LD_PRELOAD": library.strip(),
        "FAKETIME_TIMESTAMP_FILE": str(clock_file),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }


@contextlib.contextmanager
def services(folder, collector_url, offsets_ms, stock=(), env=None):
    """A service for each host of `offsets_ms`, in that order. `env` has more variables by host."""
    with contextlib.ExitStack() as stack:
        fleet = [Service(host, free_port(), folder / f"{host}.clock") for host in offsets_ms]
        for service in fleet:
            service.set_clock(offsets_ms[service.host])
            variables = faked_clock(service.clock_file) | {
                "OTEL_EXPORTER_OTLP_ENDPOINT": collector_url,
                "OTEL_SERVICE_NAME": service.host.rsplit("-", 1)[0],
                "OTEL_RESOURCE_ATTRIBUTES": f"host.name={service.host}",
                "TRACING": "stock" if service.host in stock else "ours",
            }
            variables |= (env or {}).get(service.host, {})
            uvicorn = [sys.executable, "-m", "uvicorn", "tests.live.relay:app"]
            flags = ["--port", service.port, "--log-level", "warning"]
            service.process = stack.enter_context(
                running(*uvicorn, *flags, env=variables, cwd=ROOT)
            )
        eventually(lambda: all(listening(service.port) for service in fleet), 120)
        yield fleet
        for service in fleet:
            service.process.terminate()


@contextlib.contextmanager
def traffic(*routes, pause=0.02, **parameters):
    """Keep sending requests along each route, a list of URLs. Gives the statuses so far."""
    stopping, statuses = threading.Event(), []

    def drive():
        with httpx.Client(timeout=60, trust_env=False) as client:
            for first, *rest in itertools.cycle(routes):
                if stopping.wait(pause):
                    return
                with contextlib.suppress(httpx.TransportError):
                    response = client.get(first, params={"via": rest, **parameters})
                    statuses.append(response.json()["status"])

    driver = threading.Thread(target=drive)
    driver.start()
    try:
        yield statuses
    finally:
        stopping.set()
        driver.join()


def route(*hops):
    return [getattr(hop, "url", hop) for hop in hops]


def statuses(served):
    return {name: host["status"] for name, host in served.hosts().items()}


def until_statuses(served, expected, seconds=60):
    with contextlib.suppress(AssertionError):
        eventually(lambda: statuses(served) == expected, seconds)
    assert statuses(served) == expected


def contains(host, offset_ms):
    """Whether the interval is bounded on both sides, and holds the offset."""
    low, high = host["low_ns"], host["high_ns"]
    return None not in (low, high) and low <= offset_ms * MS <= high
