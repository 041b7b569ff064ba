"""The reader of a snapshot that has one connection, which serves all the workers in turn."""

from collections.abc import Callable
from contextlib import closing
from threading import Lock

import pyarrow as pa

from transfer.arrow.batches import Batches
from transfer.engines.contracts.source import Reader
from transfer.model.tables import Span, Table

_READ_AHEAD_BYTES = 48 << 20


class OneReader(Reader):
    def __init__(self, read: Callable[[Table, Span], Batches]) -> None:
        self._read, self._lock = read, Lock()

    def read(self, table: Table, span: Span) -> Batches:
        # The end of a chunk, usually all of it, is held back, so that the next worker can read
        # while this one writes.
        held: list[pa.RecordBatch] = []
        held_bytes = 0
        with self._lock, closing(self._read(table, span)) as batches:
            for batch in batches:
                held.append(batch)
                held_bytes += batch.get_total_buffer_size()
                while held_bytes > _READ_AHEAD_BYTES:
                    held_bytes -= held[0].get_total_buffer_size()
                    yield held.pop(0)
        while held:
            yield held.pop(0)
