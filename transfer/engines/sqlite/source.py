"""SQLite as a source: one connection, in one transaction, feeds every worker."""

import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar
from uuid import uuid4

from transfer.engines.dialect import quote
from transfer.engines.one_reader import OneReader
from transfer.engines.protocols import Batches, Choose, Options
from transfer.engines.splitting import even_bounds, walk_bounds
from transfer.engines.sqlite import structure, types
from transfer.engines.sqlite.database import Connection, explained, groups, qualified, width
from transfer.errors import Failed
from transfer.job import file_errand
from transfer.job.database_files import OpenHere, in_child
from transfer.job.urls import Endpoint
from transfer.model.plan import Locking
from transfer.model.structure import Structure
from transfer.model.tables import Bound, Column, Size, Span, Split, Table, TableName
from transfer.model.types import DataType, Kind
from transfer.safety.evidence import SourceEvidence, TableEvidence

# A virtual table's rows are kept in its shadow tables, or outside the file.
_TABLES = """
    SELECT name, wr, type = 'view' FROM pragma_table_list
    WHERE schema = 'main' AND type IN ('table', 'view') AND substr(name, 1, 7) <> 'sqlite_'"""


class SqliteSource:
    locks: ClassVar = {
        Locking.SNAPSHOT: "In WAL mode, a read transaction that blocks nobody. Otherwise writers"
        " wait while the file is copied, and the copy is read."
    }

    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self._path, self._options = endpoint.path, options

    def open_view(self, choose: Choose, locking: Locking) -> "SqliteView":
        if not self._path.is_file():
            raise Failed(f"The source file {self._path} does not exist.")
        with ExitStack() as cleanup, explained(self._path):
            connection = self._connect(locking, cleanup)
            cleanup.callback(connection.close)
            if locking is not Locking.NO_LOCK:
                connection.script("BEGIN IMMEDIATE" if locking is Locking.UPDATE_LOCK else "BEGIN")
            view = SqliteView(self._path, connection, choose)
            view.cleanup = cleanup.pop_all()
        return view

    def _connect(self, locking: Locking, cleanup: ExitStack) -> Connection:
        """To the file itself, or to a private copy of it where a reader would be in the way."""
        timeout = self._options.lock_timeout
        if locking is Locking.UPDATE_LOCK:
            return Connection(self._path, "rw", timeout)
        with suppress(OpenHere), ExitStack() as unless_kept:
            connection = Connection(self._path, "ro", timeout)
            unless_kept.callback(connection.close)
            # Outside WAL mode a reader blocks writers.
            if locking is Locking.NO_LOCK or connection.query("PRAGMA journal_mode") == [("wal",)]:
                unless_kept.pop_all()
                return connection
        copy = self._options.scratch / f"snapshot-{uuid4().hex}.sqlite"
        cleanup.callback(copy.unlink, missing_ok=True)
        in_child(file_errand.copy_sqlite, f"{self._path.as_uri()}?mode=ro", str(copy), timeout)
        return Connection(copy, "ro", timeout)


class SqliteView:
    cleanup: ExitStack

    def __init__(self, path: Path, connection: Connection, choose: Choose) -> None:
        self._connection, self._query = connection, connection.query
        listed = self._query(_TABLES)
        self._without_rowid = {name: without for name, without, _ in listed}
        names = choose([TableName("main", name, True, bool(view)) for name, _, view in listed])
        self._tables = {name: connection.table(name) for name in names}
        self._reader = OneReader(self._read)
        tables = tuple(TableEvidence.of(t) for t in self._tables.values())
        self.place = str(path)
        others = structure.other_objects(connection, {name.name for name in names})
        self.evidence = SourceEvidence(uuid4().hex, str(path), tables, left_behind=others)

    def describe(self, name: TableName) -> tuple[Table, Size]:
        table, relation = self._tables[name], qualified(name)
        nulls = " OR ".join(f"{quote(column)} IS NULL" for column in table.key) or "0"
        if self._query(f"SELECT 1 FROM {relation} WHERE {nulls} LIMIT 1"):
            # SQLite lets a primary key hold NULLs, and then it is no key.
            loose = [replace(c, nullable=c.nullable or c.name in table.key) for c in table.columns]
            table = Table(name, tuple(loose))
        columns: list[Column] = []
        rows = size = 0
        for group in groups(table.columns):
            tests = ", ".join(_all_fit(table, column) for column in group)
            query = f"SELECT count(*), total({width(group)}), {tests} FROM {relation}"
            rows, group_bytes, *fitting = self._query(query)[0]
            size += int(group_bytes)
            for column, fits in zip(group, fitting, strict=True):
                chosen = column.type if fits else self._next_best(table, column, relation)
                widened = bool(column.declared) and chosen.kind is not column.type.kind
                columns.append(replace(column, type=chosen, widened=widened))
        self._tables[name] = table = replace(table, columns=tuple(columns))
        return table, Size(rows, size)

    def structure(self, name: TableName) -> Structure:
        return structure.structure(self._connection, self._tables[name])

    def _next_best(self, table: Table, column: Column, relation: str) -> DataType:
        *others, last = types.candidates(column.declared)[1:]
        for candidate in others:
            fits = _reading(table, replace(column, type=candidate)).fits
            misfit = f"{quote(column.name)} IS NOT NULL AND NOT ({fits})"
            if not self._query(f"SELECT 1 FROM {relation} WHERE {misfit} LIMIT 1"):
                return candidate
        return last

    def split(self, table: Table, size: Size, chunk_rows: int) -> Split:
        # The row ID reads the file in order, and unlike a declared key it is never NULL.
        by = table.key if self._without_rowid[table.name.name] else ()
        order, relation = self._order(table, by), qualified(table.name)
        if not order or table.name.is_view or (self._without_rowid[table.name.name] and not by):
            return Split()
        if not by:
            ends = (f"(SELECT {end}({order}) FROM {relation})" for end in ("min", "max"))
            low, high = self._query(f"SELECT {', '.join(ends)}")[0]
            if (bounds := even_bounds(low or 0, high or 0, size.rows, chunk_rows)) is not None:
                return Split(by, tuple((f"integer:{bound}",) for (bound,) in bounds))

        def following(last: Bound | None) -> Bound | None:
            after = f"WHERE ({order}) > ({_marks(last)})" if last else ""
            rest = f"{after} ORDER BY {order} LIMIT 1 OFFSET {chunk_rows - bool(last)}"
            found = self._query(f"SELECT {order} FROM {relation} {rest}", _values(last or ()))
            return tuple(map(_text, found[0])) if found else None

        return Split(by, walk_bounds(following))

    def _order(self, table: Table, by: tuple[str, ...]) -> str:
        taken = {column.name.lower() for column in self._tables[table.name].columns}
        free = [name for name in ("rowid", "_rowid_", "oid") if name not in taken]
        return ", ".join(map(quote, by)) or "".join(free[:1])

    def reader(self, raw: bool) -> OneReader:
        return self._reader

    def _read(self, table: Table, span: Span) -> Batches:
        order = self._order(table, span.by)
        sides = [(op, bound) for op, bound in ((">=", span.low), ("<", span.high)) if bound]
        where = " AND ".join(f"({order}) {op} ({_marks(bound)})" for op, bound in sides) or "1"
        parameters = [value for _, bound in sides for value in _values(bound)]
        where += f" AND {table.where}" if table.where else ""
        return self._connection.read(table, where, parameters)

    def unchanged(self, table: Table, spans: list[Span], rows: int, since: SourceEvidence) -> bool:
        """SQLite's change counters do not survive a connection, or do not move in WAL mode."""
        return False

    def highest(self, table: Table, column: str) -> str | None:
        [(value,)] = self._query(f"SELECT max({quote(column)}) FROM {qualified(table.name)}")
        return None if value is None else _text(value)

    def from_mark(self, table: Table, column: str, mark: str) -> str:
        name = quote(column)
        sides = [name]
        if table.column(column).type.kind is Kind.TIMESTAMP and mark.startswith("text:"):
            # An instant has several spellings, which sort apart. The mark takes the lowest.
            mark = re.sub(r"(\.\d*[1-9])0*$|\.0*$", r"\1", mark.replace("T", " "))
            sides.append(f"replace({name}, 'T', ' ')")
        [(value,)] = self._query("SELECT quote(?)", _values((mark,)))
        return f"({' AND '.join(f'{side} >= {value}' for side in sides)} OR {name} IS NULL)"

    def open_transactions(self) -> None:
        return None

    def alive(self) -> bool:
        return True

    def close(self) -> None:
        self.cleanup.close()


def _reading(table: Table, column: Column) -> types.Reading:
    return types.reading(column, column.name in table.key)


def _all_fit(table: Table, column: Column) -> str:
    return f"coalesce(min({quote(column.name)} IS NULL OR ({_reading(table, column).fits})), 1)"


# A bound keeps its storage class, because SQLite orders 1, '1' and x'31' apart.
_CLASSES: dict[str, Any] = {
    "integer": int,
    "real": float.fromhex,
    "text": str,
    "blob": bytes.fromhex,
}


def _text(value: float | str | bytes) -> str:
    if isinstance(value, float | bytes):
        return f"{'real' if isinstance(value, float) else 'blob'}:{value.hex()}"
    return f"{'text' if isinstance(value, str) else 'integer'}:{value}"


def _values(bound: Bound) -> list[object]:
    return [_CLASSES[kind](text) for kind, _, text in (part.partition(":") for part in bound)]


def _marks(bound: Bound) -> str:
    return ", ".join("?" * len(bound))
