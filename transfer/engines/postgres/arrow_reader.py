"""Reading rows as Arrow through ADBC, and undoing what ADBC does to extreme values."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.compute as pc
from adbc_driver_postgresql import StatementOptions, dbapi

from transfer.engines import values
from transfer.engines.dialect import quote
from transfer.engines.postgres import columnar
from transfer.engines.postgres.connection import Server
from transfer.engines.protocols import BATCH_BYTES, Batches
from transfer.model.tables import Column, Table
from transfer.model.types import Kind

# ADBC moves dates from PostgreSQL's epoch (2000) to Arrow's (1970) and lets the sum wrap around.
# Infinities, and the last thirty years before 294277, so land below the earliest real value.
_EARLIEST_DAY = -2_440_588
_DAY = 86_400_000_000
_EPOCHS = {
    Kind.DATE: (pa.int32(), 1, values.INFINITE_DAYS),
    Kind.TIMESTAMP: (pa.int64(), _DAY, values.INFINITE_MICROSECONDS),
    Kind.TIMESTAMPTZ: (pa.int64(), _DAY, values.INFINITE_MICROSECONDS),
}


class ArrowReader:
    def __init__(self, server: Server) -> None:
        self._server = server
        try:
            self._connection = dbapi.connect(server.dsn, autocommit=True)
        except dbapi.Error as error:
            raise server.explain_connect(error) from None
        self.execute(server.set_up)

    @contextmanager
    def _cursor(self) -> Iterator[dbapi.Cursor]:
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except (dbapi.Error, OSError, pa.ArrowException) as error:
            message = " ".join(str(error).partition("Query was:")[0].split())
            message = message.rpartition("ERROR: ")[2].partition(" SQLSTATE")[0]
            raise self._server.explain(getattr(error, "sqlstate", None), message) from None

    def execute(self, sql: str) -> None:
        with self._cursor() as cursor:
            cursor.executescript(sql)

    def read(self, table: Table, rows: str) -> Batches:
        """`rows` is what follows FROM."""
        selected = [expression(column) for column in table.columns]
        guards = []
        for index, column in enumerate(table.columns):
            if column.type.kind is Kind.INTERVAL:
                bad = f"abs(date_part('hour', {quote(column.name)})) > {values.MOST_INTERVAL_HOURS}"
                selected[index] = f"CASE WHEN NOT {bad} THEN {selected[index]} END"
                guards.append(f"WHEN {bad} THEN {index}")
        if guards:
            selected.append(f"CASE {' '.join(guards)} END")
        for arrays in self._fetch(f"SELECT {', '.join(selected)} FROM {rows}"):
            if guards:
                values.raise_flagged(table, arrays, arrays.pop(), values.INTERVAL_TOO_LONG)
            yield _batch(table, arrays)

    def read_fast(self, table: Table, rows: str, habits: columnar.Habits) -> Batches:
        if habits.unpackable or (batch := self.read_packed(table, rows, habits)) is None:
            habits.unpackable = True
            yield from self.read(table, rows)
        else:
            yield batch

    def read_packed(
        self, table: Table, rows: str, habits: columnar.Habits
    ) -> pa.RecordBatch | None:
        """All the rows at once, or None if they are too many, too wide or of the wrong types."""
        expressions = [expression(column) for column in table.columns]
        while query := columnar.query(table, expressions, rows, habits.with_nulls):
            [result] = [arrays for arrays in self._fetch(query) if len(arrays[0])]
            if not (short := columnar.unforeseen_nulls(table, result)):
                arrays = columnar.unpack(table, result)
                return None if arrays is None else _batch(table, arrays)
            habits.with_nulls |= short
        return None

    def _fetch(self, query: str) -> Iterator[list[pa.Array]]:
        with self._cursor() as cursor:
            size = {StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(BATCH_BYTES)}
            cursor.adbc_statement.set_options(**size)
            cursor.execute(query)
            for batch in cursor.fetch_record_batch():
                yield batch.columns

    def close(self) -> None:
        with suppress(dbapi.Error):
            self._connection.close()


def _batch(table: Table, arrays: list[pa.Array]) -> pa.RecordBatch:
    for index, column in enumerate(table.columns):
        if column.type.kind in _EPOCHS:
            arrays[index] = _unwrapped(table, arrays, index)
    return values.conform(table, arrays)


def expression(column: Column) -> str:
    name = quote(column.name)
    match column.type.kind:
        case Kind.DECIMAL:
            # ADBC would make text of it anyway, and more slowly than the server does.
            return f"{name}::text" if column.native else f"{name}::numeric::text"
        case Kind.TEXT | Kind.JSON | Kind.OTHER:
            # A cast to text would strip the padding of a char(n).
            padded = column.native == "bpchar" or (column.native or "").startswith("character(")
            if padded and not (column.native or "").endswith("]"):
                return f"textin(bpcharout({name}))"
            return f"{name}::text"
        case Kind.INTEGER if column.type.size == 64 and column.type.unsigned:
            return f"{name}::text"
        case Kind.INTEGER if (column.native or "").startswith("numeric"):
            return f"{name}::bigint"
    return name if column.native == column.declared else f"{name}::{column.native}"


def _unwrapped(table: Table, arrays: list[pa.Array], index: int) -> pa.Array:
    column, array = table.columns[index], arrays[index]
    integer, day, infinite = _EPOCHS[column.type.kind]
    numbers = array.view(integer)
    least, most = (extreme.as_py() for extreme in pc.min_max(numbers).values())
    if least is None or (least >= _EARLIEST_DAY * day and most < infinite):
        return array
    minus = -infinite - 1 + columnar.DAYS_APART * day
    is_minus, is_plus = pc.equal(numbers, minus), pc.equal(numbers, minus - 1)
    outside = pc.or_(pc.less(numbers, _EARLIEST_DAY * day), pc.equal(numbers, infinite))
    too_late = pc.and_not(outside, pc.or_(is_minus, is_plus))
    if (row := pc.index(too_late, True).as_py()) >= 0:
        why = "the target's timestamps end in the year 294247"
        raise values.bad_value(table, arrays, column, row, why)
    numbers = pc.if_else(is_minus, pa.scalar(-infinite, integer), numbers)
    return pc.if_else(is_plus, pa.scalar(infinite, integer), numbers).view(array.type)
