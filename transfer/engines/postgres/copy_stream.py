"""COPY as a stream of large blocks. psycopg2 then loops over the rows in C, not in Python."""

import io
from collections.abc import Iterable
from queue import Queue
from threading import Thread
from typing import Any

from transfer.engines.postgres.connection import Connection
from transfer.engines.protocols import Blocks

_BLOCK_BYTES = 1 << 20


class _Outlet(io.RawIOBase):
    # Looked up for every row, and much faster as a constant than as the inherited property.
    closed = False

    def __init__(self) -> None:
        self.blocks: Queue[bytes | BaseException | None] = Queue(maxsize=4)
        self.abandoned = False

    def writable(self) -> bool:
        return True

    def write(self, block: Any) -> int:
        if self.abandoned:
            raise BrokenPipeError
        self.blocks.put(bytes(block))
        return len(block)


def copy_out(connection: Connection, statement: str) -> Blocks:
    outlet = _Outlet()

    def pump() -> None:
        try:
            with connection.cursor() as cursor, io.BufferedWriter(outlet, _BLOCK_BYTES) as buffer:
                cursor.copy_expert(statement, buffer)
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
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self.bytes = 0
        self.error: Exception | None = None

    def read(self, _: int) -> bytes:
        try:
            block = next(self._blocks, b"")
        except Exception as error:
            self.error = error
            raise
        self.bytes += len(block)
        return block


def copy_in(connection: Connection, statement: str, blocks: Iterable[bytes]) -> tuple[int, int]:
    """Returns the rows and the bytes that were sent."""
    inlet = _Inlet(blocks)
    try:
        with connection.cursor() as cursor:
            cursor.copy_expert(statement, inlet)
            return cursor.rowcount, inlet.bytes
    except Exception:
        # psycopg2 reports a failure of the blocks' own source as a cancelled query.
        if inlet.error:
            raise inlet.error from None
        raise
