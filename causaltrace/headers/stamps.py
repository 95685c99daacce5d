"""The two stamp headers, and their signature."""

import base64
import hmac
from collections.abc import Sequence

HLC = b"causal-hlc"
VECTOR = b"causal-vector"
MAX_BYTES = 512

Header = tuple[bytes, bytes]

_SIGNATURE_BYTES = 16
_DOT = ord(".")


class Ignored(Exception):
    """A stamp that is no message. The argument is the value of `causal.ignored`."""


def _signature(key: bytes, name: bytes, vector: bytes) -> bytes:
    digest = hmac.digest(key, b"%b;%b" % (name, vector), "sha256")
    return base64.urlsafe_b64encode(digest[:_SIGNATURE_BYTES]).rstrip(b"=")


def write(name: bytes, vector: bytes, keys: Sequence[bytes]) -> list[Header]:
    """The headers of a send event, signed with the first key if there is one."""
    if keys:
        vector = b"%b.%b" % (vector, _signature(keys[0], name, vector))
    return [(HLC, name), (VECTOR, vector)]


def read(name: bytes, value: bytes, keys: Sequence[bytes]) -> bytes:
    """The vector in a `causal-vector` value. Raises Ignored unless one of `keys` signed it."""
    if not keys and value.count(_DOT) == 1:  # it has no signature, and needs none
        return value
    if len(name) + len(value) > MAX_BYTES:
        raise Ignored("malformed")
    vector, _, signature = value.rpartition(b".")
    if _DOT not in vector:
        vector, signature = value, b""
    if keys:
        if not signature:
            raise Ignored("unsigned")
        if vector.count(_DOT) > 1:  # a repeated header
            raise Ignored("malformed")
        if not any(hmac.compare_digest(signature, _signature(key, name, vector)) for key in keys):
            raise Ignored("bad_signature")
    return vector
