"""Deleting exactly the given rows from a target table."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice

import pyarrow as pa

from transfer.engines.dialect import quote
from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.connection import Connection, array_literal
from transfer.engines.postgres.copy_stream import copy_in
from transfer.engines.postgres.csv_rows import printable, to_csv
from transfer.model.plan import Tally
from transfer.model.tables import Column, Table
from transfer.model.types import ALIKE_IF_EQUAL

_MOST_INLINE_BYTES = 1 << 20


def delete(
    connection: Connection, relation: Relation, table: Table, batches: Iterable[pa.RecordBatch]
) -> Tally:
    columns = [relation.table.column(column.name) for column in table.identifying.columns]
    plain = [c for c in columns if c.type.kind in ALIKE_IF_EQUAL and not c.nullable]
    # A key's own equality lets its index be used. As text, every type has one, and it is exact.
    same = [
        f"t.{quote(c.name)} = d.{quote(c.name)}"
        for c in columns
        if c in plain or c.name in relation.table.key
    ]
    if others := [quote(c.name) for c in columns if c not in plain]:
        ours, theirs = (", ".join(f"{side}.{name}" for name in others) for side in "td")
        same.append(f'ROW({ours})::text COLLATE "C" = ROW({theirs})::text COLLATE "C"')
    with _doomed(connection, relation, columns, iter(batches)) as doomed:
        [(rows, checksum)] = connection.execute(
            f"WITH gone AS (DELETE FROM {relation.sql} t USING {doomed} d"
            f" WHERE {' AND '.join(same)} RETURNING t.xmin AS writer)"
            " SELECT count(*), coalesce(sum(writer::text::int8), 0) FROM gone"
        )
    return Tally(rows, int(checksum))


@contextmanager
def _doomed(
    connection: Connection,
    relation: Relation,
    columns: list[Column],
    batches: Iterator[pa.RecordBatch],
) -> Iterator[str]:
    """A few go in the statement, since a temporary table in every round would bloat the catalogs."""
    first = list(islice(batches, 2))
    if len(first) == 1 and _fits_inline(first[0]):
        texts = (printable(array).cast(pa.string()).to_pylist() for array in first[0].columns)
        arrays = ", ".join(f"{array_literal(each)}::text[]" for each in texts)
        typed = ", ".join(f"k{i}::{c.declared} AS {quote(c.name)}" for i, c in enumerate(columns))
        parts = ", ".join(f"k{index}" for index in range(len(columns)))
        yield f"(SELECT {typed} FROM unnest({arrays}) u ({parts}))"
        return
    names = ", ".join(quote(column.name) for column in columns)
    connection.execute(
        f"CREATE TEMPORARY TABLE _transfer_doomed AS SELECT {names} FROM {relation.sql} LIMIT 0"
    )
    load = "COPY pg_temp._transfer_doomed FROM STDIN (FORMAT csv)"
    copy_in(connection, load, map(to_csv, chain(first, batches)))
    connection.execute("ANALYZE pg_temp._transfer_doomed")
    yield "pg_temp._transfer_doomed"
    connection.execute("DROP TABLE pg_temp._transfer_doomed")


def _fits_inline(batch: pa.RecordBatch) -> bool:
    return batch.nbytes <= _MOST_INLINE_BYTES and not any(a.null_count for a in batch.columns)
