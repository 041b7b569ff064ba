"""DuckDB as a source. While any process reads the file none can write it, which makes a snapshot."""

from typing import ClassVar
from uuid import uuid4

from transfer.arrow.batches import Batches
from transfer.engines.contracts.base import Options
from transfer.engines.contracts.feed import WatermarkColumn
from transfer.engines.contracts.source import Choose, Reader, ReflectsConstraints, Source
from transfer.engines.duckdb import structure
from transfer.engines.duckdb.database import IN_FILE, Connection
from transfer.engines.sql.connections import closed_on_error
from transfer.engines.sql.dialect import literal, quote
from transfer.engines.sql.splitting import by_position, even_bounds, range_filter
from transfer.engines.sql.watermark import at_or_past, earliest_now, not_future
from transfer.errors import Failed
from transfer.job.urls import Endpoint
from transfer.model.plan import Locking
from transfer.model.structure import Structure
from transfer.model.tables import Size, Span, Split, Table, TableName
from transfer.model.types import Kind
from transfer.safety.evidence import SourceEvidence, TableEvidence

_TABLES = f"""
    SELECT schema_name, table_name, schema_name = 'main', false FROM duckdb_tables() WHERE {IN_FILE}
    UNION ALL
    SELECT schema_name, view_name, schema_name = 'main', true FROM duckdb_views() WHERE {IN_FILE}"""


class DuckdbSource(Source):
    locks: ClassVar = dict.fromkeys(
        Locking, "No other process can write to the file while it is read."
    )

    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self._path, self._options = endpoint.path, options

    def open_snapshot(self, choose: Choose, locking: Locking) -> "DuckdbSnapshot":
        if not self._path.is_file():
            raise Failed(f"The source file {self._path} does not exist.")
        users = self._options.workers + 1
        connection = Connection.open("source", self._path, False, self._options, users)
        with closed_on_error(connection):
            return DuckdbSnapshot(connection, str(self._path), choose)


class DuckdbSnapshot(ReflectsConstraints, WatermarkColumn):
    def __init__(self, connection: Connection, database_id: str, choose: Choose) -> None:
        self._connection, self.database_id = connection, database_id
        names = choose([TableName(*row) for row in connection.execute(_TABLES)])
        self._tables = {name: connection.table(name) for name in names}
        tables = tuple(TableEvidence.of(t) for t in self._tables.values())
        others = structure.other_objects(connection, {name.name for name in names})
        self.evidence = SourceEvidence(uuid4().hex, database_id, tables, left_behind=others)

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
        names = [column.name.lower() for column in self._tables[table.name].columns]
        if table.name.is_view or "rowid" in names:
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
        return by_position(last + 1, chunk_rows)

    def reader(self, raw: bool) -> "DuckdbReader":
        return DuckdbReader(self._connection)

    def max_value(self, table: Table, column: str) -> str | None:
        name, kind = quote(column), table.column(column).type.kind
        local = f"TIMESTAMP '{earliest_now()}'"
        clocks = {Kind.TIMESTAMPTZ: "now()", Kind.TIMESTAMP: local, Kind.DATE: f"{local}::DATE"}
        past = not_future(name, clocks.get(kind))
        if kind in (Kind.TEXT, Kind.OTHER):
            past = f"coalesce(TRY_CAST({name}::VARCHAR AS TIMESTAMP) <= {local}, true)"
        query = f"SELECT max({name})::VARCHAR FROM {self._connection.relation(table.name)}"
        mark: str | None = self._connection.execute(f"{query} WHERE {past}")[0][0]
        return mark

    def since_filter(self, table: Table, column: str, mark: str) -> str:
        return at_or_past(quote(column), literal(mark))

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
        where = range_filter(span, lambda op, bound: f"{key} {op} {int(bound[0])}", table.where)
        return self._connection.read(table, where)
