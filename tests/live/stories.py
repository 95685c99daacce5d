"""Common fleets with a wrong clock, as real processes. `python -m benchmarks.paging` times them.

Each story starts a collector with the given flags, and gives it with the alerts that must fire.
"""

import contextlib
import subprocess
import sys
import threading
import time

from tests.collector.ingest.probes.time_servers import chronyd
from tests.collector.served import collector
from tests.live.fleet import Service, faked_clock, route, services, traffic
from tests.programs import ROOT, faked_offset, postgresql, running

COLLECTOR = "watch-1"
CHRONY_SLEW = 0.083333
STORIES = {}


def story(function):
    STORIES[function.__name__] = contextlib.contextmanager(function)
    return function


def watching(folder, *flags, env=None, **options):
    named = {"OTEL_RESOURCE_ATTRIBUTES": f"host.name={COLLECTOR}"}
    return collector(folder / "data", *flags, env=named | (env or {}), **options)


def skewed(*hosts):
    return {("ClockSkewed", host) for host in hosts}


def firing(served):
    return {(a["name"], a["labels"].get("host")) for a in served.get("/api/alerts")["firing"]}


def on_host(served, host, offset_s=0):
    """The variables of a process on a pretend host."""
    names = {"OTEL_RESOURCE_ATTRIBUTES": f"host.name={host},service.name={host}"}
    return names | {"OTEL_EXPORTER_OTLP_ENDPOINT": served.url} | faked_offset(offset_s)


@contextlib.contextmanager
def slewing(service):
    stopping, began = threading.Event(), time.monotonic()

    def slew():
        while not stopping.wait(0.01):
            service.set_clock((time.monotonic() - began) * CHRONY_SLEW * 1000)

    (thread := threading.Thread(target=slew)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


@contextlib.contextmanager
def movable_collector(folder, *flags):
    """A collector, and a handle on its wall clock."""
    clock = Service(COLLECTOR, 0, folder / "collector.clock")
    clock.set_clock(0)
    # With libfaketime's own fix for timed waits, Python's threads starve each other.
    env = faked_clock(clock.clock_file) | {"FAKETIME_FORCE_MONOTONIC_FIX": "0"}
    with watching(folder, *flags, env=env) as served:
        yield served, clock


@story
def replicas_that_never_call_each_other(folder, *flags):
    hosts = {"app-1": 0, "app-2": 0, "app-3": 2000}
    with watching(folder, *flags) as served, services(folder, served.url, hosts):
        yield served, skewed("app-3")


@story
def stock_queue_consumer(folder, *flags):
    end = sys.executable, "-m", "tests.live.queue_end"
    with (
        watching(folder, *flags) as served,
        running(
            *end, "produce", env=on_host(served, "web-1"), cwd=ROOT, stdout=subprocess.PIPE
        ) as web,
        running(*end, "consume", env=on_host(served, "worker-1", 3), cwd=ROOT, stdin=web.stdout),
    ):
        yield served, {("ClocksSplit", f"worker-1 and {COLLECTOR}")}


@story
def two_hosts(folder, *flags):
    with (
        watching(folder, *flags) as served,
        services(folder, served.url, {"web-1": 0, "db-1": -400}) as fleet,
        traffic(route(*fleet), pause=0.2),
    ):
        yield served, skewed("db-1")


@story
def healthy_host_that_calls_two_wrong_ones(folder, *flags):
    with (
        watching(folder, *flags) as served,
        services(folder, served.url, {"web-1": 0, "db-1": 300, "db-2": 300}) as (web, one, two),
        traffic(route(web, one), route(web, two), pause=0.2),
    ):
        yield served, skewed("db-1", "db-2")


@story
def whole_fleet_off(folder, *flags):
    hosts = dict.fromkeys(["web-1", "db-1"], 30_000)
    with watching(folder, *flags) as served, services(folder, served.url, hosts):
        yield served, skewed(COLLECTOR)


@story
def whole_fleet_off_with_a_time_server(folder, *flags):
    hosts = dict.fromkeys(["web-1", "db-1"], 30_000)
    with (
        chronyd(folder) as server,
        watching(folder, *flags, "--ntp", server) as served,
        services(folder, served.url, hosts),
    ):
        yield served, skewed(*hosts)


@story
def database_measured_once(folder, *flags):
    app = (
        "import sys, causaltrace, psycopg; db = psycopg.connect(sys.argv[1], autocommit=True);"
        "read = lambda: db.execute('SELECT clock_timestamp()').fetchone()[0];"
        "causaltrace.measure_clock('orders-db', read); sys.stdin.read()"
    )
    with (
        watching(folder, *flags) as served,
        postgresql(faked_offset(2)) as url,
        running(
            sys.executable, "-c", app, url, env=on_host(served, "web-1"), stdin=subprocess.PIPE
        ),
    ):
        yield served, skewed("orders-db")


@story
def one_call_a_minute_sampled_at_one_percent(folder, *flags):
    hosts = {"web-1": 0, "db-1": 200}
    sampler = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}
    with (
        watching(folder, *flags) as served,
        services(folder, served.url, hosts, env=dict.fromkeys(hosts, sampler)) as fleet,
        traffic(route(*fleet), pause=60),
    ):
        yield served, skewed("db-1")


@story
def slewing_host(folder, *flags):
    with (
        watching(folder, *flags) as served,
        services(folder, served.url, {"web-1": 0, "db-1": 0}) as (web, db),
        traffic(route(web, db), pause=0.2),
        slewing(db),
    ):
        yield served, skewed("db-1")


@story
def slewing_collector(folder, *flags):
    with (
        movable_collector(folder, *flags) as (served, clock),
        services(folder, served.url, {"web-1": 0, "db-1": 0}) as fleet,
        traffic(route(*fleet), pause=0.2),
        slewing(clock),
    ):
        yield served, skewed(COLLECTOR)


@story
def stepped_collector(folder, *flags):
    with (
        movable_collector(folder, *flags) as (served, clock),
        services(folder, served.url, {"web-1": 0, "db-1": 0}) as fleet,
        traffic(route(*fleet), pause=0.2),
    ):
        clock.set_clock(-3_600_000)
        yield served, skewed(COLLECTOR)
