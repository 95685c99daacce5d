"""The tracing state of this process: its clock, whom it trusts, and the way it records."""

import time
from collections.abc import Callable
from typing import TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from causaltrace.clocks.locked import Locked
from causaltrace.clocks.process import ProcessClock
from causaltrace.headers import stamps
from causaltrace.headers.fields import Fields
from causaltrace.headers.stamps import HLC, VECTOR
from causaltrace.headers.trust import Trust
from causaltrace.tracing import log, machine, propagation
from causaltrace.tracing.destination import added_destination, standard_destination
from causaltrace.tracing.events import Receive
from causaltrace.tracing.light_span import LightSpan
from causaltrace.tracing.otlp import Texts
from causaltrace.tracing.outbox import FLUSH_TIMEOUT_S, Outbox
from causaltrace.tracing.own_spans import OwnRecorder
from causaltrace.tracing.provider_spans import ProviderRecorder
from causaltrace.tracing.recorder import Recorder
from causaltrace.tracing.run import Run
from causaltrace.tracing.settings import Settings
from causaltrace.tracing.traits import decoded

T = TypeVar("T")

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
        added = added_destination()
        self._added = Outbox(added, self.wall_ns) if added else None
        self._outboxes = [self._added] if self._added else []
        self._recorder: Recorder
        if type(provider := trace.get_tracer_provider()) is not trace.ProxyTracerProvider:
            self.use_provider(provider)  # then the standard variables are the provider's to read
        else:
            if standard := standard_destination(added):
                self._outboxes.append(Outbox(standard, self.wall_ns))
            self._recorder = OwnRecorder(self.run, self._outboxes)

    def wall_ns(self) -> int:
        wall = self.clock.physical()
        return wall if wall > 0 else 0

    def use_provider(self, provider: trace.TracerProvider) -> None:
        with self._lock:
            if self.provided is None:
                self._recorder = self.provided = ProviderRecorder(provider, self.run, self._added)
                propagation.make_global_conform()

    def recorder(self) -> Recorder:
        """Asked again for every span, since an app may set its provider after `instrument`."""
        # `get_tracer_provider` would search the environment each time while there is none.
        if self.provided is None and trace._TRACER_PROVIDER is not None:
            self.use_provider(trace.get_tracer_provider())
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

    def receive(self, fields: Fields, is_inside: Callable[[T, Fields], bool], peer: T) -> Receive:
        """Take in a message with these headers. `is_inside` is asked if there is no key to ask."""
        name, value = fields.get(HLC, b""), fields.get(VECTOR, b"")
        if not name and not value:
            return self.clock.tick(), None, None
        keys = self.settings.keys
        try:
            if not keys and not is_inside(peer, fields):
                raise stamps.Ignored("untrusted")
            event, adopted = self.clock.receive(name, stamps.read(name, value, keys))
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
        flushed = [outbox.flush(max(deadline - time.monotonic(), 0)) for outbox in self._outboxes]
        return all(flushed)


class _Holder(Locked):
    tracer: Tracer | None = None

    def create(self) -> Tracer:
        with self._lock:
            if self.tracer is None:
                self.tracer = Tracer()
            return self.tracer


_process = _Holder()


def current() -> Tracer:
    """This process's tracer, made from the environment on first use."""
    return _process.tracer or _process.create()


def set_physical_clock(physical: Callable[[], int]) -> None:
    """Read wall time from `physical`, in nanoseconds, to try out a wrong clock.

    Stamps, exports and the spans that causaltrace makes follow it; the SDK's spans do not.
    """
    current().clock.physical = physical


def flush(timeout: float = FLUSH_TIMEOUT_S) -> bool:
    """Deliver the spans that wait for causaltrace's exporter. False if some were not delivered."""
    return current().flush(timeout)
