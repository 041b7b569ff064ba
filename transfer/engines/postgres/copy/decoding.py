"""Blocks of binary COPY as Arrow arrays, by the compiled loops."""

from collections.abc import Sequence
from ctypes import memset
from enum import IntEnum

import pyarrow as pa

from transfer.arrow import values
from transfer.engines.postgres import native
from transfer.engines.postgres.copy.binary_format import EPOCH_SHIFTS, unexpected_rows
from transfer.model.types import DataType, Kind


class Form(IntEnum):
    BYTES, BOOLEAN, NUMBER, UUID, INTERVAL, DECIMAL = range(6)


class NotANumber(Exception):
    """NaN is the one value of a numeric(p, s) that a decimal lacks."""

    def __init__(self, arrays: list[pa.Array], column: int, row: int) -> None:
        self.arrays, self.column, self.row = arrays, column, row


def _described(sent: DataType) -> native.Column:
    match sent.kind:
        case Kind.BOOLEAN:
            return native.Column(Form.BOOLEAN, 1)
        case Kind.INTEGER | Kind.FLOAT | Kind.DATE | Kind.TIME | Kind.TIMESTAMP | Kind.TIMESTAMPTZ:
            width = values.arrow_type(sent).byte_width
            return native.Column(Form.NUMBER, width, EPOCH_SHIFTS.get(sent.kind, 0))
        case Kind.UUID:
            return native.Column(Form.UUID, 16)
        case Kind.INTERVAL:
            return native.Column(Form.INTERVAL, 16)
        case Kind.DECIMAL:
            return native.Column(Form.DECIMAL, -1, sent.scale, sent.size)
    return native.Column(Form.BYTES, -1)


class Decoder:
    def __init__(self, library: native.Library, sent: Sequence[DataType]) -> None:
        self._loops, self._types = library.loops, [values.arrow_type(each) for each in sent]
        self._columns = (native.Column * len(sent))(*map(_described, sent))

    def decode(self, block: pa.Buffer) -> list[pa.Array]:
        """`block` holds whole rows."""
        columns = self._columns
        rows = self._loops.measure(block.address, block.size, columns, len(columns))
        if rows < 0:
            raise unexpected_rows()
        pairs = list(zip(columns, self._types, strict=True))
        buffers = [_buffers(column, kind, rows) for column, kind in pairs]
        self._loops.decode(block.address, rows, columns, len(columns))
        arrays = [
            pa.Array.from_buffers(kind, rows, own, column.nulls)
            for (column, kind), own in zip(pairs, buffers, strict=True)
        ]
        for index, column in enumerate(columns):
            if column.misfit:
                raise NotANumber(arrays, index, column.misfit - 1)
        return arrays


def _buffers(column: native.Column, kind: pa.DataType, rows: int) -> list[pa.Buffer | None]:
    valid = _allocate(-(-rows // 8), zeroed=True) if column.nulls else None
    column.valid = valid.address if valid is not None else None
    if column.form == Form.BYTES:
        offsets, data = _allocate(4 * rows + 4, zeroed=True), _allocate(column.bytes, zeroed=False)
        column.offsets, column.values = offsets.address, data.address
        return [valid, offsets, data]
    data = _allocate(-(-rows * kind.bit_width // 8), column.nulls or column.form == Form.BOOLEAN)
    column.values = data.address
    return [valid, data]


def _allocate(size: int, zeroed: bool) -> pa.Buffer:
    buffer = pa.allocate_buffer(size)
    if zeroed:
        memset(buffer.address, 0, size)
    return buffer
