"""DuckDB as a target. Its file lock keeps a second runner out; workers are threads of the first."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any

import duckdb
import pyarrow as pa

from transfer.engines import embedded, values
from transfer.engines import embedded_types as types
from transfer.engines.dialect import Dialect, qualified, quote
from transfer.engines.duckdb.builder import DuckdbBuilder
from transfer.engines.duckdb.database import Connection
from transfer.engines.protocols import Batches, Existing, Options, Written
from transfer.engines.sql_tables import SqlTables
from transfer.errors import Failed
from transfer.job.urls import Endpoint
from transfer.model.plan import Tally
from transfer.model.tables import LEDGER_PREFIX, Table, TableName
from transfer.model.types import ALIKE_IF_EQUAL, DataType

_WIDE_ROW_BYTES, _ROOM_BYTES = 32 << 10, 64 << 20
# A hash table takes many times the room of the keys in it.
_DOOMED_BYTES = 4 << 20
_HERE = "WHERE database_name = current_database()"
_OBJECTS = f"""
    SELECT schema_name, table_name, NULL FROM duckdb_tables() {_HERE}
    UNION ALL SELECT schema_name, table_name, 'trigger ' || trigger_name
    FROM duckdb_triggers() {_HERE}
    UNION ALL SELECT schema_name, unnest([table_name, referenced_table]),
        'foreign key ' || constraint_name
    FROM duckdb_constraints() {_HERE} AND constraint_type = 'FOREIGN KEY'"""
_VIEWS = f"SELECT schema_name, view_name FROM duckdb_views() {_HERE}"


class DuckdbDialect(Dialect):
    ignores_case = True
    # Its index would have to fit in memory, and adds about 40% to a load.
    builds_keys = False
    has_checksum = True
    builder_class = DuckdbBuilder
    find_schema = Dialect.find_schema + " AND catalog_name = current_database()"

    def __init__(self, catalog: str) -> None:
        self._catalog = quote(catalog)

    def choose(self, wanted: DataType, in_key: bool) -> tuple[str, DataType]:
        spelled = types.from_model(wanted)
        return spelled, types.to_model(spelled)

    def qualified(self, name: TableName) -> str:
        # A schema may share its name with the file, which makes two-part names ambiguous.
        return f"{self._catalog}.{qualified(name)}"

    def create_schema(self, schema: str) -> str:
        return f"CREATE SCHEMA IF NOT EXISTS {self._catalog}.{quote(schema)}"


class DuckdbTarget:
    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self._path, self._options = endpoint.path, options
        self._turn, self._opening = Lock(), Lock()
        self._sessions: list[DuckdbSession] = []
        self._role = endpoint.role

    def connect(self, run: str, write: bool) -> "DuckdbSession":
        if not self._path.parent.is_dir():
            raise Failed(f"The target's folder {self._path.parent} does not exist.")
        if not write and not self._path.exists():
            # Named as the file would be, so that `plan` shows the statements that would be run.
            nothing, name = embedded.open_database(":memory:", False), quote(self._path.stem)
            with suppress(duckdb.Error):
                nothing.execute(f"ATTACH ':memory:' AS {name}; USE {name}")
            return DuckdbSession(self._path, Connection(nothing, "the target"), self._turn)
        with self._opening:
            self._sessions = [session for session in self._sessions if not session.closed]
            users = len(self._sessions) + 1
            connection = Connection.open(self._role, self._path, write, self._options, users)
            self._sessions.append(DuckdbSession(self._path, connection, self._turn))
            return self._sessions[-1]

    @contextmanager
    def console(self) -> Iterator[Callable[[str], None]]:
        connection = Connection.open(self._role, self._path, True, self._options, 1)

        def run(text: str) -> None:
            connection.memory.lift()
            connection.execute("RESET threads")
            connection.execute(text)
            with embedded.explained(connection.what):
                connection.database.commit()

        with closing(connection):
            yield run

    def evict(self, run: str) -> None:
        """Whoever can open the file is its only writer."""


class DuckdbSession(SqlTables):
    default_schema = "main"

    def __init__(self, path: Path, connection: Connection, turn: Lock) -> None:
        self._turn, self._has_turn, self.closed = turn, False, False
        self._deleted, self._roomy = 0, False
        self._connection, self.place = connection, str(path)
        self._database, self._what = connection.database, connection.what
        self.dialect: Dialect = DuckdbDialect(connection.catalog)

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, parameters)

    @contextmanager
    def _incoming(self, table: Table, rows: pa.Table) -> Iterator[None]:
        with embedded.explained(self._what), embedded.incoming(self._database, rows):
            self._connection.memory.fit_columns(table)
            yield

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._deleted, self._roomy = 0, False
        self.execute("BEGIN")
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(Failed):
                self.execute("ROLLBACK")
            raise
        finally:
            if self._has_turn:
                self._has_turn = False
                self._turn.release()
        if self._roomy:
            self._connection.memory.settle(checkpoint=True)

    def inspect(self, name: TableName) -> Existing | None:
        place, relation = (name.schema.lower(), name.name.lower()), self.dialect.qualified(name)
        if (found := self._connection.listed(_OBJECTS).get(place)) is None:
            # Listing the views is slow the first time, and the ledger is never one.
            if not name.name.startswith(LEDGER_PREFIX) and place in self._connection.listed(_VIEWS):
                return Existing(Table(name, ()), relation, unfit="it is a view")
            return None
        rules = ", ".join(dict.fromkeys(rule for (rule,) in found if rule))
        return Existing(self._connection.table(name), relation, rules or None)

    def write(self, table: Table, batches: Iterable[pa.RecordBatch]) -> Written:
        names = self.dialect.names(column.name for column in table.columns)
        insert = (
            f"INSERT INTO {self.dialect.qualified(table.name)} ({names}) FROM {embedded.INCOMING}"
        )
        stored = ", ".join(f"c{i}::{column.declared}" for i, column in enumerate(table.columns))
        summed = f"SELECT sum(hash({stored})), txid_current() FROM {embedded.INCOMING}"
        tally, size, transaction = Tally(), 0, None
        for piece in embedded.pieces(batches):
            if piece.nbytes > _WIDE_ROW_BYTES * len(piece):
                self._one_at_a_time()
                if size > _ROOM_BYTES:
                    self._connection.memory.lift()
            with self._incoming(table, piece):
                try:
                    [(checksum, transaction)] = self.execute(summed)
                except Failed:
                    self._name_the_value(table, piece)
                    raise
                tally += Tally(self.execute(insert)[0][0], checksum or 0)
            size += piece.get_total_buffer_size()
        return Written(tally, size, str(transaction or self.execute("SELECT txid_current()")[0][0]))

    def _one_at_a_time(self) -> None:
        """Wide rows then each get a checkpoint, and so a small row group, of their own."""
        if not self._has_turn:
            self._turn.acquire()
            self._has_turn = True

    def _name_the_value(self, table: Table, piece: pa.Table) -> None:
        """DuckDB's JSON, for one, is stricter than other engines', and its error names no row."""
        with closing(embedded.open_database(":memory:", False, threads=1)) as apart:
            for index, column in enumerate(table.columns):
                lost = f"c{index} IS NOT NULL AND TRY_CAST(c{index} AS {column.declared}) IS NULL"
                with embedded.explained(self._what), embedded.incoming(apart, piece):
                    flags = apart.execute(f"SELECT {lost} FROM {embedded.INCOMING}").fetchall()
                if (True,) in flags:
                    why = f"DuckDB's {column.declared} cannot hold the value"
                    raise values.bad_value(table, piece.columns, column, flags.index((True,)), why)

    def delete(self, table: Table, batches: Iterable[pa.RecordBatch]) -> Tally:
        given = list(enumerate(table.identifying.columns))
        ours = [(f"t.{quote(column.name)}", column) for _, column in given]
        theirs = [(f"c{index}::{column.declared}", column) for index, column in given]
        # Bare columns let DuckDB skip the row groups that hold none of the keys.
        if all(types.to_model(c.declared).kind in ALIKE_IF_EQUAL for _, c in given):
            pairs = [(a, b) for (a, _), (b, _) in zip(ours, theirs, strict=True)]
        else:
            pairs = [(embedded.exact_bytes(ours), embedded.exact_bytes(theirs))]
        selected = ", ".join(f"{b} AS k{index}" for index, (_, b) in enumerate(pairs))
        same = " AND ".join(f"{a} IS NOT DISTINCT FROM d.k{i}" for i, (a, _) in enumerate(pairs))
        rows = (
            f"FROM {self.dialect.qualified(table.name)} t WHERE EXISTS"
            f" (FROM (SELECT {selected} FROM {embedded.INCOMING}) d WHERE {same})"
        )
        names, tally = self.dialect.names(column.name for column in table.columns), Tally()
        for piece in embedded.pieces(batches, _DOOMED_BYTES):
            with self._incoming(table, piece):
                [(found, checksum)] = self.execute(f"SELECT count(*), sum(hash({names})) {rows}")
                if found:
                    self._deleted += found
                    self._roomy |= self._connection.memory.fit_deleted(self._deleted)
                    tally += Tally(self.execute(f"DELETE {rows}")[0][0], checksum)
        return tally

    def read(self, table: Table) -> Batches:
        return self._connection.read(table, table.where or "true")

    def tally(self, table: Table, checksum: bool) -> Tally:
        names = self.dialect.names(column.name for column in table.columns)
        total = f"coalesce(sum(hash({names})), 0)" if checksum else "0"
        relation = self.dialect.qualified(table.name)
        with embedded.explained(self._what):
            self._connection.memory.fit_columns(table)
        return Tally(*self.execute(f"SELECT count(*), {total} FROM {relation}")[0])

    def close(self) -> None:
        self.closed = True
        self._connection.close()
