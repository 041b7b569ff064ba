"""Blocks of binary COPY as Arrow arrays, with the values that ADBC would give."""

from collections.abc import Generator, Sequence
from contextlib import closing
from ctypes import memset
from enum import IntEnum

import pyarrow as pa

from transfer.arrow import values
from transfer.engines.postgres import native
from transfer.engines.postgres.connection import Connection, Server
from transfer.engines.postgres.copy.stream import gathered
from transfer.errors import Failed
from transfer.model.types import DataType, Kind

DAYS_APART = 10_957
"""From Arrow's epoch, 1970, to PostgreSQL's."""
_MICROSECONDS_APART = DAYS_APART * 86_400_000_000
BLOCK_BYTES = 24 << 20
"""Room for a usual chunk: as one batch it costs less, both here and in the target."""
_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)


class Form(IntEnum):
    BYTES, BOOLEAN, NUMBER, UUID, INTERVAL, DECIMAL = range(6)


class NotANumber(Exception):
    """The one value of a numeric(p, s) that a decimal lacks."""

    def __init__(self, arrays: list[pa.Array], column: int, row: int) -> None:
        self.arrays, self.column, self.row = arrays, column, row


def _described(sent: DataType) -> native.Column:
    match sent.kind:
        case Kind.BOOLEAN:
            return native.Column(Form.BOOLEAN, 1)
        case Kind.INTEGER | Kind.FLOAT:
            return native.Column(Form.NUMBER, (sent.size or 64) // 8)
        case Kind.DATE:
            return native.Column(Form.NUMBER, 4, DAYS_APART)
        case Kind.TIME:
            return native.Column(Form.NUMBER, 8)
        case Kind.TIMESTAMP | Kind.TIMESTAMPTZ:
            return native.Column(Form.NUMBER, 8, _MICROSECONDS_APART)
        case Kind.UUID:
            return native.Column(Form.UUID, 16)
        case Kind.INTERVAL:
            return native.Column(Form.INTERVAL, 16)
        case Kind.DECIMAL:
            return native.Column(Form.DECIMAL, -1, sent.scale, sent.size)
    return native.Column(Form.BYTES, -1)


class Decoder:
    def __init__(self, compiled: native.Native, sent: Sequence[DataType]) -> None:
        self._loops, self._types = compiled.loops, [values.arrow_type(each) for each in sent]
        self._columns = (native.Column * len(sent))(*map(_described, sent))

    def decode(self, block: pa.Buffer) -> list[pa.Array]:
        """`block` holds whole rows."""
        columns = self._columns
        rows = self._loops.measure(block.address, block.size, columns, len(columns))
        if rows < 0:
            raise Failed("PostgreSQL sent rows that are not of the types that were asked for.")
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


class DecodingConnection(Connection):
    decodes_decimals = True

    def __init__(self, server: Server, compiled: native.Native) -> None:
        super().__init__(server)
        self._compiled, self._block = compiled, pa.allocate_buffer(BLOCK_BYTES)

    def fetch(self, query: str, sent: Sequence[DataType]) -> Generator[list[pa.Array], None, None]:
        decoder, first = Decoder(self._compiled, sent), True
        statement = f"COPY ({query}) TO STDOUT (FORMAT binary)"
        with closing(gathered(self._compiled, self, statement, self._block)) as blocks:
            for block in blocks:
                if first and block[: len(_HEADER)].to_pybytes() != _HEADER:
                    raise Failed("PostgreSQL sent rows in an unknown version of its binary format.")
                arrays, first = decoder.decode(block[len(_HEADER) * first :]), False
                if len(arrays[0]):
                    yield arrays
