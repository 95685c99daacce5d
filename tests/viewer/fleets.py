"""Spans for the viewer to draw."""

import random
import time

from causaltrace.clocks.process import ProcessClock
from tests.collector.served import CLIENT, INTERNAL, MS, SERVER, Span, call

OFFSETS_NS = {"payments-1": -100 * MS, "shipping-1": 2000 * MS}
CHECKOUT = ["catalog-1", "search-1", "payments-1", "shipping-1"]


class Process:
    """A process with the real clocks, on simulated time."""

    def __init__(self, host):
        self.host = host
        self._now_ns = 0
        self._clock = ProcessClock(physical=lambda: self._now_ns + OFFSETS_NS.get(host, 0))

    def send(self, span, at_ns, attribute="causal.send"):
        self._now_ns = at_ns
        name, wall, _, vector = self._clock.tick()
        span.attributes[attribute] = f"{name.decode()};{wall};0"
        span.attributes["causal.send.vector"] = vector.decode()
        return name, vector

    def receive(self, span, at_ns, stamp):
        self._now_ns = at_ns
        (name, wall, _, vector), _ = self._clock.receive(*stamp)
        span.attributes["causal.recv"] = f"{name.decode()};{wall};0;{stamp[0].decode()}"
        span.attributes["causal.recv.vector"] = vector.decode()

    def span(self, start_ns, end_ns, **fields):
        offset_ns = OFFSETS_NS.get(self.host, 0)
        return Span(self.host, start_ns + offset_ns, end_ns + offset_ns, **fields)


def checkout(processes, at_ns):
    """web-1 calls catalog-1 and search-1 at once, then payments-1, then shipping-1."""
    web = processes["web-1"]
    root = web.span(at_ns, at_ns + 20 * MS, kind=SERVER, name="POST /checkout")
    spans = [root]
    for hosts, start_ms in (CHECKOUT[:2], 1), (CHECKOUT[2:3], 7), (CHECKOUT[3:], 13):
        sent_ns, hops = at_ns + start_ms * MS, []
        for host in hosts:
            sent_ns += 1000
            status = {"http.response.status_code": 200}
            asked = web.span(sent_ns, sent_ns + 5 * MS, trace=root.trace, parent=root.id)
            asked.kind, asked.name, asked.attributes = CLIENT, "POST", dict(status)
            served = processes[host].span(sent_ns + MS // 4, sent_ns + 19 * MS // 4)
            served.trace, served.parent, served.kind = root.trace, asked.id, SERVER
            served.name, served.attributes = f"POST /{host[:-2]}", dict(status)
            processes[host].receive(served, sent_ns + MS // 4, web.send(asked, sent_ns))
            answer = processes[host].send(served, sent_ns + 19 * MS // 4)
            hops.append((asked, sent_ns + 5 * MS, answer))
            spans += [asked, served]
        for hop in hops:
            web.receive(*hop)
    return spans


def shop(checkouts=30):
    """Five hosts, two of them wrong. Gives the spans and the processes that made them."""
    processes = {host: Process(host) for host in ["web-1", *CHECKOUT]}
    start_ns = (time.time_ns() - checkouts * 100 * MS) | 1
    spans = [s for n in range(checkouts) for s in checkout(processes, start_ns + n * 100 * MS)]
    return spans, processes


def large_trace(size):
    """One trace of stock spans: calls nested at random among 20 hosts, one of them behind."""
    rng = random.Random(1)
    start_ns = time.time_ns() | 1
    root = Span("svc0-1", start_ns, start_ns + 10_000 * MS, kind=SERVER, name="POST /batch")
    spans, callers = [root], [(root, root.start_ns, root.end_ns)]
    while len(spans) < size:
        caller, start_ns, end_ns = rng.choice(callers[:200])
        length_ns = (end_ns - start_ns) // rng.randint(3, 8)
        start_ns = rng.randint(start_ns, end_ns - length_ns)
        host = f"svc{rng.randrange(20)}-1"
        asked, served = call(caller.host, host)
        asked.trace, asked.parent, served.trace = root.trace, caller.id, root.trace
        for span, inset_ns in (asked, 0), (served, min(MS, length_ns // 10)):
            offset_ns = -100 * MS if span.host == "svc7-1" else 0
            span.start_ns = start_ns + inset_ns + offset_ns
            span.end_ns = start_ns + length_ns - inset_ns + offset_ns
        served.name = f"GET /items/{len(spans)}"
        spans += [asked, served]
        callers.append((served, served.start_ns - offset_ns, served.end_ns - offset_ns))
    return spans[:size]


def large_fleet(size, skews_ns):
    """Hosts of 12 services, which form a tree. Each host is called from the service above."""
    rng = random.Random(1)
    hosts = [f"svc{n % 12}-{n}" for n in range(size)]
    now_ns, spans = time.time_ns(), []
    for n, server in enumerate(hosts):
        for _ in range(4):
            client = rng.choice(hosts[max(0, n % 12 - 1) // 3 :: 12])
            client_ns = skews_ns.get(client, 0)
            at_ns = now_ns - rng.randrange(1000 * MS) + client_ns
            spans += call(client, server, skews_ns.get(server, 0) - client_ns, at_ns)
    return spans


def mishaps(processes, at_ns):
    """Two writes on shipping-1 that later ones lose to, and two calls with no answer."""
    first, second = processes["shipping-1"], processes["catalog-1"]
    spans = []

    def event(process, name, **attributes):
        nonlocal at_ns
        at_ns += MS
        spans.append(process.span(at_ns, at_ns, name=name, attributes=attributes))
        return spans[-1], at_ns

    key = {"causal.write.key": "user/42"}
    first.send(*event(first, "write", **key), "causal.mark")
    stamp = first.send(*event(first, "publish"))
    second.receive(*event(second, "consume"), stamp)
    second.send(*event(second, "write", **key), "causal.mark")

    peer = {"http.request.method": "GET", "server.address": "mailer", "server.port": 80}
    failed = Span("web-1", at_ns, at_ns + 50 * MS, kind=CLIENT, name="GET", error=True)
    failed.attributes = peer | {"error.type": "ReadTimeout"}

    # This one does not know of the first. Only the offsets show that it was made later.
    key = {"causal.write.key": "cart/7"}
    first.send(*event(first, "write", **key), "causal.mark")
    at_ns += 20 * MS
    processes["search-1"].send(*event(processes["search-1"], "write", **key), "causal.mark")

    late = Span("web-1", at_ns, at_ns + 9 * MS, kind=CLIENT, name="POST", error=True)
    late.attributes = peer | {"server.address": "127.0.0.1", "error.type": "ReadTimeout"}
    served = Span("catalog-1", at_ns + MS, at_ns + 30 * MS, late.trace, parent=late.id, kind=SERVER)
    served.name = "POST /refunds/{order}"
    return [*spans, failed, late, served]


def deploy(orders=600):
    """Ten minutes of a shop. Halfway, version 2 of payments makes one query slow, and one fails."""
    rng, spans = random.Random(1), []
    first_ns = (time.time_ns() - 600_000 * MS) | 1
    for number in range(orders):
        version = "2.0" if number >= orders // 2 else "1.9"
        route = rng.choice(["charge", "charge", "balance"])
        slow = (version, route) == ("2.0", "charge")
        query_ns = int(rng.lognormvariate(0, 0.3) * (120 if slow else 8) * MS)
        at_ns = first_ns + number * 600_000 * MS // orders
        path = [
            ("web-1", SERVER, "POST /checkout" if route == "charge" else "GET /account"),
            ("web-1", CLIENT, "POST"),
            ("payments-1", SERVER, f"POST /{route}"),
            ("payments-1", INTERNAL, "SELECT cards" if route == "charge" else "SELECT ledger"),
        ]
        trace, parent, failed = rng.getrandbits(128), 0, slow and rng.random() < 0.05
        for depth, (host, kind, name) in enumerate(path):
            start_ns = at_ns + depth * MS + OFFSETS_NS.get(host, 0)
            span = Span(host, start_ns, start_ns + query_ns + 2 * (3 - depth) * MS, trace)
            span.parent, span.kind, span.name, span.error = parent, kind, name, failed
            span.resource = {"service.version": version} if host == "payments-1" else {}
            if kind != INTERNAL:
                span.attributes = {"http.response.status_code": 500 if failed else 200}
            spans.append(span)
            parent = span.id
        spans += call("web-1", "catalog-1", at_ns=at_ns)
    return spans


def guilty(deployed):
    """The slowest of the queries that `deploy` slowed."""
    queries = [span for span in deployed if span.name == "SELECT cards"]
    return max(queries, key=lambda span: span.end_ns - span.start_ns)
