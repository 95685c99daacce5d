"""Writing `--corrected` output, which never replaces a file that we did not write."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from causaltrace_collector.cli.errors import Refusal
from causaltrace_collector.formats.encode import LINE_START

_CHUNK_BYTES = 1 << 20


@contextlib.contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Refusal(f"cannot write {path}: {error.strerror}") from error


def _all_ours(path: Path) -> bool:
    """Every line is checked, since a recording may have been appended to earlier output."""
    with path.open("rb") as file:
        at_start = True
        while part := file.readline(_CHUNK_BYTES):
            if at_start and not part.startswith(LINE_START):
                return False
            at_start = part.endswith(b"\n")
    return True


def check(path: Path, inputs: Sequence[str]) -> None:
    """Allow a new or empty file, a pipe or device, or earlier output that is not also input."""
    with _refusing(path):
        if not path.is_file():
            return
        if any(path.resolve().is_relative_to(Path(given).resolve()) for given in inputs):
            raise Refusal(f"{path} is among the input, and recorded times are never overwritten")
        if not _all_ours(path):
            raise Refusal(
                f"{path} exists and is not output of --corrected, so it is not replaced. "
                "Name a new file after --corrected, or delete this one"
            )


def write(path: Path, lines: Iterable[bytes]) -> None:
    # A file may have come there during the analysis.
    check(path, ())
    with _refusing(path), path.open("wb") as out:
        out.writelines(lines)
