"""Event names and vectors as text, the same in headers, span attributes and stored stamps.

A process is 6 bytes and an HLC 12, big-endian, so each fills whole base64 characters. With every
character replaced by its digit, 0 to 63, they compare as the numbers do: a merge works on these
digits, and never decodes an entry.
"""

import binascii
import re
import string
import struct
from collections.abc import Iterable, Iterator

from causaltrace.clocks.hybrid import LOGICAL_MASK, Hlc, Timestamp

CAPACITY = 16
PROCESS_BYTES = 6
HLC_BYTES = 12
NO_HORIZON = bytes(HLC_BYTES)
PROCESS_DIGITS = PROCESS_BYTES * 4 // 3
HLC_DIGITS = HLC_BYTES * 4 // 3

_ENTRY_DIGITS = PROCESS_DIGITS + HLC_DIGITS
_ENTRY = struct.Struct(f"{PROCESS_BYTES}s{HLC_BYTES}s")
_pack_entry = struct.Struct(f">{PROCESS_BYTES}sQI").pack
_NAME = re.compile(rb"(0|[1-9][0-9]{0,18})\.(0|[1-9][0-9]{0,9})@([0-9a-f]{12})")
_ALPHABET = (string.ascii_uppercase + string.ascii_lowercase + string.digits).encode()
_NO_DIGIT = 255
_TO_DIGITS = bytes((_ALPHABET + b"-_").find(byte) % 256 for byte in range(256))
_FROM_DIGITS = (_ALPHABET + b"-_").ljust(256, b".")
_STANDARD_TO_DIGITS = bytes.maketrans(_ALPHABET + b"+/", bytes(range(64)))
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_DOT, _DOT_AT = ord("."), -HLC_DIGITS - 1
_SPLIT_BY_LENGTH = {
    count * _ENTRY_DIGITS: struct.Struct(f"{_ENTRY_DIGITS}s" * count).unpack
    for count in range(CAPACITY + 1)
}


def name_format(process: bytes) -> bytes:
    """With `% hlc`, this gives the name of an event of `process`."""
    return b"%d.%d@" + binascii.b2a_hex(process)


def sortable_name(process: bytes, hlc: Hlc) -> str:
    """An event's name at a fixed width, so that names sort as their HLCs do, in any collation."""
    return f"{hlc[0]:019d}.{hlc[1]:010d}@{process.hex()}"


def split_name(name: bytes) -> tuple[bytes, Hlc]:
    """The process and HLC of an event name. Raises ValueError."""
    if match := _NAME.fullmatch(name):
        wall, logical, process = match.groups()
        hlc = int(wall), int(logical)
        if hlc[0] < 1 << 63 and hlc[1] <= LOGICAL_MASK:
            return binascii.a2b_hex(process), hlc
    raise ValueError("an event name must be <wall ns>.<logical>@<12 hex digits>")


def decode_name(name: bytes) -> tuple[bytes, int]:
    """The process and packed HLC of an event name. Raises ValueError."""
    process, hlc = split_name(name)
    return process, Timestamp(*hlc).pack()


def entry_digits(process: bytes, hlc: Hlc) -> bytes:
    text = binascii.b2a_base64(_pack_entry(process, hlc[0], hlc[1]))
    return text.translate(_STANDARD_TO_DIGITS)[:-1]  # less the newline


def doubted(entry: bytes) -> bytes:
    """The digits of an entry, with every bit of its logical counter set."""
    return entry[:-6] + bytes([entry[-6] | 0b11, *[0b111111] * 5])


def is_doubted(hlc: bytes) -> bool:
    """Whether an entry's HLC, as `decode_vector` gives it, is hearsay: it bounds what may have
    happened before, and proves nothing."""
    return hlc.endswith(b"\xff\xff\xff\xff")


def join_vector(entries: Iterable[bytes], horizon: bytes) -> bytes:
    """The vector whose entries and horizon have these digits."""
    return b"".join([*entries, b"\xff", horizon]).translate(_FROM_DIGITS)


def split_vector(vector: bytes) -> tuple[tuple[bytes, ...], bytes]:
    """The digits of each entry, and those of the horizon. Raises ValueError."""
    entries, _, horizon = vector.translate(_TO_DIGITS).partition(b"\xff")
    split = _SPLIT_BY_LENGTH.get(len(entries))
    if not split or len(horizon) != HLC_DIGITS or _NO_DIGIT in horizon or vector[_DOT_AT] != _DOT:
        raise ValueError(f"a vector must be <up to {CAPACITY} entries>.<horizon>, in base64url")
    return split(entries), horizon


def decode_vector(vector: bytes) -> tuple[Iterator[tuple[bytes, bytes]], bytes]:
    """The (process, HLC) entries and the horizon. Raises ValueError, before any iteration."""
    split_vector(vector)
    packed = binascii.a2b_base64(vector.translate(_TO_STANDARD, b"."))
    return _ENTRY.iter_unpack(packed[:-HLC_BYTES]), packed[-HLC_BYTES:]
