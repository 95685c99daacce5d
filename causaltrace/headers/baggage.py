"""The `baggage` header on its way out.

Guarantee: whatever a visitor sent, what we pass on fits the limits of stock servers. gunicorn
refuses a header of 8 KB, and gRPC that much metadata in all.
"""

from collections.abc import Mapping
from urllib.parse import quote

_PASSED_ON_BYTES = 4096
# Signs that need no escape. `+` is not among them, since the stock propagator reads it as a space.
_PLAIN = "!#$&'()*/:<=>?@[]^`{|}"


def written(members: Mapping[str, object]) -> bytes:
    """The stock propagator escapes every sign, and so can make a header three times as long."""
    pairs = (f"{quote(key, '')}={quote(str(value), _PLAIN)}" for key, value in members.items())
    return fitted(",".join(pairs).encode())


def fitted(header: bytes, existing: bytes = b"") -> bytes:
    """`existing` unchanged, then as many members of `header` as are new and fit."""
    members = [existing] if existing else []
    known = {member.partition(b"=")[0].strip() for member in existing.split(b",")}
    room = _PASSED_ON_BYTES - len(existing)
    for member in header.split(b","):
        if member.partition(b"=")[0] not in known and len(member) < room:
            members.append(member)
            room -= len(member) + 1
    return b",".join(members)
