"""What the library's pages show is true."""

import json
import re
import subprocess
import sys

import pytest

from causaltrace import Stamp
from causaltrace.clocks.process import ProcessClock, stamp_of
from causaltrace.headers import stamps
from tests.library.peers import call, exported, stamp_in
from tests.programs import ROOT, redis_server
from tests.snippets import snippets

HEADERS, RECEIVES, ORDERS = map(json.loads, snippets("docs/stamps.md", "json"))
SET_UP, LOGS, WRONG_CLOCK = snippets("docs/middleware.md", "python")
QUEUE, MARKS, CLOCKS = snippets("docs/messages.md", "python")


@pytest.mark.parametrize("example", HEADERS)
def test_header_vectors(example):
    name, value = example["causal-hlc"].encode(), example["causal-vector"].encode()
    keys = [example["key"].encode()] if "key" in example else []
    assert stamps.write(name, stamps.read(name, value, keys), keys)[1] == (b"causal-vector", value)
    stamp = stamp_in(example)
    assert {f"{p:012x}": list(hlc) for p, hlc in stamp.entries().items()} == example["entries"]
    assert list(stamp.horizon) == example["horizon"]


@pytest.mark.parametrize("example", RECEIVES)
def test_receive_vectors(example):
    clock, sent = ProcessClock(lambda: example["physical"]), HEADERS[0]
    stamp = stamp_of(clock.receive(sent["causal-hlc"].encode(), sent["causal-vector"].encode())[0])
    assert (list(stamp.hlc), stamp.vector) == (example["hlc"], example["vector"])


@pytest.mark.parametrize("name", ORDERS)
def test_order_vectors(name):
    event = Stamp.parse(f"{name};.AAAAAAAAAAAAAAAA")
    assert event.compare(stamp_in(HEADERS[1])).value == ORDERS[name]


def test_the_set_up_traces_a_request(sink):
    exec(SET_UP, module := {})
    call(module["app"], "/orders/1")
    assert [span.name for span in exported(sink)] == ["GET /orders/{order}"]


def test_the_logging_example_starts_each_line_with_its_hlc(sink):
    result = subprocess.run([sys.executable, "-c", LOGS], capture_output=True, text=True)
    assert re.fullmatch(r"\d{19}\.\d{10}@\w{12} 0{32} stock is low\n", result.stderr)


@pytest.mark.parametrize("snippet", [WRONG_CLOCK, MARKS, CLOCKS], ids=["wrong", "marks", "clocks"])
def test_the_assertions_in_an_example_hold(sink, snippet):
    assert "assert" in snippet
    exec(snippet, {})


def test_the_queue_example_links_the_consumer_to_both_sends(sink, monkeypatch):
    with redis_server() as url:
        monkeypatch.setattr(sys, "argv", ["example", url])
        exec(QUEUE, {})
    sends = [span.span_id for span in exported(sink, "producer")]
    assert exported(sink, "consumer")[-1].links == sends
    assert len(sends) == 2


def test_every_setting_of_ours_is_documented():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "causaltrace").rglob("*.py"))
    page = (ROOT / "docs/middleware.md").read_text("utf-8")
    assert set(re.findall(r'"(CAUSALTRACE_\w+)"', source)) == set(
        re.findall(r"^\| `(CAUSALTRACE_\w+)`", page, re.MULTILINE)
    )
