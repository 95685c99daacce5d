"""Receive spans, find wrong clocks, alert on them, and serve the viewer."""

import argparse
import os
from pathlib import Path

from causaltrace_collector.cli.options import (
    add,
    add_many,
    add_policy,
    add_switch,
    duration,
    headers,
    port,
    size,
    time_server,
    url,
)


def configure(parser: argparse.ArgumentParser) -> None:
    listening = parser.add_argument_group("listening")
    add(
        listening, "--host", default="127.0.0.1", help="the address; any but loopback needs a token"
    )
    add(
        listening, "--port", type=port, default="4318", help="for OTLP/HTTP, the API and the viewer"
    )
    add(
        listening,
        "--grpc-port",
        type=port,
        metavar="PORT",
        help="also take OTLP/gRPC, usually on 4317",
    )
    add(listening, "--tls-cert", type=Path, metavar="FILE", help="serve TLS with this PEM chain")
    add(
        listening,
        "--tls-key",
        type=Path,
        metavar="FILE",
        help="its key, unless the chain's file holds it",
    )
    add(listening, "--external-url", type=url, metavar="URL", help="where people reach the viewer")

    tokens = parser.add_argument_group(
        "tokens",
        "Set CAUSALTRACE_TOKEN (reads and writes), CAUSALTRACE_WRITE_TOKEN or "
        "CAUSALTRACE_READ_TOKEN, or name a file. Each may hold several, separated by white space.",
    )
    add(tokens, "--token-file", type=Path, metavar="FILE", help="tokens that read and write")
    add(tokens, "--write-token-file", type=Path, metavar="FILE", help="tokens for senders")
    add(
        tokens,
        "--read-token-file",
        type=Path,
        metavar="FILE",
        help="tokens for people and Prometheus",
    )

    storing = parser.add_argument_group("storing")
    add(
        storing,
        "--data",
        type=Path,
        default="causaltrace-data",
        metavar="DIR",
        help="the store's folder",
    )
    add(
        storing,
        "--retention",
        type=duration,
        default="7d",
        metavar="TIME",
        help="how long spans are kept",
    )
    add(
        storing,
        "--max-disk",
        type=size,
        default="10GB",
        metavar="SIZE",
        help="past this, the oldest spans go",
    )
    add(
        storing,
        "--max-memory",
        type=size,
        default="2GB",
        metavar="SIZE",
        help="large work waits, or is refused, to stay within this or the container's limit",
    )
    add(storing, "--clickhouse", metavar="URL", help="store in ClickHouse instead of a folder")

    judging = parser.add_argument_group("judging clocks")
    add_policy(judging)
    add_many(
        judging,
        "--ntp",
        type=time_server,
        metavar="HOST[:PORT]",
        help="a time server, which makes UTC the standard",
    )

    alerting = parser.add_argument_group("alerting")
    add(
        alerting,
        "--alert-after",
        type=duration,
        default="30s",
        metavar="TIME",
        help="how long a skew must stay proven",
    )
    add(
        alerting,
        "--alert-silence",
        type=duration,
        default="5m",
        metavar="TIME",
        help="how long evidence stays fresh",
    )
    add_switch(alerting, "--alert-lost-writes", help="also alert when a write is lost")
    add_many(alerting, "--alertmanager", type=url, metavar="URL", help="an Alertmanager")
    add_many(
        alerting, "--webhook", type=url, metavar="URL", help="takes Alertmanager's webhook payload"
    )
    add_many(alerting, "--slack", type=url, metavar="URL", help="a Slack-style incoming webhook")

    forwarding = parser.add_argument_group("forwarding")
    add(
        forwarding,
        "--forward",
        type=url,
        metavar="URL",
        help="pass spans on over OTLP/HTTP, in corrected time",
    )
    add(
        forwarding,
        "--forward-after",
        type=duration,
        default="90s",
        metavar="TIME",
        help="how long a span waits for evidence",
    )
    add(
        forwarding,
        "--forward-headers",
        type=headers,
        metavar="K=V,...",
        help="sent to the target; values are percent-encoded",
    )


def _tune_the_heap() -> None:
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        m_trim_threshold, m_mmap_threshold, m_arena_max = -1, -3, -8
        # One heap, or each thread keeps its own peak, once in glibc and once in Arrow's allocator.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        mallopt(m_arena_max, 1)
        # Keep a segment's worth of freed memory: getting it back from the kernel costs a tenth of
        # ingest.
        mallopt(m_mmap_threshold, 8 * 2**20)
        mallopt(m_trim_threshold, 64 * 2**20)


def run(args: argparse.Namespace) -> int:
    # Before Arrow loads, and before any thread starts.
    _tune_the_heap()
    from causaltrace_collector.cli.startup import run_collector

    run_collector(args)
    return 0
