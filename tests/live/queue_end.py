"""One end of a queue, with OpenTelemetry's own tracing. A pipe is the queue."""

import sys
import threading

from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("queue")

if sys.argv[1] == "produce":
    while not threading.Event().wait(0.2):
        with tracer.start_as_current_span("send", kind=SpanKind.PRODUCER):
            propagate.inject(headers := {})
            print(headers["traceparent"], flush=True)
else:
    for line in sys.stdin:
        sender = propagate.extract({"traceparent": line.strip()})
        tracer.start_span("process", sender, SpanKind.CONSUMER).end()
