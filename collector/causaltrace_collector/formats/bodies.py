"""Decode many request bodies for the fixed cost of one, such that a bad one affects no other."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causaltrace_collector.formats import build, json_pieces, limits, model, records
from causaltrace_collector.formats.arrays import Vector
from causaltrace_collector.formats.batch import Batch
from causaltrace_collector.formats.errors import BadInput
from causaltrace_collector.formats.typed_json import Unusable
from causaltrace_collector.sparse import PACKED


class Kept(NamedTuple):
    """How many of the next rows are one body's, and how many of its spans were left out."""

    rows: int
    unusable: Counter[str]


Outcome = Kept | BadInput
Decoder = Callable[[Sequence[bytes], build.Options], tuple[pa.Table, list[Kept]]]


def kept(reasons: Vector, counts: Sequence[int]) -> list[Kept]:
    """From the `build.Reason` of every span, and the number of spans in each body."""
    if not reasons.any():
        return [Kept(count, Counter()) for count in counts]
    each = map(build.unusable, np.split(reasons, np.cumsum(counts)[:-1]))
    return [Kept(count - lost.total(), lost) for count, lost in zip(counts, each, strict=True)]


def json_decoder(parse: Callable[[bytes, Unusable], list[model.Group]]) -> Decoder:
    def decode(bodies: Sequence[bytes], options: build.Options) -> tuple[pa.Table, list[Kept]]:
        groups, counts = [], []
        unparsed = [Unusable(limits.MALFORMED_PARTS) for _ in bodies]
        for body, unusable in zip(bodies, unparsed, strict=True):
            json_pieces.check_request(body)
            groups += (own := parse(body, unusable))
            counts.append(sum(len(part.spans or ()) for group in own for part in group.scopes()))
        limits.check(sum(counts), limits.REQUEST_PARTS, "spans in one request")
        spans, reasons = records.to_table(groups, options)
        outcomes = kept(reasons, counts)
        for outcome, unusable in zip(outcomes, unparsed, strict=True):
            outcome.unusable.update(unusable.reasons)
        return spans, outcomes

    return decode


def many(
    decoder: Decoder, bodies: Sequence[bytes], host_attribute: str | None
) -> tuple[Batch, list[Outcome]]:
    """The spans are packed."""
    try:
        spans, outcomes = decoder(bodies, build.Options(host_attribute, packed=True))
    except BadInput as error:
        if len(bodies) == 1:
            # A traceback would keep alive all that was parsed.
            error.__traceback__ = error.__context__ = None
            return Batch(PACKED.empty_table()), [error]
    else:
        unusable = sum((each.unusable for each in outcomes if each.unusable), Counter[str]())
        return Batch(spans, unusable), [*outcomes]
    first, first_outcomes = many(decoder, bodies[: len(bodies) // 2], host_attribute)
    second, second_outcomes = many(decoder, bodies[len(bodies) // 2 :], host_attribute)
    return Batch.join([first, second], PACKED), first_outcomes + second_outcomes
