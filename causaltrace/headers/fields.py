"""Reading and replacing fields in a list of raw headers."""

from collections.abc import Collection, Iterable

from causaltrace.headers.stamps import HLC, VECTOR, Header

Fields = dict[bytes, bytes]

STAMP_NAMES = frozenset({HLC, VECTOR})

# Where AWS SigV4, RFC 9421 and its drafts list the headers that they sign.
_SIGNATURE_LISTS = (b"authorization", b"signature-input", b"signature")


def by_name(headers: Collection[Header]) -> Fields:
    """Headers by lower-case name. Repeats are joined by commas, as any proxy may do."""
    fields = dict(headers)
    if len(fields) == len(headers) and b"".join(fields).islower():  # as ASGI servers give them
        return fields
    repeated: dict[bytes, list[bytes]] = {}
    for name, value in headers:
        repeated.setdefault(name.lower(), []).append(value)
    return {name: b",".join(values) for name, values in repeated.items()}


def take(headers: Iterable[Header], names: frozenset[bytes]) -> tuple[Fields, list[Header]]:
    """The fields with these names, as `by_name` would give them, and all the other headers."""
    taken: Fields = {}
    others = []
    for header in headers:
        if (name := header[0].lower()) in names:
            taken[name] = taken[name] + b"," + header[1] if name in taken else header[1]
        else:
            others.append(header)
    return taken, others


def signed(fields: Fields, target: bytes, present: Iterable[bytes]) -> frozenset[bytes]:
    """Those of the names `present` in a request that its signature covers."""
    lists = [fields.get(name, b"").lower() for name in _SIGNATURE_LISTS]
    lists.append(target.lower().partition(b"signedheaders=")[2])  # a presigned URL
    return frozenset(name for name in present if any(name in listed for listed in lists))
