"""One query of one time server, with the checks of RFC 4330 and RFC 5905."""

import math
import secrets
import socket
import struct
import time
from collections.abc import Callable
from typing import NamedTuple

_SECOND = 10**9
_TIMEOUT_S = 2.0
# Leap, version and mode; stratum; poll; precision; root delay; root dispersion; reference id; and
# the reference, origin, receive and transmit times.
_PACKET = struct.Struct("!BBbbiI4sQQQQ")
_VERSION, _CLIENT, _SERVER, _UNSYNCHRONISED = 4, 3, 4, 3
_MOST_STRATA = 15
_FARTHEST_ROOT_NS = _SECOND
_FROM_1900_TO_1970_S = 2_208_988_800


class Sample(NamedTuple):
    """By the server's word, UTC minus the steady clock lay between these bounds at `at_ns`."""

    at_ns: int
    low_ns: int
    high_ns: int
    # Two names may lead to one server.
    address: tuple[str, int]


class NoSample(Exception):
    """The message completes a sentence that begins with the server's name."""


class TooOften(NoSample):
    """The server asks to be queried less often."""


class Denied(NoSample):
    """The server asks never to be queried again."""


def query(host: str, port: int, steady: Callable[[], int]) -> Sample:
    """Ask once, or raise `NoSample`."""
    try:
        # A name may have an IPv6 address that this machine has no route to, or the reverse.
        *others, last = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[:2]
        for family, *_, address in others:
            try:
                return _exchange(family, (str(address[0]), port), steady)
            except OSError:
                continue
        return _exchange(last[0], (str(last[4][0]), port), steady)
    except TimeoutError:
        raise NoSample("did not answer") from None
    except (OSError, UnicodeError) as error:
        raise NoSample(f"cannot be reached ({getattr(error, 'strerror', error)})") from None


def _exchange(family: int, address: tuple[str, int], steady: Callable[[], int]) -> Sample:
    # The server copies the transmit time into its answer. A random one cannot be guessed by a
    # forger, and tells nothing of our clock.
    nonce = secrets.token_bytes(8)
    request = bytes([_VERSION << 3 | _CLIENT]).ljust(_PACKET.size - len(nonce), b"\0") + nonce
    deadline = time.monotonic() + _TIMEOUT_S
    with socket.socket(family, socket.SOCK_DGRAM) as connection:
        connection.connect(address)
        sent_ns = steady()
        connection.send(request)
        while (left_s := deadline - time.monotonic()) > 0:
            connection.settimeout(left_s)
            answer = connection.recv(1024)
            received_ns = steady()
            if len(answer) >= _PACKET.size and answer[24:32] == nonce:
                return Sample(received_ns, *_bounds(answer, sent_ns, received_ns), address)
    raise TimeoutError


def _bounds(answer: bytes, sent_ns: int, received_ns: int) -> tuple[int, int]:
    first, stratum, _, precision, delay, dispersion, code, _, _, arrived, answered = (
        _PACKET.unpack_from(answer)
    )
    leap, version, mode = first >> 6, first >> 3 & 7, first & 7
    if mode != _SERVER or version not in (3, 4):
        raise NoSample("did not answer as a time server does")
    if stratum == 0 and code == b"RATE":
        raise TooOften("asked to be queried less often")
    if stratum == 0 and code in (b"DENY", b"RSTR"):
        raise Denied("refuses to serve this collector, and is no longer asked")
    if leap == _UNSYNCHRONISED or not 1 <= stratum <= _MOST_STRATA:
        raise NoSample("says that it is not synchronised")
    # Its own clock may be wrong by half of its round trip to UTC, and by what it has drifted since.
    error_ns = math.ceil(((abs(delay) / 2 + dispersion) / 2**16 + 2.0**precision) * _SECOND)
    if error_ns > _FARTHEST_ROOT_NS:
        raise NoSample("says that it may be over a second from UTC")
    low_ns = _unix_ns(answered) - received_ns - error_ns
    high_ns = _unix_ns(arrived) - sent_ns + error_ns
    if not (arrived and answered) or _unix_ns(answered) < _unix_ns(arrived) or low_ns > high_ns:
        raise NoSample("answered with impossible times")
    return low_ns, high_ns


def _unix_ns(timestamp: int) -> int:
    """The seconds wrap in 2036. Read them as 1968 to 2104, so that our own clock has no say."""
    unwrapped = timestamp if timestamp >> 63 else timestamp + 2**64
    return (unwrapped * _SECOND >> 32) - _FROM_1900_TO_1970_S * _SECOND
