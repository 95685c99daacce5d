"""What every reader returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa


@dataclass(frozen=True)
class Batch:
    spans: pa.Table
    # How many spans were left out, by reason.
    unusable: Counter[str] = field(default_factory=Counter)
    # Files that hold no spans.
    skipped: tuple[str, ...] = ()
    # What else the files hold, and where.
    passed_over: tuple[str, ...] = ()

    @staticmethod
    def join(batches: Sequence["Batch"], schema: pa.Schema) -> "Batch":
        return Batch(
            pa.concat_tables([batch.spans for batch in batches] or [schema.empty_table()]),
            sum((batch.unusable for batch in batches), Counter()),
        )
