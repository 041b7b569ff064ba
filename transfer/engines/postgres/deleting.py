"""Deleting exactly the given rows from a target table."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import pyarrow as pa

from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.copy.csv_rows import printable, to_csv
from transfer.engines.postgres.copy.stream import copy_in
from transfer.engines.postgres.driver.connection import Connection
from transfer.engines.postgres.keys import as_rows
from transfer.engines.sql.dialect import quote
from transfer.model.plan import RowTotals
from transfer.model.tables import Column, Table
from transfer.model.types import ALIKE_IF_EQUAL

_MAX_INLINE_BYTES = 1 << 20


def delete(
    connection: Connection, relation: Relation, table: Table, batches: Iterable[pa.RecordBatch]
) -> RowTotals:
    columns = [relation.table.column(column.name) for column in table.identifying.columns]
    plain = [c for c in columns if c.type.kind in ALIKE_IF_EQUAL and not c.nullable]
    # A key's own equality lets its index be used. As text, every type has one, and it is exact.
    direct = [quote(c.name) for c in columns if c in plain or c.name in relation.table.key]
    same = [f"t.{name} = d.{name}" for name in direct]
    if others := [quote(c.name) for c in columns if c not in plain]:
        ours, theirs = (", ".join(f"{side}.{name}" for name in others) for side in "td")
        same.append(f'ROW({ours})::text COLLATE "C" = ROW({theirs})::text COLLATE "C"')
    indexed = set(relation.table.key) == {column.name for column in columns}
    totals = RowTotals()
    for to_delete in _rows_to_delete(connection, relation, columns, iter(batches), indexed):
        rows = f"USING {to_delete} d WHERE {' AND '.join(same)}"
        if indexed and len(columns) == 1 and plain:
            # This makes one pass along the index, in place of a descent for each key.
            rows = f"WHERE {quote(columns[0].name)} = ANY(ARRAY(SELECT * FROM {to_delete} d))"
        [(count, checksum)] = connection.execute(
            f"WITH gone AS (DELETE FROM {relation.sql} t {rows} RETURNING t.xmin AS writer)"
            " SELECT count(*), coalesce(sum(writer::text::int8), 0) FROM gone"
        )
        totals += RowTotals(count, int(checksum))
    return totals


def _rows_to_delete(
    connection: Connection,
    relation: Relation,
    columns: list[Column],
    batches: Iterator[pa.RecordBatch],
    indexed: bool,
) -> Iterator[str]:
    """Yields relations. A temporary table spares scans, but one each round would bloat the catalogs."""
    first = list(islice(batches, 2))
    if indexed or (len(first) < 2 and all(map(_fits_inline, first))):
        for batch in chain(first, batches):
            texts = [printable(array).cast(pa.string()) for array in batch.columns]
            keys = pa.record_batch(texts, names=[f"k{index}" for index in range(len(texts))])
            yield f"(SELECT * FROM {as_rows(columns, keys)})"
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
    return batch.nbytes <= _MAX_INLINE_BYTES and not any(a.null_count for a in batch.columns)
