"""For an engine whose columns can hold values of any type. One that does not fit is a stray."""

from collections.abc import Generator
from contextlib import closing
from typing import Protocol, runtime_checkable

import pyarrow as pa

from transfer.engines.protocols import Reader
from transfer.model.tables import Span, Table

Strays = dict[int, pa.Array]
"""By a column's position, the text of each of its strays. The other rows are NULL."""
LooseBatches = Generator[tuple[pa.RecordBatch, Strays], None, None]


@runtime_checkable
class LooseReader(Protocol):
    def read_loosely(self, table: Table, span: Span) -> LooseBatches:
        """Like `read`, but a stray is NULL in its batch, and is left to the job's rules."""


def with_strays(reader: Reader, table: Table, span: Span) -> LooseBatches:
    if isinstance(reader, LooseReader):
        yield from reader.read_loosely(table, span)
    else:
        with closing(reader.read(table, span)) as batches:
            yield from ((batch, {}) for batch in batches)
