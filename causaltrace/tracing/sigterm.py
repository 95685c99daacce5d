"""Running a last step when SIGTERM comes to a process that has no handler for it.

Guarantee: the process still dies of the signal, and `signal.getsignal` still says `SIG_DFL`, so an
app that sets a handler of its own replaces ours and never calls it.

A handler written in Python would not do. It cannot run while the main thread is in C, as during a
long query, and such a process could then not be stopped. So we use two that are written in C:

- faulthandler's writes to a pipe. That wakes a thread, which runs the step and ends the process.
- It then calls the C library's `alarm`, with the signal's number as the seconds. So if that thread
  never runs, as when a call into C keeps the GIL, SIGALRM ends the process 15 s later.
"""

import _thread
import faulthandler
import inspect
import os
import select
import signal
import threading
from collections.abc import Callable

_NAME = "causaltrace-sigterm"


class _Watch:
    def __init__(self, step: Callable[[], None]) -> None:
        import ctypes  # only now, since a server has a handler and never gets here

        address, number, python = ctypes.c_void_p, ctypes.c_int, ctypes.pythonapi
        self._get = ctypes.PYFUNCTYPE(address, number)(("PyOS_getsig", python))
        self._set = ctypes.PYFUNCTYPE(address, number, address)(("PyOS_setsig", python))
        self._alarm = ctypes.cast(ctypes.CDLL(None).alarm, address).value
        self._step = step
        self._ours: tuple[int | None, ...] = ()  # the addresses of the two handlers
        self._read_end: int | None = None
        self._forking = threading.local()
        # A signal for a new child must not reach the pipe while it is still the parent's.
        os.register_at_fork(
            before=self._hold, after_in_parent=self._release, after_in_child=self._forked
        )

    def begin(self) -> None:
        # faulthandler takes the signal only once, and C code may have a handler unknown to Python.
        if self._ours or self._get(signal.SIGTERM):
            return
        read_end, write_end = os.pipe()
        os.set_blocking(write_end, False)
        # `start` waits until Python knows the thread. faulthandler is silent in any other.
        threading.Thread(target=self._wait, args=[read_end], name=_NAME, daemon=True).start()
        self._set(signal.SIGTERM, self._alarm)
        faulthandler.register(signal.SIGTERM, write_end, all_threads=False, chain=True)
        self._read_end, self._ours = read_end, (self._alarm, self._get(signal.SIGTERM))

    def die_if_signalled(self) -> None:
        if self._read_end is not None:
            (poll := select.poll()).register(self._read_end, select.POLLIN)
            if any(events & select.POLLIN for _, events in poll.poll(0)):
                self._die()

    def _wait(self, read_end: int) -> None:
        if os.read(read_end, 1):
            self._step()
            self._die()
        else:  # the app has closed all its files
            self._end()

    def _die(self) -> None:
        self._end()
        signal.alarm(0)  # a container's first process outlives the signal
        os.kill(os.getpid(), signal.SIGTERM)

    def _end(self) -> None:
        self._read_end = None
        if self._get(signal.SIGTERM) in self._ours:
            faulthandler.unregister(signal.SIGTERM)
            self._set(signal.SIGTERM, None)
            self._ours = ()

    def _hold(self) -> None:
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _release(self) -> None:
        if signal.SIGTERM not in vars(self._forking).pop("mask", [signal.SIGTERM]):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _forked(self) -> None:
        self._end()
        self._release()


_watch: _Watch | None = None


def before_dying(step: Callable[[], None]) -> None:
    """Have `step` run if SIGTERM is about to end this process. It must not raise."""
    global _watch
    # Under gevent a thread is a greenlet, which a busy process would never switch to.
    has_threads = inspect.isbuiltin(_thread.start_new_thread)
    if os.name == "posix" and has_threads and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        _watch = _watch or _Watch(step)
        _watch.begin()


def die_if_signalled() -> None:
    """A process that reaches its end while the step runs must not seem to have succeeded."""
    if _watch:
        _watch.die_if_signalled()
