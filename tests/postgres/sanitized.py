"""Drives a build of the compiled loops: `python -m tests.postgres.sanitized LIBRARY URL`."""

import ctypes
import sys
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa

from transfer.engines.contracts.base import Options
from transfer.engines.postgres import catalog, native
from transfer.engines.postgres.copy import arrow_reader
from transfer.engines.postgres.copy.decoding import Decoder, NotANumber
from transfer.engines.postgres.copy.stream import copy_out
from transfer.engines.postgres.driver.connection import Connection, Server
from transfer.errors import Failed
from transfer.job.urls import resolve
from transfer.model.types import TEXT, DataType, Kind

malloc = ctypes.CDLL(None).malloc
malloc.restype, malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]


def exactly(size):
    """Arrow pads its own buffers, which would hide a small overflow."""
    return pa.foreign_buffer(malloc(size), size)


def read_the_table(connection):
    [relation] = catalog.relations(connection, catalog.table_names(connection)).values()
    for arrow_reader.BLOCK_BYTES in (100, 5000, 1 << 20):
        print(sum(map(len, arrow_reader.ArrowReader(connection).read(relation.table, "t"))))


def decode_damaged_blocks(connection):
    query = "SELECT 7, 'abc', -12.5::numeric(38, 9) FROM generate_series(1, 2)"
    whole = b"".join(copy_out(connection, f"COPY ({query}) TO STDOUT (FORMAT binary)"))
    rows = whole.removeprefix(arrow_reader.HEADER)
    decoder = Decoder(
        native.load(), [DataType(Kind.INTEGER, 32), TEXT, DataType(Kind.DECIMAL, 38, 9)]
    )
    for at in range(len(rows)):
        changed = (rows[:at] + bytes([byte]) + rows[at + 1 :] for byte in (0, 1, 64, 127, 128, 255))
        for damaged in (rows[:at], *changed):
            block = exactly(len(damaged))
            ctypes.memmove(block.address, damaged, len(damaged))
            with suppress(Failed, NotANumber):
                decoder.decode(block)


if __name__ == "__main__":
    native.LIBRARY, pa.allocate_buffer = Path(sys.argv[1]), exactly
    assert native.load()
    server = Server(resolve("source", sys.argv[2], Path()), Options(1, 5, Path()))
    with closing(Connection(server)) as connection:
        read_the_table(connection)
        decode_damaged_blocks(connection)
