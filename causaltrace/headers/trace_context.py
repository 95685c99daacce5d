"""Reading `traceparent` and `tracestate`, by W3C Trace Context level 2.

Repeated headers are given joined by commas, which no valid `traceparent` holds.
"""

import re

_TRACEPARENT = re.compile(
    rb"[ \t]*(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})"
    rb"(-[^,]*)?[ \t]*"
)
_MEMBER = re.compile(rb"([a-z0-9][a-z0-9_*/@-]{0,255})=([\x20-\x2b\x2d-\x3c\x3e-\x7e]{1,256})")
_MAX_MEMBERS = 32
_MAX_BYTES = _MAX_MEMBERS * 520
# A visitor's header must not make a call of ours too large for the next server.
_PASSED_ON_BYTES = 2048


def parent(header: bytes) -> tuple[bytes, bytes, int] | None:
    """The trace id and span id in hex, and the flags."""
    if match := _TRACEPARENT.fullmatch(header):
        version, trace_id, span_id, flags, later_fields = match.groups()
        if later_fields is None or version != b"00":
            return trace_id, span_id, int(flags, 16)
    return None


def state(header: bytes) -> dict[str, str]:
    """The members, or none if any is invalid. Of a repeated key, the first and newest counts.

    The oldest members are left out if the header is too long to pass on.
    """
    if len(header) > _MAX_BYTES:
        return {}
    members = [member for part in header.split(b",") if (member := part.strip(b" \t"))]
    pairs: dict[str, str] = {}
    length = 0
    for member in members:
        if len(members) > _MAX_MEMBERS or not (match := _MEMBER.fullmatch(member)):
            return {}
        if (length := length + len(member) + 1) <= _PASSED_ON_BYTES:
            pairs.setdefault(match[1].decode(), match[2].decode())
    return pairs
