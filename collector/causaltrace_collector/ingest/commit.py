"""Decodes a group of requests together and stores them with one sync."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from causaltrace_collector import budget
from causaltrace_collector.analysis.evidence import Probe
from causaltrace_collector.formats import otlp, zipkin
from causaltrace_collector.formats.errors import BadInput, TooLarge
from causaltrace_collector.ingest.delivery import Busy, Delivery, Format, Outcome
from causaltrace_collector.ingest.probes.exports import export_probe
from causaltrace_collector.ingest.probes.probing import Probing
from causaltrace_collector.ingest.probes.recorder import Recorder
from causaltrace_collector.store.protocol import Store, Unavailable

# A group ends once it holds this much, decompressed, which bounds the memory of a commit.
GROUP_BYTES = 4 * 2**20


@dataclass
class Committed:
    # One for each of the first deliveries. The rest did not fit the group.
    outcomes: list[Outcome]
    requests: int = 0
    spans: int = 0
    unusable: Counter[str] = field(default_factory=Counter)


_DECODERS = {
    Format.OTLP_PROTOBUF: otlp.decode_protobufs,
    Format.OTLP_JSON: otlp.decode_jsons,
    Format.ZIPKIN: zipkin.decode_many,
}
# How many times its own size a large request can take while it is decoded and stored.
_GROWTH = {Format.OTLP_PROTOBUF: 12, Format.OTLP_JSON: 10, Format.ZIPKIN: 18}


def commit(
    deliveries: Sequence[Delivery], store: Store, host_attribute: str | None, probing: Probing
) -> Committed:
    errors, contents = _decompress(deliveries)
    tables = []
    # By delivery, in the order of their rows.
    rows: dict[int, int] = {}
    unusable: dict[int, Counter[str]] = {}
    for format, bodies in contents.items():
        batch, results = _DECODERS[format](list(bodies.values()), host_attribute)
        tables.append(batch.spans)
        for index, result in zip(bodies, results, strict=True):
            if isinstance(result, BadInput):
                errors[index] = _bare(result)
            else:
                rows[index], unusable[index] = result

    stored = 0
    if any(rows.values()):
        spans = pa.concat_tables(tables)
        owners = np.repeat(list(rows), list(rows.values()))
        try:
            refused = store.append(spans, _exports(deliveries, spans, rows, probing.recorder))
        except (Unavailable, budget.NoRoom) as error:
            errors |= {index: Busy(str(error)) for index in rows}
            unusable.clear()
        else:
            kept = np.ones(len(spans), np.bool_)
            for reason, refused_rows in refused.items():
                kept[refused_rows] = False
                for index, count in Counter(owners[refused_rows].tolist()).items():
                    unusable[index][reason] += count
            stored = int(kept.sum())
            arrived_ns = [deliveries[index].arrived_ns for index in rows]
            probing.arrivals.note(spans, np.repeat(arrived_ns, list(rows.values())), kept)

    outcomes: dict[int, Outcome] = {**unusable, **errors}
    return Committed(
        [outcomes[index] for index in range(len(outcomes))],
        requests=len(unusable),
        spans=stored,
        unusable=sum(filter(None, unusable.values()), Counter()),
    )


def _decompress(
    deliveries: Sequence[Delivery],
) -> tuple[dict[int, Exception], dict[Format, dict[int, bytes]]]:
    contents: dict[Format, dict[int, bytes]] = {}
    size = 0
    for index, delivery in enumerate(deliveries):
        try:
            if len(content := delivery.content()) > GROUP_BYTES:
                budget.charge(len(content) * _GROWTH[delivery.format])
        except (BadInput, budget.NoRoom, budget.NeverFits) as error:
            # The group ends here, since a body that inflates so far has taken its time.
            return {index: _bare(error)}, contents
        contents.setdefault(delivery.format, {})[index] = content
        if (size := size + len(content)) >= GROUP_BYTES:
            break
    return {}, contents


def _bare(error: Exception) -> Exception:
    """The refusal, without the traceback and the cause that would keep the body in memory."""
    if isinstance(error, budget.NoRoom):
        return Busy(str(error))
    if isinstance(error, budget.NeverFits):
        return TooLarge(f"{error}; send smaller batches")
    return (TooLarge if isinstance(error, TooLarge) else BadInput)(str(error))


def _exports(
    deliveries: Sequence[Delivery], spans: pa.Table, rows: dict[int, int], recorder: Recorder
) -> list[Probe]:
    """A timed request is a probe of its spans' host. One that mixes hosts says nothing."""
    if not any(deliveries[index].export for index in rows):
        return []
    hosts = spans["host"].combine_chunks().dictionary_encode()
    codes, names = hosts.indices.to_numpy(), hosts.dictionary.to_pylist()
    resolutions = spans["resolution_ns"].to_numpy()
    probes = []
    end = 0
    for index, count in rows.items():
        first, end = end, end + count
        header, arrived_ns = deliveries[index].export, deliveries[index].export_arrived_ns
        if count and header and (codes[first:end] == codes[first]).all():
            host, resolution_ns = names[codes[first]], int(resolutions[first:end].max())
            probes.append(export_probe(recorder, header, arrived_ns, host, resolution_ns))
    return [probe for probe in probes if probe]
