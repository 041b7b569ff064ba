"""SQLite as a target. It has one writer at a time, which is also what makes the epoch check safe."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from threading import Lock
from typing import Any

import pyarrow as pa

from transfer.engines import embedded
from transfer.engines.dialect import Dialect, quote
from transfer.engines.protocols import Batches, Existing, Options, Written
from transfer.engines.sql_tables import SqlTables
from transfer.engines.sqlite.builder import SqliteBuilder
from transfer.engines.sqlite.database import Connection, explained, qualified
from transfer.errors import Failed, TransferError
from transfer.job import file_errand
from transfer.job.database_files import in_child
from transfer.job.urls import Endpoint
from transfer.model.plan import Tally
from transfer.model.tables import Column, Table, TableName
from transfer.model.types import BIGINT, DOUBLE, OTHER, TEXT, DataType, Kind

# A double holds any decimal of up to this many digits so that it prints back the same.
_EXACT_DIGITS = 15
# Text in ISO form, under the names that SQLite's drivers know.
_TIMES = {
    Kind.DATE: "DATE",
    Kind.TIME: "TIME",
    Kind.TIMESTAMP: "DATETIME",
    Kind.TIMESTAMPTZ: "DATETIME",
}
_PLAIN = {Kind.BOOLEAN: "BOOLEAN", Kind.FLOAT: "REAL", Kind.BINARY: "BLOB"}


def _stored_as(declared: str) -> DataType:
    """What a column keeps unaltered, given the affinity that its declared type implies."""
    declared = declared.upper()
    if decimal := re.fullmatch(r"(?:DECIMAL|NUMERIC) *\( *(\d+) *, *(\d+) *\)", declared):
        digits, scale = map(int, decimal.groups())
        return DataType(Kind.DECIMAL, digits, scale) if scale <= digits <= _EXACT_DIGITS else OTHER
    for pattern, found in (
        ("^SMALLINT$", DataType(Kind.INTEGER, 16)),
        ("INT", BIGINT),
        ("CHAR|CLOB|TEXT", TEXT),
        ("BLOB", DataType(Kind.BINARY)),
        ("REAL|FLOA|DOUB", DOUBLE),
        ("^BOOL", DataType(Kind.BOOLEAN)),
    ):
        if re.search(pattern, declared):
            return found
    return OTHER


class SqliteDialect(Dialect):
    max_columns = 2000
    ignores_case = True
    has_schemas = False
    # A primary key can only be declared with its table.
    builds_keys = False
    declares_keys = True
    builder_class = SqliteBuilder
    floats_are_ieee = False

    def choose(self, wanted: DataType, in_key: bool) -> tuple[str, DataType]:
        if wanted.kind in _TIMES:
            return _TIMES[wanted.kind], TEXT
        declared = _PLAIN.get(wanted.kind, "TEXT")
        if wanted.kind is Kind.INTEGER and wanted.integer_range[1] < 2**63:
            small = wanted.integer_range[1] < 2**15 and not in_key
            declared = "SMALLINT" if small else "INTEGER"
        if wanted.kind is Kind.DECIMAL and (wanted.size or 0) <= _EXACT_DIGITS:
            declared = f"DECIMAL({wanted.size},{wanted.scale})"
        return declared, _stored_as(declared)

    def qualified(self, name: TableName) -> str:
        return qualified(name)

    def create_table(self, table: Table) -> str:
        parts = SqliteBuilder(self).definitions(table)
        return f"CREATE TABLE {self.qualified(table.name)} ({', '.join(parts)})"

    def add_column(self, table: Table, column: Column) -> list[str] | None:
        return None if column.generated else super().add_column(table, column)

    def alter_column(self, table: Table, old: Column, new: Column) -> list[str] | None:
        return None


class SqliteTarget:
    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self._path, self._options, self._turn = endpoint.path, options, Lock()

    def connect(self, run: str, write: bool) -> "SqliteSession":
        if not self._path.parent.is_dir():
            raise Failed(f"The target's folder {self._path.parent} does not exist.")
        # Even to read it is opened for writing, or a crash's journal could not be rolled back.
        mode = "rwc" if write else "rw" if self._path.exists() else "memory"
        connection = Connection(self._path, mode, self._options.lock_timeout, "target")
        if not write:
            connection.script("PRAGMA query_only = ON; BEGIN")
        return SqliteSession(connection, self._turn)

    @contextmanager
    def console(self) -> Iterator[Callable[[str], None]]:
        def run(text: str) -> None:
            # Only the standard library's driver takes a whole script, and it is another library.
            timeout = self._options.lock_timeout
            with explained(self._path, "target"):
                in_child(file_errand.run_sqlite_script, str(self._path), text, timeout)

        yield run

    def evict(self, run: str) -> None:
        """A runner frozen in mid-transaction keeps the file's lock, and so cannot be replaced."""


class SqliteSession(SqlTables):
    dialect: Dialect = SqliteDialect()
    default_schema = "main"

    def __init__(self, connection: Connection, turn: Lock) -> None:
        self._connection, self._turn, self.place = connection, turn, str(connection.path)
        self._open: ExitStack | None = None
        self._begun = False

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with ExitStack() as self._open:
            try:
                yield
                self.execute("COMMIT")
            except BaseException:
                if self._begun:
                    with suppress(TransferError):
                        self._connection.script("ROLLBACK")
                raise
            finally:
                self._open, self._begun = None, False

    def _begin(self) -> None:
        """As late as can be, so that a worker reads its chunk while another writes."""
        if self._open and not self._begun:
            # Workers queue here. In SQLite's own lock they would poll, and one could starve.
            self._open.enter_context(self._turn)
            self._connection.script("BEGIN IMMEDIATE")
            self._begun = True

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        self._begin()
        return self._connection.query(sql, parameters)

    def inspect(self, name: TableName) -> Existing | None:
        listed = "SELECT type, name FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE"
        objects = self.execute(listed, [name.name])
        if not objects:
            return None
        table, relation = self._connection.table(name), self.dialect.qualified(name)
        columns = tuple(replace(c, type=_stored_as(c.declared)) for c in table.columns)
        # Foreign keys are off unless a connection asks for them. Triggers cannot be turned off.
        rules = ", ".join(f"trigger {trigger}" for kind, trigger in objects if kind == "trigger")
        unfit = "it is a view" if any(kind == "view" for kind, _ in objects) else None
        needed = 'SELECT name FROM pragma_table_info(?) WHERE "notnull" AND dflt_value IS NULL AND NOT pk'
        required = tuple(column for (column,) in self.execute(needed, [name.name]))
        return Existing(
            replace(table, columns=columns), relation, rules or None, unfit, required=required
        )

    def _insert(self, into: str, table: Table, batches: Iterable[pa.RecordBatch]) -> Written:
        names = self.dialect.names(column.name for column in table.columns)
        # OR ABORT overrides a table's own ON CONFLICT IGNORE or REPLACE, which would lose rows.
        insert = (
            f"INSERT OR ABORT INTO {into} ({names}) VALUES ({', '.join('?' * len(table.columns))})"
        )
        rows = size = 0
        for piece in embedded.pieces(filter(len, batches)):
            self._begin()
            arrays = [
                a.cast(pa.string()) if pa.types.is_decimal(a.type) else a for a in piece.columns
            ]
            self._connection.insert(insert, pa.Table.from_arrays(arrays, piece.schema.names))
            rows, size = rows + len(piece), size + piece.get_total_buffer_size()
        return Written(Tally(rows), size, None)

    def write(self, table: Table, batches: Iterable[pa.RecordBatch]) -> Written:
        return self._insert(self.dialect.qualified(table.name), table, batches)

    def delete(self, table: Table, batches: Iterable[pa.RecordBatch]) -> Tally:
        table = table.identifying
        relation, names = self.dialect.qualified(table.name), [quote(c.name) for c in table.columns]
        self.execute(
            f"CREATE TEMP TABLE doomed AS SELECT {', '.join(names)} FROM {relation} LIMIT 0"
        )
        self._insert("temp.doomed", table, batches)
        self.execute(f"CREATE INDEX temp.doomed_rows ON doomed ({', '.join(names)})")
        same = " AND ".join(f"d.{name} IS t.{name} COLLATE BINARY" for name in names)
        rows = f"EXISTS (SELECT 1 FROM temp.doomed d WHERE {same})"
        if table.key and not any(column.nullable for column in table.columns):
            # Only this form goes by the key's index, and does not scan the table.
            rows = f"({', '.join(names)}) IN (SELECT * FROM temp.doomed) AND {rows}"
        self.execute(f"DELETE FROM {relation} AS t WHERE {rows}")
        deleted: int = self.execute("SELECT changes()")[0][0]
        self.execute("DROP TABLE temp.doomed")
        return Tally(deleted)

    def read(self, table: Table) -> Batches:
        # What came as another engine's text is plain text here, not a mixture to be quoted.
        columns = tuple(
            replace(c, type=TEXT) if c.type.kind is Kind.OTHER else c for c in table.columns
        )
        return self._connection.read(replace(table, columns=columns), table.where or "1", ())

    def tally(self, table: Table, checksum: bool) -> Tally:
        return Tally(
            self.execute(f"SELECT count(*) FROM {self.dialect.qualified(table.name)}")[0][0]
        )

    def close(self) -> None:
        self._connection.close()
