"""PostgreSQL as a source: one exported snapshot, shared by every worker."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from time import monotonic, sleep
from typing import TYPE_CHECKING
from uuid import uuid4

import pyarrow as pa
from pydantic import TypeAdapter

from transfer.engines import values
from transfer.engines.changes import Keys
from transfer.engines.dialect import qualified, quote
from transfer.engines.feeds import Feed
from transfer.engines.postgres import catalog, chunks, structure
from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.columnar import Habits
from transfer.engines.postgres.connection import IDENTITY, Connection, Server, literal
from transfer.engines.postgres.copy_stream import copy_out
from transfer.engines.postgres.keys import among, as_rows
from transfer.engines.protocols import Batches, Blocks, Choose, Options
from transfer.errors import Failed, TransferError, ViewLost
from transfer.job.urls import Endpoint
from transfer.model.plan import Locking
from transfer.model.structure import Structure
from transfer.model.tables import Size, Span, Split, Table, TableName
from transfer.model.types import Kind
from transfer.safety.evidence import SourceEvidence, TableEvidence

if TYPE_CHECKING:
    from transfer.engines.postgres.arrow_reader import ArrowReader

_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Past this many tables, workers that each locked them all could fill the server's lock table.
_MOST_LOCKS_PER_WORKER = 200

_ACCESS = """
    SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT'),
           has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE'), row_security_active(oid),
           EXISTS (SELECT FROM pg_partition_tree(oid) JOIN pg_class p ON p.oid = relid
                   WHERE p.relkind = 'f'),
           current_user
    FROM unnest(?::oid[]) WITH ORDINALITY w (oid, position) JOIN pg_class USING (oid)
    ORDER BY position"""

# What can change how a row reads, or which chunk it is in, without giving it a new xmin.
_LAYOUTS = """
    SELECT md5(concat(
        ARRAY(SELECT (oid, relfilenode) FROM pg_class WHERE oid = w.oid
              OR oid IN (SELECT relid FROM pg_partition_tree(w.oid)) ORDER BY oid),
        ARRAY(SELECT (attnum, attname, atttypid, attcollation, attgenerated,
                      (SELECT adbin::text FROM pg_attrdef
                       WHERE adrelid = attrelid AND adnum = attnum AND attgenerated <> ''))
              FROM pg_attribute WHERE attrelid = w.oid AND attnum > 0 ORDER BY attnum),
        (SELECT md5(concat(
            ARRAY(SELECT (oid, enumlabel) FROM pg_enum ORDER BY oid),
            ARRAY(SELECT (attrelid, attnum, atttypid) FROM pg_attribute JOIN pg_class c
                  ON c.oid = attrelid AND relkind = 'c' ORDER BY attrelid, attnum),
            current_setting('lc_monetary'),
            -- A crash or a restore can hand out the same transaction IDs a second time.
            -- Recovery from a crash keeps the start time, but resets the statistics.
            extract(epoch FROM pg_postmaster_start_time()),
            (SELECT timeline_id FROM pg_control_checkpoint()),
            (SELECT stats_reset FROM pg_stat_archiver))))))
    FROM unnest(?::oid[]) WITH ORDINALITY w (oid, position) ORDER BY position"""

# A standby's position can step back when it restarts.
_MOMENT = """
    SELECT pg_current_snapshot()::text,
           CASE WHEN NOT pg_is_in_recovery() THEN (pg_current_wal_flush_lsn() - '0/0')::int8 END"""

# A transaction may have read the clock or a sequence before it has an ID, so all of them count.
_OPEN = """
    SELECT virtualxid FROM pg_locks JOIN pg_stat_get_activity(NULL) a USING (pid)
    WHERE locktype = 'virtualxid' AND granted AND application_name !~ '^transfer( [0-9a-f]{32})?$'
      AND a.usesysid IS NOT NULL
      AND a.datid = (SELECT oid FROM pg_database WHERE datname = current_database())
    UNION SELECT gid FROM pg_prepared_xacts WHERE database = current_database()"""
_WRITERS = """
    SELECT DISTINCT concat(coalesce('process ' || pid, 'a prepared transaction'),
                           ' has written to ', relation::regclass, ' and not committed')
    FROM pg_locks WHERE mode = 'RowExclusiveLock' AND relation = ANY(?::oid[])
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_LOCAL = "now() AT TIME ZONE (SELECT reset_val FROM pg_settings WHERE name = 'TimeZone')"
_NOW = {Kind.TIMESTAMPTZ: "now()", Kind.TIMESTAMP: _LOCAL, Kind.DATE: _LOCAL}


class PostgresSource:
    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self._server = Server(endpoint, options)

    def feed(self, job: str, run: str) -> Feed:
        # Imported here, since a job with no feed has no use for a second driver.
        from transfer.engines.postgres.feed import PostgresFeed

        return PostgresFeed(self._server, job, run)

    def join(self, invitation: str, raw: bool) -> "PostgresReader":
        exported, relation = _invitations().validate_json(invitation)
        snapshot = Snapshot(self._server, exported, {relation.table.name: relation})
        snapshot.habits[relation.table.name] = _habits(invitation)
        return PostgresReader(snapshot, raw)

    def open_view(self, choose: Choose, locking: Locking) -> "PostgresView":
        with ExitStack() as on_error:
            connection = on_error.enter_context(closing(Connection(self._server)))
            names = choose(catalog.table_names(connection))
            while True:
                relations = catalog.relations(connection, names)
                _check_access(connection, list(relations.values()), locking)
                if locking is Locking.NO_LOCK:
                    break
                # Locked before the snapshot is taken, which a TRUNCATE would otherwise outrun.
                _begin_locked(connection, list(relations.values()), locking)
                listed, names = names, choose(catalog.table_names(connection))
                if listed == names and relations == catalog.relations(connection, names):
                    break
                connection.execute("ROLLBACK")
            view = PostgresView(connection, relations, locking)
            on_error.pop_all()
        return view


def _begin_locked(connection: Connection, relations: list[Relation], locking: Locking) -> None:
    """A snapshot never waits long while it holds a lock, or DDL on two tables would deadlock with it."""
    patience = connection.server.options.lock_timeout
    deadline, mode, brief = monotonic() + patience, "ACCESS SHARE", "100ms"
    if locking is Locking.UPDATE_LOCK:
        mode, brief = "SHARE", f"{patience}s"
    reads = "".join(f"SELECT FROM {r.sql} LIMIT 0; " for r in relations if r.kind == "m")
    while True:
        try:
            connection.execute(
                f"{_BEGIN}; SET LOCAL lock_timeout = '{brief}'; {_lock(relations, mode)}; {reads}"
                f"SET LOCAL lock_timeout = '{patience}s'"
            )
            return
        except ViewLost:
            if monotonic() >= deadline:
                raise
            connection.execute("ROLLBACK")
            sleep(0.05)


def _lock(relations: Sequence[Relation], mode: str) -> str:
    # A materialized view cannot be locked by name. Reading from it has to do.
    tables = ", ".join(relation.sql for relation in relations if relation.kind != "m")
    return f"LOCK TABLE {tables} IN {mode} MODE" if tables else ""


def _check_access(connection: Connection, relations: list[Relation], locking: Locking) -> None:
    problems: list[str] = []
    remedies: list[str] = []
    rows = connection.execute(_ACCESS, [[relation.oid for relation in relations]])
    for relation, (readable, lockable, filtered, foreign, user) in zip(
        relations, rows, strict=True
    ):
        name, role = relation.table.name, quote(user)
        if not readable:
            problems.append(f"{user} may not read {name}")
            remedies.append(f"GRANT USAGE ON SCHEMA {quote(name.schema)} TO {role};")
            remedies.append(f"GRANT SELECT ON {qualified(name)} TO {role};")
        elif locking is Locking.UPDATE_LOCK and not lockable:
            problems.append(f"{user} may not lock {name} against writers")
            remedies.append(f"GRANT UPDATE ON {qualified(name)} TO {role};")
        if filtered:
            problems.append(f"row-level security on {name} would hide rows from {user}")
            remedies.append(f"ALTER ROLE {role} BYPASSRLS;")
        if foreign:
            problems.append(f"{name} has a foreign partition, which no snapshot covers")
    if problems:
        statements = "".join(f"\n  {remedy}" for remedy in dict.fromkeys(remedies))
        raise Failed(
            f"In the source, {'; '.join(problems)}.",
            "Leave such tables out with --exclude"
            + (f", or run:{statements}" if remedies else "."),
        )


@cache
def _invitations() -> TypeAdapter[tuple[str, Relation]]:
    return TypeAdapter(tuple[str, Relation])


@lru_cache(maxsize=64)
def _habits(invitation: str) -> Habits:
    """A worker joins anew for each chunk, and should not have to learn them anew."""
    return Habits()


class Snapshot:
    """As much of a view as a reader needs, in this process or another."""

    def __init__(
        self, server: Server, exported: str | None, relations: dict[TableName, Relation]
    ) -> None:
        self.server, self._exported, self.relations = server, exported, relations
        self.habits = {name: Habits() for name in relations}

    def join(self, connection: "Connection | ArrowReader") -> bool:
        """Put a connection under this view. Returns whether it must let go of locks as it reads."""
        if self._exported is None:
            return False
        few = len(self.relations) <= _MOST_LOCKS_PER_WORKER
        try:
            connection.execute(_BEGIN)
            connection.execute(f"SET TRANSACTION SNAPSHOT {literal(self._exported)}")
            # Taken now: later they could queue behind DDL that is itself waiting for this view.
            locks = _lock(list(self.relations.values()), "ACCESS SHARE")
            connection.execute(f"{locks} NOWAIT" if few and locks else "SAVEPOINT unlocked")
        except ViewLost:
            connection.close()
            raise ViewLost("The view was given up for DDL that is waiting in the source.") from None
        except TransferError as error:
            connection.close()
            raise ViewLost(f"The source's snapshot is gone. {error.message}") from None
        return not few


class PostgresView(Snapshot):
    def __init__(
        self, connection: Connection, relations: dict[TableName, Relation], locking: Locking
    ) -> None:
        super().__init__(connection.server, None, relations)
        self.connection = connection
        identity, started = connection.execute(IDENTITY)[0]
        snapshot, position = connection.execute(_MOMENT)[0]
        self.place = identity if position is None else f"{identity}@{started}"
        layouts = connection.execute(_LAYOUTS, [[r.oid for r in relations.values()]])
        tables = tuple(
            TableEvidence.of(relation.table, layout)
            for relation, (layout,) in zip(relations.values(), layouts, strict=True)
        )
        others = structure.other_objects(connection, [r.oid for r in relations.values()])
        self.evidence = SourceEvidence(
            uuid4().hex, identity, tables, position, snapshot, None, others
        )
        self._open = ExitStack()
        if locking is not Locking.NO_LOCK:
            self._exported = connection.execute("SELECT pg_export_snapshot()")[0][0]

    def describe(self, name: TableName) -> tuple[Table, Size]:
        size = chunks.estimate(self.connection, self.relations[name])
        return chunks.surveyed(self.connection, self.relations[name], size), size

    def structure(self, name: TableName) -> Structure:
        return structure.structure(self.connection, self.relations[name])

    def split(self, table: Table, size: Size, chunk_rows: int) -> Split:
        relation = replace(self.relations[table.name], table=table)
        return chunks.split(self.connection, relation, size, chunk_rows)

    def reader(self, raw: bool) -> "PostgresReader":
        return PostgresReader(self, raw)

    def invitation(self, name: TableName) -> str:
        assert self._exported
        return _invitations().dump_json((self._exported, self.relations[name])).decode()

    def unchanged(self, table: Table, spans: list[Span], rows: int, since: SourceEvidence) -> bool:
        then, now = since.table(table.name), self.evidence.table(table.name)
        if not (then and now and since.transaction and self.evidence.transaction):
            return False
        xmin = int(since.transaction.split(":")[0])
        elapsed = int(self.evidence.transaction.split(":")[1]) - xmin
        # These print names from the catalogs, which can change under an untouched row.
        opaque = any(re.search(r"\b(reg[a-z]+|aclitem)\b", c.parts or "") for c in table.columns)
        if then.layout != now.layout or not 0 <= elapsed < 2**30 or opaque:
            return False
        if elapsed == 0:
            return True  # Nothing on the whole server has written since.
        # A row that is visible now and older than every transaction then running was visible then.
        # Frozen rows keep their xmin, which after a wraparound can look like the future.
        relation = self.relations[table.name]
        recent = f"age(xmin) BETWEEN 0 AND (SELECT age('{xmin % 2**32}'::xid))"
        query = f"SELECT count(*), count(*) FILTER (WHERE {recent})"
        query += f" FROM {chunks.rows_of(relation, spans)} AND "
        first, *others = chunks.page_slices(self.connection, relation, self.server.options.workers)
        with ThreadPoolExecutor(len(others) or 1) as pool:
            counts = pool.map(self._ask_apart, [query + pages for pages in others])
            found = [self.connection.execute(query + first)[0], *counts]
        return sum(total for total, _ in found) == rows and not any(new for _, new in found)

    def _ask_apart(self, query: str) -> tuple[int, ...]:
        with closing(Connection(self.server)) as connection:
            self.join(connection)
            return connection.execute(query)[0]

    def among(self, table: Table, keys: Keys) -> str:
        return among(self.relations[table.name], table.key, keys)

    def typed(self, table: Table, keys: Keys) -> pa.RecordBatch:
        if all(c.type.kind is Kind.INTEGER or c.native == "text" for c in table.columns):
            return values.conform(table, keys.columns)
        return pa.concat_batches([*self._decoding.read(table, as_rows(table.columns, keys))])

    @cached_property
    def _decoding(self) -> "ArrowReader":
        from transfer.engines.postgres.arrow_reader import ArrowReader

        return self._open.enter_context(closing(ArrowReader(self.server)))

    def highest(self, table: Table, column: str) -> str | None:
        # A stray date in the future must not carry the mark past every real change.
        kind, name = table.column(column).type.kind, quote(column)
        sane = f"WHERE {name} <= {_NOW[kind]}" if kind in _NOW else ""
        query = f"SELECT max({name})::text FROM {self.relations[table.name].sql} {sane}"
        mark: str | None = self.connection.execute(query)[0][0]
        return mark

    def from_mark(self, table: Table, column: str, mark: str) -> str:
        return f"({quote(column)} >= {literal(mark)} OR {quote(column)} IS NULL)"

    def open_transactions(self) -> frozenset[str]:
        return frozenset(each for (each,) in self.connection.execute(_OPEN))

    def writers(self) -> list[str]:
        leaves = [leaf for relation in self.relations.values() for leaf in relation.leaves]
        return [writer for (writer,) in self.connection.execute(_WRITERS, [leaves])]

    def alive(self) -> bool:
        try:
            self.connection.execute("SELECT 1")
        except TransferError:
            return False
        return True

    def close(self) -> None:
        self._open.close()
        self.connection.close()


class PostgresReader:
    def __init__(self, view: Snapshot, raw: bool) -> None:
        self._view, self._open, self._unlocks = view, ExitStack(), False
        # Connected at once, so that its locks are taken before anything can queue for them.
        _ = self._bytes if raw else self._arrow

    @cached_property
    def _bytes(self) -> Connection:
        connection = self._open.enter_context(closing(Connection(self._view.server)))
        self._unlocks = self._view.join(connection)
        return connection

    @cached_property
    def _arrow(self) -> "ArrowReader":
        # Imported here, since rows that pass as bytes have no use for ADBC.
        from transfer.engines.postgres.arrow_reader import ArrowReader

        connection = self._open.enter_context(closing(ArrowReader(self._view.server)))
        self._unlocks = self._view.join(connection)
        return connection

    def read(self, table: Table, span: Span) -> Batches:
        rows = chunks.rows_of(self._view.relations[table.name], [span], table.where)
        yield from self._arrow.read_fast(table, rows, self._view.habits[table.name])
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
