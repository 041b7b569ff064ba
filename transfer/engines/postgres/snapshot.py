"""An exported snapshot, and the readers that join it from this process or another."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache, cached_property

from pydantic import TypeAdapter

from transfer.engines.dialect import quote
from transfer.engines.postgres import chunks
from transfer.engines.postgres.arrow_reader import ArrowReader
from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.connection import Connection, Server, literal
from transfer.engines.postgres.copy_stream import copy_out
from transfer.engines.protocols import Batches, Blocks
from transfer.errors import TransferError, ViewLost
from transfer.model.tables import Span, Table, TableName
from transfer.model.types import Kind

BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Past this many tables, workers that each locked them all could fill the server's lock table.
_MOST_LOCKS_PER_WORKER = 200


def lock(relations: Sequence[Relation], mode: str) -> str:
    # A materialized view cannot be locked by name. Reading from it has to do.
    tables = ", ".join(relation.sql for relation in relations if relation.kind != "m")
    return f"LOCK TABLE {tables} IN {mode} MODE" if tables else ""


@cache
def invitations() -> TypeAdapter[tuple[str, Relation]]:
    return TypeAdapter(tuple[str, Relation])


class SharedSnapshot:
    """As much of a view as a reader needs, in this process or another."""

    def __init__(
        self, server: Server, exported: str | None, relations: dict[TableName, Relation]
    ) -> None:
        self.server, self._exported, self.relations = server, exported, relations

    def join(self, connection: Connection | ArrowReader) -> bool:
        """Put a connection under this view. Returns whether it must let go of locks as it reads."""
        if self._exported is None:
            return False
        few = len(self.relations) <= _MOST_LOCKS_PER_WORKER
        try:
            connection.execute(BEGIN)
            connection.execute(f"SET TRANSACTION SNAPSHOT {literal(self._exported)}")
            # Taken now: later they could queue behind DDL that is itself waiting for this view.
            locks = lock(list(self.relations.values()), "ACCESS SHARE")
            connection.execute(f"{locks} NOWAIT" if few and locks else "SAVEPOINT unlocked")
        except ViewLost:
            connection.close()
            raise ViewLost("The view was given up for DDL that is waiting in the source.") from None
        except TransferError as error:
            connection.close()
            raise ViewLost.wrapping(error, "The source's snapshot is gone. ") from None
        return not few


class PostgresReader:
    def __init__(self, view: SharedSnapshot, raw: bool) -> None:
        self._view, self._open, self._unlocks = view, ExitStack(), False
        # Connected at once, so that its locks are taken before anything can queue for them.
        _ = self._bytes if raw else self._arrow

    @cached_property
    def _bytes(self) -> Connection:
        connection = self._open.enter_context(closing(Connection(self._view.server)))
        self._unlocks = self._view.join(connection)
        return connection

    @cached_property
    def _arrow(self) -> ArrowReader:
        connection = self._open.enter_context(closing(ArrowReader(self._view.server)))
        self._unlocks = self._view.join(connection)
        return connection

    def read(self, table: Table, span: Span) -> Batches:
        rows = chunks.rows_of(self._view.relations[table.name], [span], table.where)
        yield from self._arrow.read(table, rows)
        if self._unlocks:
            self._arrow.execute("ROLLBACK TO unlocked")

    def read_raw(self, table: Table, span: Span) -> Blocks:
        casts = {Kind.DECIMAL: "::numeric", Kind.OTHER: "::text"}
        found = self._view.relations[table.name]
        columns = [found.table.column(column.name) for column in table.columns]
        selected = ", ".join(
            quote(c.name) + ("" if c.native else casts[c.type.kind]) for c in columns
        )
        query = f"SELECT {selected} FROM {chunks.rows_of(found, [span], table.where)}"
        yield from copy_out(self._bytes, f"COPY ({query}) TO STDOUT (FORMAT binary)")
        if self._unlocks:
            self._bytes.execute("ROLLBACK TO unlocked")

    def close(self) -> None:
        self._open.close()
