"""PostgreSQL as a source: one exported snapshot, shared by every worker."""

from contextlib import ExitStack, closing
from time import monotonic, sleep

from transfer.engines.dialect import qualified, quote
from transfer.engines.feeds import Feed
from transfer.engines.postgres import catalog
from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.connection import Connection, Server
from transfer.engines.postgres.snapshot import (
    BEGIN,
    PostgresReader,
    SharedSnapshot,
    invitations,
    lock,
)
from transfer.engines.postgres.view import PostgresView
from transfer.engines.protocols import Choose, Options
from transfer.errors import Failed, ViewLost
from transfer.job.urls import Endpoint
from transfer.model.plan import Locking

_ACCESS = """
    SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT'),
           has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE'), row_security_active(oid),
           EXISTS (SELECT FROM pg_partition_tree(oid) JOIN pg_class p ON p.oid = relid
                   WHERE p.relkind = 'f'),
           current_user
    FROM unnest(?::oid[]) WITH ORDINALITY w (oid, position) JOIN pg_class USING (oid)
    ORDER BY position"""


class PostgresSource:
    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self._server = Server(endpoint, options)

    def feed(self, job: str, run: str) -> Feed:
        # Imported here, since a job with no feed has no use for a second driver.
        from transfer.engines.postgres.feed import PostgresFeed

        return PostgresFeed(self._server, job, run)

    def join(self, invitation: str, raw: bool) -> PostgresReader:
        exported, relation = invitations().validate_json(invitation)
        snapshot = SharedSnapshot(self._server, exported, {relation.table.name: relation})
        return PostgresReader(snapshot, raw)

    def open_view(self, choose: Choose, locking: Locking) -> PostgresView:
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
                f"{BEGIN}; SET LOCAL lock_timeout = '{brief}'; {lock(relations, mode)}; {reads}"
                f"SET LOCAL lock_timeout = '{patience}s'"
            )
            return
        except ViewLost:
            if monotonic() >= deadline:
                raise
            connection.execute("ROLLBACK")
            connection.server.options.checkpoint()
            sleep(0.05)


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
