"""Trace files as people save them: any format, compressed or not, in any Unicode encoding."""

import codecs
import contextlib
import functools
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from causaltrace_collector.formats import (
    build,
    encode,
    json_files,
    json_pieces,
    limits,
    log_lines,
    passed_over,
    protobuf_files,
    unpacking,
)
from causaltrace_collector.formats.arrays import Mask
from causaltrace_collector.formats.batch import Batch
from causaltrace_collector.formats.errors import BadInput, TooLarge
from causaltrace_collector.formats.passed_over import PassedOver

STANDARD_INPUT = "-"
# Called with the bytes read so far, and with those of all files unless one is a stream.
Progress = Callable[[int, int | None], object]
# Called with the spans and the unpacked bytes read so far. It may raise to stop the reading.
Weigh = Callable[[int, int], object]

_HEAD_BYTES = 4096
_SUFFIXES = {".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".otlp", ".log"}
_JSON_START = re.compile(r'[\s\[]*\{\s*"')
_NAMED_IN_AN_ERROR = 5


class _Run:
    """A file that is weighed is an upload. It has limits, as its sender does not own the memory."""

    def __init__(
        self, options: build.Options, progress: Callable[[int], object], weigh: Weigh | None = None
    ) -> None:
        self._options, self._progress, self._weigh = options, progress, weigh
        uploaded = weigh is not None
        self._json, self._corrected = (json_files.Reader(options, uploaded) for _ in range(2))
        self._batches: list[Batch] = []
        # The files that hold no spans, and what each seems to be.
        self._skipped: dict[str, str] = {}
        self._passed = PassedOver()
        self._done = self._unpacked = self._protobuf_spans = 0

    def _spans(self) -> int:
        """How many have been met, usable or not."""
        return self._json.spans() + self._corrected.spans() + self._protobuf_spans

    def _on_read(self, size: int) -> None:
        self._done += size
        self._progress(self._done)
        self._on_unpacked(0)

    def _on_unpacked(self, size: int) -> None:
        self._unpacked += size
        if self._weigh:
            limits.check(self._spans(), limits.UPLOAD_SPANS, "spans in one upload")
            limits.check(self._unpacked, limits.UPLOAD_BYTES, "bytes after decompression")
            self._weigh(self._spans(), max(self._unpacked, self._done))

    def read(self, source: BinaryIO, name: str, optional: bool = False) -> None:
        """An `optional` file is skipped unless its beginning looks like traces."""
        passed, before = PassedOver(), self._spans()
        stream = unpacking.unpacked(
            unpacking.counted(source.read, self._on_read),
            self._on_unpacked,
            on_cut=lambda: passed.note(passed_over.UNFINISHED, "at the end"),
        )
        seems = self._content(stream, optional, passed)
        if self._spans() > before:
            self._passed.add(passed, name)
        elif passed.counts.keys() <= {passed_over.TEXT}:
            self._skipped[name] = seems
        else:
            self._skipped[name] = ", and ".join(passed.phrases())

    def _content(self, stream: io.BufferedReader, optional: bool, passed: PassedOver) -> str:
        """Read it, and return what it seems to be in case that gives no spans."""
        head = stream.peek()
        if other := passed_over.other_format(head):
            return other
        if protobuf_files.recognise(head):
            for batch in protobuf_files.read(stream, self._options, passed.note):
                self._batches.append(batch)
                self._protobuf_spans += len(batch.spans) + batch.unusable.total()
            return "OTLP protobuf"
        encoding = json.detect_encoding(head)
        text = head[:_HEAD_BYTES].decode(encoding, "replace")
        if optional and not _JSON_START.match(text) and not log_lines.TRACES.search(head):
            return passed_over.other_text(text)
        windows: Iterable[bytes] = iter(
            functools.partial(stream.read, json_pieces.WINDOW_BYTES), b""
        )
        if encoding != "utf-8":
            windows = map(str.encode, codecs.iterdecode(windows, encoding, "replace"))
        reader = self._corrected if head.startswith(encode.LINE_START) else self._json
        reader.read(windows, passed)
        if passed.counts:
            return passed_over.other_text(text)
        return "an empty list or answer" if text.strip() else "empty"

    def finish(self) -> Batch:
        schema = self._options.schema
        recorded = Batch.join(self._batches + self._json.finish(), schema)
        corrected = Batch.join(self._corrected.finish(), schema)
        copies = _among(corrected.spans, recorded.spans)
        phrases = self._passed.phrases()
        if copies.any():
            corrected = replace(corrected, spans=corrected.spans.filter(~copies))
            phrases.append(f"corrected copies of recorded spans ({copies.sum():,})")
        whole = Batch.join([recorded, corrected], schema)
        if not len(whole.spans):
            raise BadInput(self._why_no_spans(whole))
        return replace(whole, skipped=tuple(self._skipped), passed_over=tuple(phrases))

    def _why_no_spans(self, whole: Batch) -> str:
        causes = [f"{name} seems to be {what}" for name, what in self._skipped.items()]
        if len(causes) > _NAMED_IN_AN_ERROR:
            causes[_NAMED_IN_AN_ERROR:] = [f"and so on, {len(causes):,} files in all"]
        causes += [f"{count:,} unusable, as {reason}" for reason, count in whole.unusable.items()]
        if self._protobuf_spans:
            causes.append("OTLP logs and metrics in protobuf look like this")
        return f"no spans found: {'; '.join(causes) or 'there are no files'}"


def _among(spans: pa.Table, others: pa.Table) -> Mask:
    """Which spans have an id that one of the others has too."""
    found, ids = np.zeros(len(spans), bool), ["trace_hi", "trace_lo", "span_id"]
    if len(spans) and len(others):
        rows = spans.select(ids).append_column("row", [np.arange(len(spans))])
        found[rows.join(others.select(ids), ids, join_type="left semi")["row"].to_numpy()] = True
    return found


@contextlib.contextmanager
def _naming(name: object) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        raise TooLarge(f"{name}: {error}") from None
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    except OSError as error:
        raise BadInput(f"{error.filename or name}: {error.strerror or error}") from None


def _fail(error: OSError) -> None:
    raise error


def _files(path: Path) -> Iterator[tuple[Path, bool]]:
    """Each file at a path, and whether nothing but its content says that it holds traces."""
    if not path.is_dir():
        yield path, False
        return
    for folder, folders, names in os.walk(path, onerror=_fail):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and (file := Path(folder, name)).is_file():
                plain = Path(name.lower())
                plain = Path(plain.stem) if plain.suffix in unpacking.SUFFIXES else plain
                yield file, plain.suffix not in _SUFFIXES


def read(
    paths: Iterable[str | os.PathLike[str]],
    host_attribute: str | None = None,
    core_only: bool = False,
    progress: Progress | None = None,
) -> Batch:
    """Files, folders, and `-` for standard input. Duplicate spans are kept.

    Input without a single usable span is refused.
    """
    files: list[tuple[Path | None, bool]] = []
    for path in paths:
        with _naming(path):
            files += [(None, False)] if str(path) == STANDARD_INPUT else _files(Path(path))
    sizes = [file.stat().st_size if file and file.is_file() else None for file, _ in files]
    total = None if None in sizes else sum(filter(None, sizes))
    options = build.Options(host_attribute, core_only)
    run = _Run(options, lambda done: progress and progress(done, total))
    for file, optional in files:
        name = str(file or "standard input")
        with _naming(name), file.open("rb") if file else contextlib.nullcontext() as source:
            run.read(source or sys.stdin.buffer, name, optional)
    return run.finish()


def read_bytes(
    data: bytes,
    name: str,
    host_attribute: str | None = None,
    weigh: Weigh = lambda spans, size: None,
) -> Batch:
    """A file that was uploaded."""
    run = _Run(build.Options(host_attribute), lambda done: None, weigh=weigh)
    with _naming(name):
        run.read(io.BytesIO(data), name)
    return run.finish()
