"""Read a file as a stream of JSON and, from where it stops being one, as a log with JSON in it."""

import re
from collections.abc import Iterable

from causaltrace_collector.formats import build, json_pieces, limits, log_lines, passed_over
from causaltrace_collector.formats.batch import Batch
from causaltrace_collector.formats.errors import BadInput, TooLarge
from causaltrace_collector.formats.json_documents import Documents
from causaltrace_collector.formats.json_pieces import Piece, Pieces
from causaltrace_collector.formats.passed_over import PassedOver
from causaltrace_collector.formats.typed_json import Malformed

# Small enough for the records to stay in the processor's cache.
_BYTES_AT_ONCE = 1 << 20
# The start of an indented document, other than a console span. Its lines mean nothing by
# themselves, so a fault in it is an error and no line to pass over.
_INDENTED = re.compile(rb'[\[{][^\n]*\n[ \t]+(?:[\[{]|"(?!name"))')
_CONSOLE = re.compile(rb'\{\s+"name":')


class Reader:
    """Takes the JSON files of one run."""

    def __init__(self, options: build.Options, uploaded: bool) -> None:
        self._deep, self._uploaded = options.core_only, uploaded
        self._documents = Documents(options, uploaded)
        self._passed = PassedOver()
        self._waiting_bytes = self._lines = self._skipped = 0

    def spans(self) -> int:
        return self._documents.spans()

    def read(self, windows: Iterable[bytes], passed: PassedOver) -> None:
        self._passed, pieces = passed, Pieces(windows, self._deep)
        piece = None
        try:
            for piece in pieces:
                self._take(piece)
        except Malformed as error:
            assert piece
            if _INDENTED.match(piece.text) and log_lines.TRACES.search(piece.text):
                raise BadInput(f"{piece.place(error.position)}: {error.cause}") from None
            if piece.added:
                self._skip_damaged(error, piece.line)
            self._as_log(*pieces.rest(), in_a_line=bool(piece.added))
        except json_pieces.Endless:
            self._as_log(*pieces.rest(), in_a_line=False)
        self._documents.flush()

    def _as_log(self, line: int, windows: Iterable[bytes], in_a_line: bool) -> None:
        lines = enumerate(log_lines.lines(windows, self._on_lines), line)
        if in_a_line:
            next(lines)
        for document in log_lines.documents(lines, self._skip_line):
            self._in_log(document)

    def _in_log(self, document: log_lines.Document) -> None:
        text, offset = document.text, 0
        try:
            for piece in Pieces(json_pieces.windows_of(text), self._deep, document.line):
                offset = piece.offset
                self._take(piece)
        except Malformed as error:
            if log_lines.TRACES.search(text, offset) or _CONSOLE.match(text, offset):
                self._skip_damaged(error, document.line)
            else:
                self._skip_line(passed_over.TEXT, document.line)

    def _take(self, piece: Piece) -> None:
        try:
            if self._uploaded:
                json_pieces.check_request(piece.text)
            self._documents.take(piece.text, lambda what: self._skip_document(what, piece.line))
        except Malformed:
            raise
        except BadInput as error:
            kind = TooLarge if isinstance(error, TooLarge) else BadInput
            raise kind(f"line {piece.line}: {error}") from None
        self._waiting_bytes += len(piece.text)
        if self._waiting_bytes > _BYTES_AT_ONCE:
            self._documents.flush()
            self._waiting_bytes = 0

    def _on_lines(self, count: int) -> None:
        self._lines += count
        if self._uploaded:
            limits.check(self._lines, limits.UPLOAD_LINES, "lines in one upload")

    def _skip_line(self, what: str, line: int) -> None:
        self._passed.note(what, f"line {line}")

    def _skip_document(self, what: str, line: int) -> None:
        self._skip_line(what, line)
        self._skipped += 1
        if self._uploaded:
            limits.check(self._skipped, limits.UPLOAD_SPANS, "documents without spans")

    def _skip_damaged(self, error: Malformed, line: int) -> None:
        cut = error.position is None
        self._skip_document(passed_over.CUT if cut else passed_over.DAMAGED, line)

    def finish(self) -> list[Batch]:
        return self._documents.finish()
