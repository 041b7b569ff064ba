"""COPY as a stream of large blocks. With the compiled loops, Python never handles a single row."""

import ctypes
from collections.abc import Generator, Iterable
from contextlib import closing

import pyarrow as pa

from transfer.engines.contracts.base import Blocks
from transfer.engines.postgres import native
from transfer.engines.postgres.driver.connection import Connection

_BLOCK_BYTES = 1 << 20
# libpq moves all that it has not yet sent after each write, so it is given little at a time.
_SEND_BYTES = 256 << 10
# Python keeps each row as an object, which for a narrow row is many times its own size.
_BYTES_PER_OBJECT = 64


def copy_in(connection: Connection, statement: str, blocks: Iterable[bytes]) -> tuple[int, int]:
    """Returns the rows and the bytes that were sent."""
    connection.begin_copy(statement)
    pgconn, sent = connection.pgconn, 0
    for block in blocks:
        for start in range(0, len(block), _SEND_BYTES):
            with connection.waiting():
                # With its buffer empty, libpq declines only if it cannot enlarge that.
                if not pgconn.put_copy_data(memoryview(block)[start : start + _SEND_BYTES]):
                    raise MemoryError
                connection.flush()
        sent += len(block)
    with connection.waiting():
        pgconn.put_copy_end()
        connection.flush()
    return connection.end_copy(), sent


def copy_out(connection: Connection, statement: str) -> Blocks:
    if library := native.load():
        room = pa.allocate_buffer(_BLOCK_BYTES)
        with closing(row_blocks(library, connection, statement, room)) as blocks:
            yield from (block.to_pybytes() for block in blocks)
    else:
        yield from map(b"".join, row_lists(connection, statement, _BLOCK_BYTES))


def row_blocks(
    library: native.Library, connection: Connection, statement: str, block: pa.Buffer
) -> Generator[pa.Buffer]:
    """Yields whole rows, in `block` unless one is too wide for it. Each lot overwrites the last."""
    connection.begin_copy(statement)
    stream = library.stream()
    connection.link.progress = lambda: stream.total
    try:
        while stream.length >= 0:
            if stream.length > block.size:
                block = pa.allocate_buffer(stream.length)
            with connection.waiting():
                # libpq takes the null pointer of a closed connection as an error.
                stream.connection = connection.pgconn.pgconn_ptr
                used = library.loops.gather(ctypes.byref(stream), block.address, block.size)
            if used:
                yield block[:used]
    finally:
        library.libpq.PQfreemem(stream.held)
    connection.end_copy()


def row_lists(connection: Connection, statement: str, max_bytes: int) -> Generator[list[bytes]]:
    """Yields the rows without the compiled loops, in lists of about `max_bytes`."""
    connection.begin_copy(statement)
    size = used = 0
    connection.link.progress = lambda: used
    while size >= 0:
        rows, used = [], 0
        with connection.waiting():
            while size >= 0 and used < max_bytes:
                size, row = connection.pgconn.get_copy_data(1)
                if size > 0:
                    rows.append(bytes(row))
                    used += size + _BYTES_PER_OBJECT
                elif size == 0:
                    connection.receive()
        if rows:
            yield rows
    connection.end_copy()
