"""Running a last step on the ways out of a process that skip exit handlers, too."""

import atexit
import functools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from causaltrace.tracing import log

_NO_MORE_TASKS = pickle.dumps(None)

_last_step: Callable[[], None] | None = None
_watches_pool_worker = False


def before_leaving(step: Callable[[], None]) -> None:
    """Have `step` run as this process ends. Call this in each process, forked ones included."""
    global _last_step, _watches_pool_worker
    is_first, _last_step = _last_step is None, step
    if is_first:
        atexit.register(_leave)
        _watch_os_exit()
        _watch_uvicorn()
    process = multiprocessing.current_process()
    # Celery's workers have such names too, but are of a class of its own, and handle SIGTERM.
    is_stock = type(process).__module__.startswith("multiprocessing.")
    if is_stock and "PoolWorker" in process.name and not _watches_pool_worker:
        _watches_pool_worker = True
        _watch_pool_worker()


def _leave() -> None:
    try:
        if _last_step:
            _last_step()
    except Exception as error:
        log.fault(error)


def _watch_os_exit() -> None:
    """This is how forked workers end: those of RQ, Celery and multiprocessing."""
    exit_now = os._exit

    @functools.wraps(exit_now)
    def leave_and_exit(status: int) -> NoReturn:
        try:
            _leave()
        finally:
            exit_now(status)

    os._exit = leave_and_exit


def _watch_uvicorn() -> None:
    """Once it has shut down, uvicorn dies of the signal that stopped it."""
    server: Any = getattr(sys.modules.get("uvicorn.server"), "Server", None)
    if (shutdown := getattr(server, "shutdown", None)) is None:
        return

    @functools.wraps(shutdown)
    async def shut_down_and_leave(*arguments: Any, **options: Any) -> None:
        await shutdown(*arguments, **options)
        _leave()

    server.shutdown = shut_down_and_leave


def _watch_pool_worker() -> None:
    """Leaving `with Pool()` ends the workers with SIGTERM.

    A handler written in Python cannot run during a long call into C, and would keep a stuck task
    from being ended. So ours is in place only from a task's result until the next task.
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
