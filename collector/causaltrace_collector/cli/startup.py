"""Builds a live collector from its flags, runs it, and takes it down in order."""

import argparse
import contextlib
import dataclasses
import gc
import logging
import os
from collections.abc import Iterator

from causaltrace_collector.alerts.settings import AlertSettings
from causaltrace_collector.api.access import Access, Right, is_loopback
from causaltrace_collector.api.chores import Chore, repeating
from causaltrace_collector.api.serving import CannotListen, Tls, authority, bind, serve
from causaltrace_collector.api.state import Collector
from causaltrace_collector.budget import container_limit
from causaltrace_collector.cli import options
from causaltrace_collector.cli.errors import Refusal
from causaltrace_collector.cli.logs import start_logging
from causaltrace_collector.ingest.forward import Forwarder
from causaltrace_collector.ingest.probes.utc import TimeServers
from causaltrace_collector.ingest.target import Target
from causaltrace_collector.store.embedded import EmbeddedStore
from causaltrace_collector.store.protocol import CannotOpen, Store, Unavailable

log = logging.getLogger(__name__)

_TOKENS = {"token": Right.ALL, "write_token": Right.WRITE, "read_token": Right.READ}
_SHORTEST_SAFE_TOKEN = 16
_NEW_TOKEN = 'python -c "import secrets; print(secrets.token_hex())"'


def run_collector(args: argparse.Namespace) -> None:
    start_logging()
    try:
        _run(args)
    except (CannotListen, CannotOpen, Unavailable) as error:
        raise Refusal(str(error)) from error


def _run(args: argparse.Namespace) -> None:
    if not (args.retention and args.max_disk):
        raise Refusal("--retention and --max-disk must be above zero, or no span would be kept")
    if args.forward and args.forward_after >= args.retention:
        raise Refusal("--forward-after must be less than --retention, or spans would expire unsent")
    if args.ntp and args.reference:
        raise Refusal("--ntp and --reference each name the standard of time; give only one")
    access = Access(_tokens(args), args.external_url)
    if not access.needs_token and not is_loopback(args.host):
        raise Refusal(
            f"anyone who can reach {args.host} could read and write traces. "
            f"Set CAUSALTRACE_TOKEN; make one with: {_NEW_TOKEN}"
        )
    tls = _tls(args)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(bind(args.host, args.port))
        host, port = listener.getsockname()[:2]
        name = "localhost" if host in ("0.0.0.0", "::") else args.host
        url = f"{'https' if tls else 'http'}://{authority(name, port)}"

        store = stack.enter_context(contextlib.closing(_store(args)))
        collector = Collector(
            store,
            dataclasses.replace(options.policy(args), utc=bool(args.ntp)),
            _alerts(args, url),
            host_attribute=args.host_attribute,
            retention_ns=args.retention,
            max_memory=min(args.max_memory, container_limit()),
        )
        stack.enter_context(_background(collector, args))
        serve(collector, access, listener, lambda: _announce(args, url), tls, args.grpc_port)


def _tokens(args: argparse.Namespace) -> Iterator[tuple[str, Right]]:
    for name, right in _TOKENS.items():
        tokens = os.environ.get(f"CAUSALTRACE_{name.upper()}", "").split()
        if path := getattr(args, f"{name}_file"):
            try:
                kept = path.read_text(encoding="utf-8-sig").split()
            except (OSError, UnicodeError) as error:
                raise Refusal(f"cannot read tokens from {path}: {error}") from error
            if not kept:
                raise Refusal(f"{path} holds no token")
            tokens += kept
        for token in tokens:
            if not token.isascii():
                raise Refusal("a token must be ASCII, since it travels in a header")
            if len(token) < _SHORTEST_SAFE_TOKEN:
                log.warning("A token is short enough to guess. Make one with: %s", _NEW_TOKEN)
            yield token, right


def _tls(args: argparse.Namespace) -> Tls | None:
    if not args.tls_cert:
        if args.tls_key:
            raise Refusal("--tls-key needs --tls-cert")
        return None
    tls = Tls(args.tls_cert, args.tls_key or args.tls_cert)
    tls.check()
    return tls


def _store(args: argparse.Namespace) -> Store:
    if args.clickhouse:
        from causaltrace_collector.store.clickhouse import ClickHouseStore

        return ClickHouseStore(args.clickhouse, args.retention)
    return EmbeddedStore(args.data, args.retention, args.max_disk)


def _alerts(args: argparse.Namespace, url: str) -> AlertSettings:
    return AlertSettings(
        after_ns=args.alert_after,
        silence_ns=args.alert_silence,
        lost_writes=args.alert_lost_writes,
        external_url=(args.external_url or url).rstrip("/"),
        alertmanagers=args.alertmanager,
        webhooks=args.webhook,
        slacks=args.slack,
    )


@contextlib.contextmanager
def _background(collector: Collector, args: argparse.Namespace) -> Iterator[None]:
    probing = collector.intake.probing
    chores = [
        Chore("store probes", collector.store_probes),
        Chore("maintain the store", collector.patient(collector.store.maintain)),
        # So that the first reader after a long while does not wait for all of that time's spans.
        Chore("update the findings", collector.patient(collector.findings), pause_s=20),
        # A dead cycle can hold whole tables, which Python's count of objects does not weigh.
        Chore("collect garbage", gc.collect, pause_s=3, share=0.005),
        Chore("return memory", collector.budget.tidy),
    ]
    if args.ntp:
        servers = TimeServers(args.ntp, probing.recorder)
        collector.notifiers.append(servers.notices)
        chores.append(Chore("ask the time servers", servers.poll, pause_s=0.5))
    forwarder = None
    if args.forward:
        target = Target(args.forward, args.forward_headers or {})
        forwarder = Forwarder(
            collector.store, collector.fleet, target, args.forward_after, collector.registry
        )
        collector.notifiers.append(forwarder.notices)
        chores.append(Chore("forward spans", collector.patient(forwarder.forward)))
    with repeating(chores):
        collector.alerter.start()
        try:
            yield
        finally:
            if forwarder:
                forwarder.stop()
            collector.alerter.stop()
            with contextlib.suppress(Unavailable):
                probing.recorder.flush()


def _announce(args: argparse.Namespace, url: str) -> None:
    lines = {"Viewer": url, "OTLP/HTTP": f"{url}/v1/traces"}
    if args.grpc_port:
        lines["OTLP/gRPC"] = authority(args.host, args.grpc_port)
    lines["Store"] = "ClickHouse" if args.clickhouse else str(args.data.resolve())
    if args.ntp:
        lines["UTC"] = "from " + ", ".join(authority(*server) for server in args.ntp)
    if args.forward:
        lines["Forwarding"] = f"each span {args.forward_after / 1e9:g} s after it arrives"
    print("\n".join(f"{name:<11}{value}" for name, value in lines.items()), flush=True)
