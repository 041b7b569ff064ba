"""COPY as a stream of large blocks, so that Python never handles a single row."""

import ctypes
import io
from collections.abc import Generator, Iterable
from contextlib import closing
from queue import Queue
from threading import Thread
from typing import Any

import pyarrow as pa

from transfer.engines.contracts.base import Blocks
from transfer.engines.links.watchdog import Link
from transfer.engines.postgres import native
from transfer.engines.postgres.connection import Connection
from transfer.errors import TransferError

_BLOCK_BYTES = 1 << 20
# libpq's ExecStatusType.
_COMMAND_OK, _COPY_OUT = 1, 3


def copy_out(connection: Connection, statement: str) -> Blocks:
    if compiled := native.load():
        room = pa.allocate_buffer(_BLOCK_BYTES)
        with closing(gathered(compiled, connection, statement, room)) as blocks:
            yield from (block.to_pybytes() for block in blocks)
    else:
        yield from _pumped(connection, statement)


def gathered(
    compiled: native.Native, connection: Connection, statement: str, block: pa.Buffer
) -> Generator[pa.Buffer, None, None]:
    """Whole rows, in `block` unless one is too wide for it. Each lot overwrites the last."""
    libpq, link = compiled.libpq, connection.link
    with link:
        result = libpq.PQexec(connection.handle, connection.copying(statement).encode())
        _expect(libpq, connection, result, _COPY_OUT)
    calls = libpq.PQgetCopyData, libpq.PQconsumeInput, libpq.PQfreemem
    stream = native.Stream(None, *(ctypes.cast(each, ctypes.c_void_p) for each in calls))
    link.progress = lambda: stream.total
    try:
        while stream.length >= 0:
            if stream.length > block.size:
                block = pa.allocate_buffer(stream.length)
            with link:
                stream.connection = connection.handle
                used = compiled.loops.gather(ctypes.byref(stream), block.address, block.size)
            if used:
                yield block[:used]
    finally:
        libpq.PQfreemem(stream.held)
    # Rows that simply stop look the same as rows that have ended. Only this tells them apart.
    with link:
        _expect(libpq, connection, libpq.PQgetResult(connection.handle), _COMMAND_OK)
        libpq.PQclear(libpq.PQgetResult(connection.handle))


def _expect(libpq: ctypes.CDLL, connection: Connection, result: int | None, status: int) -> None:
    try:
        if libpq.PQresultStatus(result) != status:
            raise _error(libpq, connection, result)
    finally:
        libpq.PQclear(result)


def _error(libpq: ctypes.CDLL, connection: Connection, result: int | None) -> TransferError:
    # The SQLSTATE, the message, its detail and its context.
    state, *parts = (libpq.PQresultErrorField(result, field) for field in b"CMDW")
    parts = parts if state else [libpq.PQerrorMessage(connection.handle)]
    said = (part.decode(errors="replace") for part in parts if part)
    return connection.server.explain(state and state.decode(), *said)


class _Outlet(io.RawIOBase):
    # Looked up for every row, and much faster as a constant than as the inherited property.
    closed = False

    def __init__(self, link: Link) -> None:
        self._link = link
        self.blocks: Queue[bytes | BaseException | None] = Queue(maxsize=4)
        self.abandoned = False

    def writable(self) -> bool:
        return True

    def write(self, block: Any) -> int:
        if self.abandoned:
            raise BrokenPipeError
        with self._link.aside():
            self.blocks.put(bytes(block))
        return len(block)


def _pumped(connection: Connection, statement: str) -> Blocks:
    """psycopg2 can only write the rows to a file, and so needs a thread."""
    outlet = _Outlet(connection.link)

    def pump() -> None:
        try:
            with connection.cursor() as cursor, io.BufferedWriter(outlet, _BLOCK_BYTES) as buffer:
                cursor.copy_expert(connection.copying(statement), buffer)
            outlet.blocks.put(None)
        except BaseException as error:
            outlet.blocks.put(error)

    Thread(target=pump, daemon=True).start()
    item: bytes | BaseException | None = b""
    try:
        while isinstance(item := outlet.blocks.get(), bytes):
            yield item
    finally:
        outlet.abandoned = True
        while isinstance(item, bytes):
            item = outlet.blocks.get()
    if item:
        raise item


class _Inlet:
    def __init__(self, blocks: Iterable[bytes], link: Link) -> None:
        self._blocks, self._link = filter(None, blocks), link
        self.bytes = 0
        self.error: Exception | None = None

    def read(self, _: int) -> bytes:
        try:
            with self._link.aside():
                block = next(self._blocks, b"")
        except Exception as error:
            self.error = error
            raise
        self.bytes += len(block)
        return block


def copy_in(connection: Connection, statement: str, blocks: Iterable[bytes]) -> tuple[int, int]:
    """Returns the rows and the bytes that were sent."""
    inlet = _Inlet(blocks, connection.link)
    try:
        with connection.cursor() as cursor:
            cursor.copy_expert(connection.copying(statement), inlet)
            return cursor.rowcount, inlet.bytes
    except Exception:
        # psycopg2 reports a failure of the blocks' own source as a cancelled query.
        if inlet.error:
            raise inlet.error from None
        raise
