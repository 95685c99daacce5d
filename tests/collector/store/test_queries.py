"""Every store sorts, filters, plots and counts all its spans as brute force does."""

import math
import random
import re
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from causaltrace_collector import budget
from causaltrace_collector.services import latency
from causaltrace_collector.store import embedded, filters, writing
from causaltrace_collector.store.protocol import Query
from causaltrace_collector.store.segments import Segment
from causaltrace_collector.store.tally import Grouping
from tests.collector.formats.decoding import decode_all
from tests.collector.served import CLIENT, INTERNAL, MS, SERVER, Span, protobuf
from tests.collector.store.spans import START_NS
from tests.collector.store.test_conformance import opened

VALUES = [200, 404, 500, -7, 2.5, True, "500", "/a/b", "/a.b", 'say "hi"\\', "ü" * 100, "Z\tz", ""]
ODD_KEY = 'odd\\E"%key'


def _spans(chance):
    def attributes():
        keys = chance.sample(["code", "path", ODD_KEY], chance.randrange(3))
        return {key: chance.choice(VALUES) for key in keys}

    spans = []
    for _ in range(400):
        start_ns = START_NS + chance.randrange(60_000 * MS)
        span = Span(chance.choice(["web-1", "db-1"]), start_ns, 0, chance.getrandbits(128))
        span.end_ns = start_ns + int(10 ** chance.uniform(2, 10))
        if spans and chance.random() < 0.7:
            parent = chance.choice(spans)
            span.trace, span.parent = parent.trace, parent.id
        elif chance.random() < 0.3:
            span.parent = 1  # a trace whose root never comes
        span.name, span.kind = chance.choice("abc"), chance.choice([SERVER, CLIENT, INTERNAL])
        span.error, span.attributes = chance.random() < 0.1, attributes()
        span.resource = chance.choice([{}, {"version": "1"}, {"version": 'v"2'}, {ODD_KEY: 404}])
        if chance.random() < 0.2:
            name = chance.choice(["exception", "Zap " * 40])
            span.events = {name: attributes() | {"tries": chance.randrange(300)}, "next": {}}
        spans.append(span)
    return spans


SPANS = _spans(random.Random(1))


@pytest.fixture(scope="module", params=["memory", "embedded in segments", "clickhouse"])
def store(request, tmp_path_factory):
    """The spans come in any order, and some come twice."""
    shuffled = random.Random(2).sample(SPANS, len(SPANS))
    with opened(request, request.param, tmp_path_factory.mktemp("queries")) as store:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(writing, "_GROUP_ROWS", 32)
            for start in range(0, len(SPANS), 100):
                store.append(decode_all([protobuf(shuffled[max(start - 20, 0) : start + 100])]))
        yield store


def _text(value):
    return str(value).lower() if isinstance(value, bool) else str(value)


def _values(span, key):
    events = [held | {"event": name} for name, held in span.events.items()]
    return [_text(held[key]) for held in (span.attributes, span.resource, *events) if key in held]


def _number(text):
    return float(text) if re.fullmatch(r"-?[\d.]+", text) else math.nan


def _lasts(span):
    return span.end_ns - span.start_ns


def _heads():
    ranked = sorted(SPANS, key=lambda span: (not span.parent, _lasts(span)))
    return {span.trace_id: span for span in ranked}


FILTERS = {
    "code>=404": ("code", lambda text: _number(text) >= 404),
    "code < 2.6": ("code", lambda text: _number(text) < 2.6),
    "code<=-7": ("code", lambda text: text == "-7"),
    "tries>127": ("tries", lambda text: int(text) > 127),
    "code!=500": ("code", lambda text: text != "500"),
    "code = true": ("code", lambda text: text == "true"),
    "code=": ("code", lambda text: text == ""),
    "path=/a.*": ("path", lambda text: text == "/a.b"),
    "path!=/*": ("path", lambda text: not text.startswith("/")),
    "path=~/a.b|ü+": ("path", lambda text: text in ("/a.b", "/a/b", "ü" * 100)),
    r"path!~\d+": ("path", lambda text: not text.isdecimal()),
    r'path="say \"hi\"\\"': ("path", lambda text: text == 'say "hi"\\'),
    'version=v"*': ("version", lambda text: text == 'v"2'),
    f"{ODD_KEY}>400": (ODD_KEY, lambda text: _number(text) > 400),
    "event=exception": ("event", lambda text: text == "exception"),
    "event=Zap*": ("event", lambda text: text.startswith("Zap")),
    "tries": ("tries", lambda text: True),
}


@pytest.mark.parametrize("text", FILTERS)
def test_a_filter_looks_at_spans_resources_and_events(store, text):
    key, accepts = FILTERS[text]
    expected = {span.trace_id for span in SPANS if any(map(accepts, _values(span, key)))}
    found = store.search(Query(attributes=[filters.parse(text)], limit=1000))["traces"]
    assert {row["trace_id"] for row in found} == expected
    assert 0 < len(expected) < len(_heads())


CONDITIONS = [
    (Query(), lambda span: True),
    (Query(service="db", operation="a"), lambda span: (span.host, span.name) == ("db-1", "a")),
    (Query(since_ns=START_NS + 50_000 * MS), lambda span: span.start_ns >= START_NS + 50_000 * MS),
    (Query(attributes=[filters.parse("tries")]), lambda span: span.events),
]


@pytest.mark.parametrize(("query", "meets"), CONDITIONS, ids=range(len(CONDITIONS)))
def test_order_filter_and_plot_cover_every_match_with_one_duration(store, query, meets):
    heads, longest = _heads(), defaultdict(int)
    for span in filter(meets, SPANS):
        longest[span.trace_id] = max(longest[span.trace_id], _lasts(span))
    for sort, key in {
        "duration": lambda trace: _lasts(heads[trace]),
        "time": lambda trace: heads[trace].start_ns,
        "span_duration": longest.get,
    }.items():
        rows = store.search(replace(query, sort=sort, offset=2, limit=9))["traces"]
        expected = sorted(longest, key=key, reverse=True)[2:11]
        found = [(row["trace_id"], row["duration_ns"]) for row in rows]
        assert found == [(trace, _lasts(heads[trace])) for trace in expected]
    assert [row["match"]["duration_ns"] for row in rows] == [longest[trace] for trace in expected]

    bounded = replace(query, min_duration_ns=MS, max_duration_ns=1000 * MS, limit=1000)
    lasting = {t: _lasts(heads[t]) for t in longest if MS <= _lasts(heads[t]) <= 1000 * MS}
    assert {
        row["trace_id"]: row["duration_ns"] for row in store.search(bounded)["traces"]
    } == lasting
    cells = store.plot(bounded, store.extent(bounded)).to_pylist()
    assert sum(cell["traces"] for cell in cells) == len(lasting)
    dots = {f"{cell['hi']:016x}{cell['lo']:016x}": cell["duration_ns"] for cell in cells}
    assert dots.items() <= lasting.items()
    assert max(dots.values()) == max(lasting.values())


@pytest.mark.parametrize("split", [None, "version", "code"])
@pytest.mark.parametrize("since_ns", [None, START_NS + 20_000 * MS])
def test_percentiles_are_within_one_per_cent_and_counts_are_exact(store, split, since_ns):
    query = Query(since_ns=since_ns)
    found = latency.services(store, query, latency.stretch_of(store, query, None), split, 1000)
    inside = [span for span in SPANS if span.start_ns >= (since_ns or 0)]

    def check(figures, spans):
        durations = sorted(map(_lasts, spans))
        assert (figures["count"], figures["errors"]) == (len(spans), sum(s.error for s in spans))
        for p in (50, 95, 99):
            exact = durations[math.ceil(len(spans) * p / 100) - 1]
            assert figures[f"p{p}_ns"] == pytest.approx(exact, rel=0.01)

    seen = Counter()
    for series in found["services"] + found["operations"]:
        own = [
            span
            for span in inside
            for held in [span.resource | span.attributes]
            if span.host == f"{series['service']}-1"
            and (span.name == series["operation"] if series["operation"] else span.kind == SERVER)
            and series["split"] == (_text(held[split]) if split in held else None)
        ]
        check(series, own)
        for point in series["points"]:
            check(
                point,
                [s for s in own if int(point["since_ns"]) <= s.start_ns <= int(point["until_ns"])],
            )
            seen[bool(series["operation"])] += point["count"]
    assert seen == {True: len(inside), False: sum(span.kind == SERVER for span in inside)}


def _figures(store, query):
    return latency.services(store, query, latency.stretch_of(store, query, None), "version", 10)


def test_conditions_that_nothing_meets_give_nothing(store):
    for query in (Query(service="nobody"), Query(until_ns=1)):
        assert _figures(store, query)["operations"] == []
        assert store.search(replace(query, sort="duration"))["traces"] == []
        assert not len(store.plot(query, store.extent(query) or (0, 0)))


def test_a_repeated_query_reads_only_new_segments_and_draws_on_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "SEGMENT_BYTES", 1)
    timeless = Span("web-1", 0, START_NS, name="")
    slowest = Span("web-1", START_NS, START_NS + 10**11, name="")
    with closing(embedded.EmbeddedStore(tmp_path)) as store:

        def add(spans):
            store.append(decode_all([protobuf(spans)]))
            store.maintain()

        add(SPANS)
        add([timeless])
        assert store.extent(Query())[0] == min(span.start_ns for span in SPANS)
        grouping = Grouping(10**9)
        store.tally(Query(), grouping)
        add([slowest])
        read, opened_segment = [], Segment.opened
        monkeypatch.setattr(
            Segment, "opened", lambda s, *a: read.append(s) or opened_segment(s, *a)
        )
        assert sum(store.tally(Query(), grouping)["spans"].to_pylist()) == len(SPANS) + 1
        one = store.tally(Query(service="db", operation="a"), grouping)["spans"].to_pylist()
        assert sum(one) == sum((span.host, span.name) == ("db-1", "a") for span in SPANS)
        assert [segment.spans for segment in read] == [1]
        assert store.search(Query(sort="duration"))["traces"][0]["trace_id"] == slowest.trace_id

        monkeypatch.setattr(budget, "_SMALL_BYTES", 0)
        monkeypatch.setattr(budget, "_LEAST_BYTES", 1000)
        for ask in (partial(store.tally, Query(), grouping), partial(store.plot, Query(), (0, 0))):
            with pytest.raises(budget.NeverFits), budget.Budget(0).account():
                ask()
