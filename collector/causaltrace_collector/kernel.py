"""What this machine's kernel says about its own clock.

A time daemon tells the kernel whether it is synchronised, and how large its error may be. That is
a claim, useful for a diagnosis, and never proof. Only the beacon and the collector read it.
"""

import ctypes
import functools
import subprocess
import sys

_UNSYNCHRONISED = 0x40  # STA_UNSYNC in <sys/timex.h>


class _Timex(ctypes.Structure):
    """The start of Linux's `struct timex`, and room for the rest. With no modes, a call reads."""

    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror_us", ctypes.c_long),
        ("esterror_us", ctypes.c_long),
        ("status", ctypes.c_int),
        ("rest", ctypes.c_char * 256),
    )


def claim() -> tuple[bool, int] | None:
    """Return whether the kernel calls its clock synchronised, and its maximum error in ns.

    Return None where it does not say: outside Linux, or where the system call is forbidden.
    """
    return _read() if sys.platform == "linux" and _may_ask() else None


def _read() -> tuple[bool, int] | None:
    timex = _Timex()
    if ctypes.CDLL(None).adjtimex(ctypes.byref(timex)) < 0:
        return None
    return not timex.status & _UNSYNCHRONISED, timex.maxerror_us * 1000


@functools.cache
def _may_ask() -> bool:
    """A system-call filter may kill whoever calls `adjtimex`, so a child process tries it first."""
    command = [sys.executable, "-I", "-S", __file__]
    try:
        return subprocess.run(command, capture_output=True, timeout=30).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


if __name__ == "__main__":
    _read()
