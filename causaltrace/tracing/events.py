"""Events as span attributes."""

from causaltrace.clocks.process import Event
from causaltrace.tracing.otlp import Texts

# The event; the name of its send if that was accepted; the value of `causal.ignored` if any.
Receive = tuple[Event, bytes | None, str | None]

SEND = "causal.send"
MARK = "causal.mark"
SEND_VECTOR = "causal.send.vector"

_EVENT = b"%b;%d;%d"


def texts(send: Event | None, receive: Receive | None, key: str = SEND) -> Texts:
    """The attributes of a span with this send (or mark, by `key`) and this receive."""
    values = {}
    known = None
    if receive is not None:
        (name, wall, monotonic, known), cause, ignored = receive
        text = _EVENT % (name, wall, monotonic)
        values["causal.recv"] = text + b";" + cause if cause else text
        values["causal.recv.vector"] = known
        if ignored:
            values["causal.ignored"] = ignored.encode()
    if send is not None:
        name, wall, monotonic, vector = send
        values[key] = _EVENT % (name, wall, monotonic)
        if vector != known:
            values[SEND_VECTOR] = vector
    return values
