"""DuckDB as a source. While any process reads the file none can write it: that is the view."""

from contextlib import ExitStack, closing
from typing import ClassVar
from uuid import uuid4

from transfer.arrow import duckdb as local_duckdb
from transfer.arrow.batches import Batches
from transfer.engines.contracts.base import Options
from transfer.engines.contracts.feed import WatermarkColumn
from transfer.engines.contracts.source import Choose, Reader, ReflectsConstraints, Source
from transfer.engines.duckdb import structure
from transfer.engines.duckdb.database import Connection
from transfer.engines.sql.dialect import quote
from transfer.engines.sql.splitting import even_bounds
from transfer.errors import Failed
from transfer.job.urls import Endpoint
from transfer.model.plan import Locking
from transfer.model.structure import Structure
from transfer.model.tables import Size, Span, Split, Table, TableName
from transfer.model.types import Kind
from transfer.safety.evidence import SourceEvidence, TableEvidence

_TABLES = """
    SELECT schema_name, table_name, schema_name = 'main', false FROM duckdb_tables()
    WHERE database_name = current_database()
    UNION ALL SELECT schema_name, view_name, schema_name = 'main', true FROM duckdb_views()
    WHERE database_name = current_database()"""


class DuckdbSource(Source):
    locks: ClassVar = dict.fromkeys(
        Locking, "No other process can write to the file while it is read."
    )

    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self._path, self._options = endpoint.path, options

    def open_snapshot(self, choose: Choose, locking: Locking) -> "DuckdbSnapshot":
        if not self._path.is_file():
            raise Failed(f"The source file {self._path} does not exist.")
        with ExitStack() as on_error:
            connection = Connection.open(
                "source", self._path, False, self._options, self._options.workers + 1
            )
            on_error.enter_context(closing(connection))
            snapshot = DuckdbSnapshot(connection, str(self._path), choose)
            on_error.pop_all()
        return snapshot


class DuckdbSnapshot(ReflectsConstraints, WatermarkColumn):
    def __init__(self, connection: Connection, place: str, choose: Choose) -> None:
        self._connection, self.database_id = connection, place
        names = choose([TableName(*row) for row in connection.execute(_TABLES)])
        self._tables = {name: connection.table(name) for name in names}
        tables = tuple(TableEvidence.of(t) for t in self._tables.values())
        others = structure.other_objects(connection, {name.name for name in names})
        self.evidence = SourceEvidence(uuid4().hex, place, tables, left_behind=others)

    def structure(self, name: TableName) -> Structure:
        return structure.structure(self._connection, self._tables[name])

    def describe(self, name: TableName) -> tuple[Table, Size]:
        relation = self._connection.relation(name)
        [(rows,)] = self._connection.execute(f"SELECT count(*) FROM {relation}")
        widths = self._connection.execute(
            f"SELECT coalesce(avg(strlen(COLUMNS(*)::VARCHAR)), 0) FROM (FROM {relation} LIMIT 200)"
        )
        return self._tables[name], Size(rows, round(rows * sum(widths[0])))

    def split(self, table: Table, size: Size, chunk_rows: int) -> Split:
        if table.name.is_view or any(
            column.name.lower() == "rowid" for column in self._tables[table.name].columns
        ):
            return Split()
        relation = self._connection.relation(table.name)
        # A range of a key is found quickly only if the rows are stored in about that order.
        if len(table.key) == 1 and table.column(table.key[0]).type.kind is Kind.INTEGER:
            key = quote(table.key[0])
            [(low, high, ordered)] = self._connection.execute(
                f"SELECT min({key}), max({key}), corr({key}, rowid) > 0.9 FROM {relation}"
            )
            if ordered and (bounds := even_bounds(low, high, size.rows, chunk_rows)) is not None:
                return Split(table.key, bounds)
        [(last,)] = self._connection.execute(f"SELECT coalesce(max(rowid), 0) FROM {relation}")
        return Split((), even_bounds(0, last, last, chunk_rows) or ())

    def reader(self, raw: bool) -> "DuckdbReader":
        return DuckdbReader(self._connection)

    def max_value(self, table: Table, column: str) -> str | None:
        name, kind = quote(column), table.column(column).type.kind
        local = f"TIMESTAMP '{local_duckdb.earliest_now()}'"
        if kind is Kind.TIMESTAMPTZ:
            past = f"{name} <= now()"
        elif kind in (Kind.DATE, Kind.TIMESTAMP):
            past = f"{name} <= {local}{'::DATE' if kind is Kind.DATE else ''}"
        elif kind in (Kind.TEXT, Kind.OTHER):
            past = f"coalesce(TRY_CAST({name}::VARCHAR AS TIMESTAMP) <= {local}, true)"
        else:
            past = "true"
        rows = f"{self._connection.relation(table.name)} WHERE {past}"
        mark: str | None = self._connection.execute(f"SELECT max({name})::VARCHAR FROM {rows}")[0][
            0
        ]
        return mark

    def since_filter(self, table: Table, column: str, mark: str) -> str:
        text = mark.replace("'", "''")
        return f"({quote(column)} >= '{text}' OR {quote(column)} IS NULL)"

    def open_transactions(self) -> None:
        return None

    def alive(self) -> bool:
        return True

    def close(self) -> None:
        self._connection.close()


class DuckdbReader(Reader):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def read(self, table: Table, span: Span) -> Batches:
        key = quote(span.by[0]) if span.by else "rowid"
        sides = ((">=", span.low), ("<", span.high))
        where = " AND ".join(f"{key} {op} {int(bound[0])}" for op, bound in sides if bound)
        return self._connection.read(table, f"{where or True} AND {table.where or True}")
