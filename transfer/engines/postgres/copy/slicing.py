"""Rows of binary COPY as Arrow arrays, for an installation that has no compiled loops.

Arrow's own functions cut one column at a time out of all the rows, so Python never sees a value.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from transfer.arrow import values
from transfer.engines.postgres.copy.binary_format import EPOCH_SHIFTS, unexpected_rows
from transfer.model.types import DataType, Kind


def decode(rows: list[bytes], sent: Sequence[DataType]) -> list[pa.Array]:
    """It takes no decimals, which must be asked for as text."""
    try:
        return list(map(_typed, _columns(rows, len(sent)), sent))
    except pa.ArrowInvalid:
        raise unexpected_rows() from None


def _columns(rows: list[bytes], count: int) -> Iterator[pa.Array]:
    """A row is a 16-bit count of fields. A field is a 32-bit length, or -1 for NULL, and its bytes."""
    _, offsets, data = pa.array(rows, pa.binary()).buffers()
    total = len(rows)
    alternating = pa.array([index for row in range(total) for index in (row, total + row)])
    evens = pa.array(range(0, 2 * total, 2))

    def between(starts: pa.Array, ends: pa.Array) -> pa.Array:
        # Taken as offsets, these describe the wanted pieces and the gaps between them, in turn.
        edges = pa.concat_arrays([starts, ends]).take(alternating).cast(pa.int32())
        pieces = pa.Array.from_buffers(pa.binary(), 2 * total - 1, [None, edges.buffers()[1], data])
        pieces.validate(full=True)
        return pieces.take(evens)

    ends = pc.add(pa.Array.from_buffers(pa.int32(), total, [None, offsets]), 2)
    for _ in range(count):
        starts = pc.add(ends, 4)
        lengths = _byte_swapped(between(ends, starts), pa.int32())
        ends = pc.add(starts, pc.max_element_wise(lengths, 0))
        yield pc.if_else(pc.less(lengths, 0), None, between(starts, ends))


def _typed(fields: pa.Array, sent: DataType) -> pa.Array:
    wanted = values.arrow_type(sent)
    if wanted in (pa.string(), pa.binary()):
        return fields.view(wanted)
    if sent.kind is Kind.BOOLEAN:
        return _byte_swapped(fields, pa.int8()).cast(wanted)
    if sent.kind is Kind.UUID:
        return pa.ExtensionArray.from_storage(wanted, fields.cast(pa.binary(16)))
    if sent.kind is Kind.INTERVAL:
        # Swapped as a whole, it is in Arrow's order, but ends in microseconds and not nanoseconds.
        validity, data = _byte_swapped(fields, wanted).buffers()
        halves = pa.Array.from_buffers(pa.int64(), 2 * len(fields), [None, data])
        scaled = pc.multiply(halves, pa.array([1, 1000] * len(fields)))
        return pa.Array.from_buffers(wanted, len(fields), [validity, scaled.buffers()[1]])
    integer = pa.type_for_alias(f"int{wanted.bit_width}")
    shift = pa.scalar(EPOCH_SHIFTS.get(sent.kind, 0), integer)
    return pc.add(_byte_swapped(fields, integer), shift).view(wanted)


def _byte_swapped(fields: pa.Array, wanted: pa.DataType) -> pa.Array:
    return pc.binary_reverse(fields).cast(pa.binary(wanted.byte_width)).view(wanted)
