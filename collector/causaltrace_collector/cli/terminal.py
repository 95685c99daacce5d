"""Writing to a terminal, where users' text must stay text."""

import codecs
import io
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_IN_ASCII = str.maketrans({"µ": "u", "−": "-", "–": "-", "×": "x", "±": "+/-", "…": "..."})


def _spelled_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_IN_ASCII)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def tolerate_any_encoding() -> None:
    """Write in ASCII whatever the output's encoding lacks, as Windows' code pages may lack µ."""
    codecs.register_error(__name__, _spelled_out)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=__name__)


def printable(text: str) -> str:
    """With control characters, which could move the cursor or worse, written as escapes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def terminal() -> "Console":
    from rich.console import Console

    console = Console()
    if not console.is_terminal:
        console.width = 120
    return console


def say(console: "Console", text: str, style: str = "", indent: int = 0) -> None:
    """A paragraph. Piped, it stays on one line, so that grep finds it whole."""
    from rich.padding import Padding
    from rich.text import Text

    if console.is_terminal:
        console.print(Padding.indent(Text(printable(text), style), indent))
    else:
        console.print(Text(" " * indent + printable(text)), soft_wrap=True)
