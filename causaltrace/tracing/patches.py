"""Changing other libraries: once, only when the app imports them, and never fatally."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import wrapt

from causaltrace.tracing import log

Function = Callable[..., Any]

_awaited: set[tuple[str, Function]] = set()


def when_imported(name: str, patch: Callable[[Any], None]) -> None:
    """Give the module to `patch`, now or when it comes. Importing it for the app would slow every
    start, and upset gevent, which must patch the standard library first."""

    def guarded(module: Any) -> None:
        with log.guard():
            patch(module)

    if name in sys.modules or (name, patch) not in _awaited:
        _awaited.add((name, patch))
        with log.guard():
            wrapt.register_post_import_hook(guarded, name)


def is_ours(function: object) -> bool:
    return hasattr(function, "_causaltrace")


def as_ours(function: Function) -> Function:
    """Mark a wrapper, so that it is not wrapped again."""
    vars(function)["_causaltrace"] = True
    return function


def replace(owner: Any, name: str, make: Callable[[Function], Function]) -> None:
    """Put `make(method)` in a method's place, unless that has been done."""
    if not is_ours(method := getattr(owner, name)):
        setattr(owner, name, as_ours(functools.wraps(method)(make(method))))
