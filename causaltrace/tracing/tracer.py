"""The tracing state of this process: its clock, whom it trusts, and the way it records."""

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from causaltrace.clocks.locked import Locked
from causaltrace.clocks.process import ProcessClock
from causaltrace.headers import stamps
from causaltrace.headers.fields import Fields
from causaltrace.headers.stamps import HLC, VECTOR
from causaltrace.headers.trust import Trust
from causaltrace.tracing import app_spans, exceptions, exits, internals, log, machine, propagation
from causaltrace.tracing.destination import added_destination, standard_destination, uses_grpc
from causaltrace.tracing.events import Receive
from causaltrace.tracing.light_span import LightSpan
from causaltrace.tracing.otlp import Texts
from causaltrace.tracing.outbox import FLUSH_TIMEOUT_S, Outbox
from causaltrace.tracing.own_spans import OwnRecorder
from causaltrace.tracing.prober import SETTLING_S, Prober
from causaltrace.tracing.provider_spans import ProviderRecorder
from causaltrace.tracing.recorder import Recorder
from causaltrace.tracing.resource import texts_of
from causaltrace.tracing.run import Run
from causaltrace.tracing.settings import Settings
from causaltrace.tracing.traits import decoded
from causaltrace.tracing.trips import Reading

T = TypeVar("T")

_LAST_FLUSH_S = 2.0  # which leaves a server 1 s of its own, to stop within 3 s
_SHUTDOWN_S = 60  # for this long after a last flush has failed, no other is waited for

_REMEDIES = {
    "malformed": "Check that no proxy cuts or repeats the causal-hlc and causal-vector headers",
    "unsigned": "Give every service the same CAUSALTRACE_KEY",
    "bad_signature": "List the sender's key in CAUSALTRACE_KEY",
    "untrusted": "If the sender is yours, set CAUSALTRACE_KEY or CAUSALTRACE_TRUSTED_NETWORKS",
    "too_far_ahead": "Check the sender's clock and this one, or raise CAUSALTRACE_MAX_OFFSET",
}


class Tracer(Locked):
    def __init__(self) -> None:
        super().__init__()
        self.settings = Settings.from_environment()
        self.trust = Trust(self.settings.trusted_networks)
        self.clock = ProcessClock(
            time.time_ns, machine.monotonic_clock(), self.settings.max_offset_ns
        )
        self.run = Run()
        self.serves_http = False
        self._logged: set[str] = set()
        self.provided: ProviderRecorder | None = None
        self._is_recording = False
        self._leave_by = -math.inf
        added = added_destination()
        standard = standard_destination(added)
        self._added = Outbox(added, self.wall_ns, self.leave) if added else None
        self._outboxes = [self._added] if self._added else []
        self._recorder: Recorder
        if type(provider := trace.get_tracer_provider()) is not trace.ProxyTracerProvider:
            self.use_provider(provider)  # then it is the provider that exports to `standard`
            standard = standard if standard and standard.is_named else None
        else:
            if standard:
                self._outboxes.append(Outbox(standard, self.wall_ns, self.leave))
            elif not added and uses_grpc():
                log.warn("Spans leave over OTLP/HTTP, not gRPC: set CAUSALTRACE_ENDPOINT")
            self._recorder = OwnRecorder(self.run, self._outboxes)
        self.destinations = [each for each in (added, standard) if each]
        self.prober = None
        collector = added or standard
        if collector and collector.url.endswith("/v1/traces") and not self.settings.disabled:
            self.prober = Prober(collector, self.wall_ns, self._describe_for_probe, self._resumed)
            self.clock.on_jump = self.prober.hurry_if_jumped

    def _describe_for_probe(self) -> dict[str, Any]:
        # Only the tracer in use may take up a provider that the app has set since.
        recorder = self.recorder() if self is _process.tracer else self._recorder
        return {"resource": texts_of(recorder.resource())}

    def _resumed(self, epoch: str) -> None:
        self.run.resumed(epoch)
        self.clock.take_new_id()

    def report_clock(self, name: str, readings: list[Reading]) -> None:
        if self.prober:
            self.prober.add(name, readings)
            self.prober.start()
            exits.before_leaving(self.leave)
        elif not self.settings.disabled:
            log.warn("The clock %s was not measured: set CAUSALTRACE_ENDPOINT", name)

    def wall_ns(self) -> int:
        wall = self.clock.physical()
        return wall if wall > 0 else 0

    def use_provider(self, provider: trace.TracerProvider) -> None:
        with self._lock:
            if self.provided is None:
                self._recorder = self.provided = ProviderRecorder(provider, self.run, self._added)
                with log.guard():
                    propagation.make_global_conform()

    def recorder(self) -> Recorder:
        """Asked again for every span, since an app may set its provider after `instrument`."""
        if self.provided is None and internals.has_provider():
            self.use_provider(trace.get_tracer_provider())
        if not self._is_recording:
            self._is_recording = True
            with log.guard():
                app_spans.record(current)
            if self.prober:
                self.prober.start()
        return self._recorder

    def record_moment(
        self, span: LightSpan, kind: SpanKind, at_ns: int, parent: Context
    ) -> trace.Span:
        """A span with no duration, for one event."""
        recorder = self.recorder()
        made = recorder.start(span, kind, at_ns, parent)
        recorder.end(span, at_ns)
        return made

    def annotate(self, span: trace.Span, texts: Texts, error_type: str | None = None) -> None:
        """Put events on a span that the app's instrumentation made."""
        if span.is_recording():
            attributes = decoded(texts)
            if error_type:
                attributes["error.type"] = error_type
            attributes.update(self.recorder().missing_from(span))
            span.set_attributes(attributes)
        elif not span.get_span_context().trace_flags.sampled:
            self.run.left_unsampled()

    def record_error(self, recorder: Recorder, span: LightSpan, error: BaseException) -> None:
        """Put an exception that nobody handled on a span of ours."""
        if span.begun is not None and isinstance(error, Exception):
            described = exceptions.described(error, self.settings.exception_messages)
            recorder.made_for(span).add_event("exception", described, self.wall_ns())

    def receive(self, fields: Fields, is_inside: Callable[[T, Fields], bool], peer: T) -> Receive:
        """Take in a message with these headers. `is_inside` is asked if there is no key to ask."""
        name, vector = fields.get(HLC, b""), fields.get(VECTOR, b"")
        if not name and not vector:
            return self.clock.tick(), None, None
        try:
            if not (keys := self.settings.keys) and not is_inside(peer, fields):
                raise stamps.Ignored("untrusted")
            event, adopted = self.clock.receive(name, stamps.read(name, vector, keys))
        except stamps.Ignored as cause:
            return self.clock.tick(), None, self._ignored(str(cause))
        except ValueError:
            return self.clock.tick(), None, self._ignored("malformed")
        return event, name, None if adopted else self._ignored("too_far_ahead")

    def _ignored(self, cause: str) -> str:
        if cause not in self._logged:
            self._logged.add(cause)
            log.logger.warning("Ignored an incoming stamp (%s). %s", cause, _REMEDIES[cause])
        return cause

    def flush(self, timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        waiting: list[Outbox | Prober] = [*self._outboxes, *filter(None, [self.prober])]
        flushed = [each.flush(max(deadline - time.monotonic(), 0)) for each in waiting]
        return all(flushed)

    def leave(self) -> None:
        """Flush as the process ends. A shutdown has several such moments, which share one wait."""
        now = time.monotonic()
        if now > self._leave_by + _SHUTDOWN_S:
            self._leave_by = now + _LAST_FLUSH_S
        if self.flush(self._leave_by - now):
            self._leave_by = -math.inf
        else:
            for outbox in self._outboxes:
                outbox.warn_of_loss()

    def close(self) -> None:
        """End this tracer's threads."""
        for outbox in self._outboxes:
            outbox.close()
        if self.prober:
            self.prober.stop()


class _Holder(Locked):
    def __init__(self) -> None:
        super().__init__()
        self.tracer: Tracer | None = None
        self.stand_in: Tracer | None = None  # it only probes, until `tracer` is made

    def create(self, physical: Callable[[], int] = time.time_ns) -> Tracer:
        with self._lock:
            if self.tracer is None:
                self.tracer = made = Tracer()
                made.clock.physical = physical
                if self.stand_in:
                    self.stand_in.close()
                # A collector that nobody named is first probed when there is something to trace.
                if made.prober and (made.prober.destination.is_named or self.stand_in):
                    made.prober.start()
            return self.tracer


_process = _Holder()


def current() -> Tracer:
    """This process's tracer, made from the environment on first use."""
    return _process.tracer or _process.create()


def set_up(provider: trace.TracerProvider | None = None) -> None:
    """Begin recording and probing. A bad setting is refused, but nothing else stops the app."""
    try:
        process = current()
        if provider is not None and not process.settings.disabled:
            process.use_provider(provider)
        process.recorder()
    except log.BadSetting:
        raise
    except Exception as error:
        log.fault(error)


def probe_until_first_use() -> None:
    """Probe with the settings as they are now, and leave the app free to load others first."""
    if type(trace.get_tracer_provider()) is not trace.ProxyTracerProvider:
        current()  # whoever set that has read the settings too
    elif _process.tracer is None and _process.stand_in is None:
        _process.stand_in = stand_in = Tracer()
        if stand_in.prober:
            stand_in.prober.start(SETTLING_S)


def set_physical_clock(physical: Callable[[], int]) -> None:
    """Read wall time from `physical`, in nanoseconds, to try out a wrong clock.

    Stamps, probes, exports and the spans that causaltrace makes follow it; the SDK's spans do not.
    """
    process = _process.create(physical)
    process.clock.physical = physical
    if process.prober:
        process.prober.restart()


def flush(timeout: float = FLUSH_TIMEOUT_S) -> bool:
    """Deliver the spans that wait for causaltrace's exporter. False if some were not delivered."""
    with log.guard():
        return current().flush(timeout)
    return False
