"""`causaltrace analyze`, as a user runs it."""

import dataclasses
import gzip
import json
import os
import re
import subprocess

import pytest

from causaltrace_collector.cli import main
from tests.collector.analysis.solved import star, traffic
from tests.collector.served import CAUSALTRACE, MS, command, protobuf
from tests.programs import sample


@pytest.fixture
def analyze(capfd):
    def run(*arguments):
        assert main(["analyze", "--json", *map(str, arguments)]) == 0
        report = json.loads(capfd.readouterr().out)
        return report, {host["services"][0]: host for host in report["hosts"]}

    return run


@pytest.fixture
def shop(tmp_path):
    path = tmp_path / "my traces.pb"
    spans = traffic(
        star("search-1", "payments-1"), {"payments-1": -100 * MS}, seconds=15, every_ms=10
    )
    path.write_bytes(protobuf(spans))
    return path


def test_the_diagnosis_says_who_how_far_since_when_with_proof_and_what_to_check(shop):
    text = command("analyze", shop).stdout
    assert re.search(r"payments-1 runs 9[89]\.\d to 10[01]\.\d ms behind fleet time", text)
    assert "since 2027-01-15 08:00:0" in text
    assert "Proof: payments-1 received a request 99.8 ms before hub sent it (trace " in text
    assert "distorted in 1,500 of 3,000 traces" in text
    assert "chronyc tracking" in text


def test_json_lists_every_violation(shop, analyze):
    report, _ = analyze(shop)
    assert len(report["violations"]) == report["violation_count"] == 1_500
    assert (report["writes"], report["unanswered"]) == ([], [])


def test_standard_input_and_duplicates_give_the_same_report(shop, analyze):
    packed = shop.with_suffix(".gz")
    packed.write_bytes(gzip.compress(shop.read_bytes()))
    with packed.open("rb") as piped:
        assert (
            json.loads(command("analyze", "--json", "-", shop, stdin=piped).stdout)
            == analyze(shop)[0]
        )


def test_corrected_output_is_whole_and_has_no_violation(shop, analyze, tmp_path):
    out = tmp_path / "corrected.jsonl"
    before, _ = analyze(shop, "--corrected", out)
    after, hosts = analyze(out)
    assert (after["spans"], after["violation_count"]) == (before["spans"], 0)
    assert hosts["payments"]["status"] == "ok"
    assert out.read_text().count("causal.shift_ns") == 1_500


def test_corrected_output_never_replaces_the_input(shop):
    recorded = shop.read_bytes()
    for given in (shop, shop.parent):
        result = command("analyze", given, "--corrected", shop)
        assert (result.returncode, shop.read_bytes()) == (2, recorded)
        assert "among the input" in result.stderr


@pytest.mark.parametrize("slip", ["no name", "hard link", "standard input", "appended"])
def test_corrected_output_never_replaces_a_file_that_we_did_not_write(shop, analyze, slip):
    out = shop.with_name("a.json")
    if slip == "hard link":
        out.hardlink_to(shop)
    elif slip == "appended":
        analyze(shop, "--corrected", out)
        out.write_bytes(out.read_bytes() + b'{"resourceSpans":[]}\n')
    else:
        out.write_bytes(shop.read_bytes())
    recorded = out.read_bytes()
    with out.open("rb") as piped:
        given = "-" if slip == "standard input" else shop
        result = command("analyze", "--corrected", out, given, stdin=piped)
    assert (result.returncode, out.read_bytes() == recorded) == (2, True)
    assert "is not output of --corrected" in result.stderr


def test_corrected_output_replaces_itself_and_yields_to_the_recording(shop, analyze):
    (out := shop.with_name("a.jsonl")).touch()
    for _ in range(2):
        alone, _ = analyze(shop, "--corrected", out)
    both, _ = analyze(shop.parent)
    assert both["hosts"] == alone["hosts"]
    assert "corrected copies of recorded spans (6,000)" in both["notices"][-1]["text"]


def test_calls_whose_two_spans_share_an_id_prove_the_same(tmp_path, analyze):
    spans = traffic(star("search-1", "payments-1"), {"payments-1": -100 * MS})
    (apart := tmp_path / "apart.pb").write_bytes(protobuf(spans))
    halves = [dataclasses.replace(s, id=s.parent or s.id, parent=0) for s in spans]
    (shared := tmp_path / "shared.pb").write_bytes(protobuf(halves))
    report, hosts = analyze(shared, "--corrected", out := tmp_path / "out.jsonl")
    assert (report["spans"], hosts["payments"]["status"]) == (len(spans), "skewed")
    assert hosts["payments"]["high_ns"] == analyze(apart)[1]["payments"]["high_ns"]
    written = re.findall('"spanId":"(.+?)"', out.read_text())
    assert sorted(written) == sorted(half.span_id for half in halves)


def test_input_without_spans_is_an_error(tmp_path, capfd):
    (logs := tmp_path / "logs.json").write_text('{"resourceLogs": []}')
    assert main(["analyze", str(logs)]) == 2
    assert "logs.json seems to be OTLP logs" in capfd.readouterr().err


def test_piped_output_is_written_whatever_the_code_page_lacks(tmp_path):
    (path := tmp_path / "t.pb").write_bytes(protobuf(traffic(star("a", "µ-😀"), {})))
    environment = os.environ | {"PYTHONIOENCODING": "cp932"}
    printed = subprocess.check_output([*CAUSALTRACE, "analyze", path], env=environment)
    assert r"u-\U0001f600" in printed.decode("cp932")


def test_an_unknown_reference_is_refused_with_the_hosts_to_choose_from(shop):
    result = command("analyze", shop, "--reference", "db")
    assert result.returncode == 2
    assert "hub, payments-1 and search-1" in result.stderr


def test_a_host_name_cannot_drive_the_terminal(tmp_path):
    hostile = "\x1b[2J[bold]x"
    path = tmp_path / "traces.pb"
    path.write_bytes(protobuf(traffic(star("a", hostile), {hostile: 100 * MS})))
    text = command("analyze", path).stdout
    assert "\x1b" not in text
    assert r"\x1b[2J[bold]x runs" in text


def test_the_hotel_recording_has_185_early_children_and_search_is_behind(analyze):
    report, hosts = analyze(sample("jaeger-hotel-behind.json"), "--reference", "frontend")
    assert [violation["kind"] for violation in report["violations"]] == ["request"] * 185
    assert hosts["search"]["high_ns"] <= -1.9 * MS


def test_two_hotel_recordings_that_fit_no_constant_offset_are_one_history(analyze):
    files = sample("jaeger-hotel-behind.json"), sample("jaeger-hotel-ahead.json")
    report, hosts = analyze(*files, "--reference", "frontend")
    assert {host["status"] for host in report["hosts"]} == {"ok"}
    assert hosts["reservation"]["worst"]["high_ns"] < -2 * MS
    assert hosts["reservation"]["offset_ns"] > 0.8 * MS


@pytest.mark.parametrize(
    "name",
    [
        "jaeger-hotel-ahead.json",
        "jaeger-hotel-behind.json",
        "jaeger-hotel-one.json",
        "zipkin-ascend.json",
        "zipkin-skew.json",
        "zipkin-smartthings-install.json",
    ],
)
def test_a_corrected_recording_has_no_cross_host_violation(name, analyze, tmp_path):
    before, _ = analyze(sample(name), "--corrected", tmp_path / "out.jsonl")
    after, _ = analyze(tmp_path / "out.jsonl")
    assert after["spans"] == before["spans"]
    assert {v["kind"] for v in before["violations"]} - {"local"}
    assert [v for v in after["violations"] if v["kind"] != "local"] == []
