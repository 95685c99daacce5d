"""Running a last step on the ways out of a process that skip exit handlers, too."""

import atexit
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from causaltrace.tracing import log, patches, sigterm

_NO_MORE_TASKS = pickle.dumps(None)

_last_step: Callable[[], None] | None = None
_watches_pool_worker = False


def before_leaving(step: Callable[[], None]) -> None:
    """Have `step` run as this process ends. Call this in each process, forked ones included."""
    global _last_step, _watches_pool_worker
    is_first, _last_step = _last_step is None, step
    if is_first:
        atexit.register(_leave)
        patches.replace(os, "_exit", _leaving_first)
        patches.when_imported("uvicorn.server", _watch_uvicorn)
    process = multiprocessing.current_process()
    # Celery's workers have such names too, but are of a class of its own, and handle SIGTERM.
    is_stock = type(process).__module__.startswith("multiprocessing.")
    if not (is_stock and "PoolWorker" in process.name):
        with log.guard():
            sigterm.before_dying(_leave)
    elif not _watches_pool_worker:
        _watches_pool_worker = True
        _watch_pool_worker()


def _leave() -> None:
    with log.guard():
        if _last_step:
            _last_step()
    with log.guard():
        sigterm.die_if_signalled()


def _leaving_first(exit_now: patches.Function) -> patches.Function:
    """`os._exit` is how forked workers end: those of RQ, Celery and multiprocessing."""

    def leave_and_exit(status: int) -> None:
        try:
            _leave()
        finally:
            exit_now(status)

    return leave_and_exit


def _watch_uvicorn(module: Any) -> None:
    """Once it has shut down, uvicorn dies of the signal that stopped it."""

    def make(shutdown: patches.Function) -> patches.Function:
        async def shut_down_and_leave(*arguments: Any, **options: Any) -> None:
            await shutdown(*arguments, **options)
            _leave()

        return shut_down_and_leave

    patches.replace(module.Server, "shutdown", make)


def _watch_pool_worker() -> None:
    """Leaving `with Pool()` ends the workers with SIGTERM, and waits for them.

    A task that is stuck in C must end at once, which no handler allows. So ours is in place only
    from a task's result until the next task.
    """
    pipe = sys.modules["multiprocessing.connection"].Connection
    send, receive = pipe.send_bytes, pipe.recv_bytes

    def leave_and_die(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        _leave()
        signal.raise_signal(number)

    def replace(old: Any, new: Any) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) is old:
            signal.signal(signal.SIGTERM, new)

    def send_result(*arguments: Any, **options: Any) -> Any:
        replace(signal.SIG_DFL, leave_and_die)
        return send(*arguments, **options)

    def receive_task(*arguments: Any, **options: Any) -> Any:
        task = receive(*arguments, **options)
        if task != _NO_MORE_TASKS:
            replace(leave_and_die, signal.SIG_DFL)
        return task

    pipe.send_bytes, pipe.recv_bytes = send_result, receive_task
