"""An exception as a span's event."""

import traceback

_MAX_FRAMES = 64  # the innermost, of each exception
_MAX_CHAINED = 8
_MAX_MESSAGE = 4096


def described(error: BaseException, with_message: bool) -> dict[str, str]:
    """The event's attributes. A message may quote users' data, but a stack holds only source."""
    blocks = [_block(each, with_message) for each in reversed(_chain(error))]
    attributes = {
        "exception.type": type(error).__qualname__,
        "exception.stacktrace": "\nThat led to this exception:\n\n".join(blocks),
    }
    if with_message:
        attributes["exception.message"] = _message(error)
    return attributes


def _chain(error: BaseException) -> list[BaseException]:
    """The error, and then what caused it. Of a group, that is its first member."""
    chain = [error]
    while len(chain) < _MAX_CHAINED:
        last = chain[-1]
        cause = last.__cause__ if last.__suppress_context__ else last.__context__
        if isinstance(last, BaseExceptionGroup):
            cause = last.exceptions[0]
        if cause is None or any(cause is each for each in chain):
            break
        chain.append(cause)
    return chain


def _block(error: BaseException, with_message: bool) -> str:
    frames = "".join(traceback.format_tb(error.__traceback__, -_MAX_FRAMES))
    message = f": {_message(error)}" if with_message else ""
    return f"Traceback (most recent call last):\n{frames}{type(error).__qualname__}{message}\n"


def _message(error: BaseException) -> str:
    try:
        return str(error)[:_MAX_MESSAGE]
    except Exception:
        return "<unprintable>"
