"""What a stored job says of its servers, worked out anew for the test's own.

These formulas are those of the release that stored the job. They are written out here, and not
imported, so that a change to the product's shows as a failure.
"""

import json
from hashlib import sha256
from pathlib import Path

import pytest

_POSTGRES_TABLE = """
    SELECT left(md5(concat((c.oid, r.oid, p.oid, p.xmin), ARRAY(
               SELECT (attnum, attname, atttypid, attgenerated) FROM pg_attribute
               WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum))), 16),
           c.oid::text, c.relfilenode || '{{}}'
    FROM pg_class c JOIN pg_publication_rel r ON prrelid = c.oid
    JOIN pg_publication p ON p.oid = prpubid WHERE c.oid = '{}'::regclass"""
_MSSQL_DEFINITIONS = """
    SELECT t.object_id, CONVERT(nvarchar(23), t.modify_date, 121), p.hobt_id
    FROM sys.tables t LEFT JOIN sys.partitions p ON p.object_id = t.object_id AND p.index_id < 2
    ORDER BY t.object_id, p.partition_number"""


def make(database, engine, role):
    """An empty database. MySQL's has a fixed name, since a plan's digest takes that in."""
    made = database(engine)
    if engine == "mysql":
        if not hasattr(made.server, "folder"):
            pytest.skip("needs a server that the tests started")
        name = f"stored_{role}"
        made.run(f"CREATE DATABASE {name} CHARACTER SET utf8mb4", f"DROP DATABASE {made.name}")
        made.name, made.url = name, made.server.url(name)
    return made


def identity(engine, source):
    if engine == "postgres":
        return source.one(
            "SELECT concat_ws('/', (SELECT system_identifier FROM pg_control_system()), oid)"
            " FROM pg_database WHERE datname = current_database()"
        )
    if engine == "mysql":
        server = "@@hostname, @@port, @@server_id" if source.is_mariadb else "@@server_uuid"
        return source.one(f"SELECT concat_ws('/', {server}, DATABASE())")
    if engine == "mssql":
        [(guid, fork)] = source.run(
            "SELECT CONVERT(nvarchar(36), database_guid), CONVERT(nvarchar(36), recovery_fork_guid)"
            " FROM sys.database_recovery_status WHERE database_id = DB_ID()"
        )
        return f"database {guid}, recovery fork {fork}"
    return str(source.path)


def names(case, source, target, folder):
    """The texts that differ from one machine to the next, each before any that is a part of it."""
    found = {}
    for role, database in (("source", source), ("target", target)):
        found[f"<{role} url>"] = database.url
        shown = database.url.replace(":secret@", "@").replace("mariadb://", "mysql://")
        found[f"<{role} url as shown>"] = shown
    found["<source identity>"] = identity(case.source, source)
    for role, database in (("source", source), ("target", target)):
        found[f"<{role}>"] = getattr(database, "name", None) or database.path.name
    return found | {"<folder>": str(folder)}


def bring_here(case, source, ledger):
    """Moves the ledger's log positions to where the source is, and gives that its slot."""
    [run] = ledger["_transfer_runs"]
    if case.feed == "slot":
        name = f"transfer_job_{run['run'][:12]}"
        source.run(
            f"CREATE PUBLICATION {name} FOR TABLE customers, orders",
            f"SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')",
        )
    if case.source == "postgres":
        [(snapshot, lsn)] = source.run(
            "SELECT pg_current_snapshot()::text, (pg_current_wal_flush_lsn() - '0/0')::int8"
        )
        here = {"transaction": snapshot, "position": lsn}
        run["evidence"] = json.dumps(json.loads(run["evidence"]) | here)
    if move := _MOVES.get(case.feed):
        [feed] = ledger["_transfer_feeds"]
        position = json.loads(feed["watermark"])
        move(source, position)
        feed["watermark"] = json.dumps(position)


def _move_slot(source, position):
    position["lsn"] = source.one(
        "SELECT (confirmed_flush_lsn - '0/0')::int8 FROM pg_replication_slots"
        " WHERE database = current_database()"
    )
    position["witness"][0] = position["lsn"] - 1
    for name, table in position["tables"].items():
        [(table["membership"], leaf, file)] = source.run(_POSTGRES_TABLE.format(name))
        table["leaves"] = {leaf: file}
    for mark in position["marks"].values():
        mark["snapshot"] = source.one("SELECT pg_current_snapshot()::text")


def _move_binlog(source, position):
    status = "SHOW MASTER STATUS" if source.is_mariadb else "SHOW BINARY LOG STATUS"
    file, offset = source.run(status)[0][:2]
    start = source.run(f"SHOW BINLOG EVENTS IN '{file}'")[-1][1]
    # The digest is of the event as a replica gets it: after a zero byte, and with no checksum.
    event = b"\0" + Path(source.one("SELECT @@datadir"), file).read_bytes()[start : offset - 4]
    facts = (
        "@@server_id, @@gtid_binlog_pos" if source.is_mariadb else "@@server_uuid, @@gtid_executed"
    )
    [(server, gtids)] = source.run(f"SELECT {facts}")
    position.update(server=str(server), gtids=gtids, file=file, offset=offset)
    position.update(last_size=offset - start, last_digest=sha256(event[1:]).hexdigest()[:16])


def _move_sql_server(source, position):
    if position["version"]["time"]:
        [(number, time)] = source.run(
            "SELECT TOP (1) commit_ts, CONVERT(nvarchar(23), commit_time, 121)"
            " FROM sys.dm_tran_commit_table ORDER BY commit_ts DESC"
        )
        position["version"] = {"number": number, "time": time}
    instances = {}
    if position["lsn"]["time"]:
        source.controls.capture.scan()
        [(lsn, time)] = source.run(
            "SELECT TOP (1) start_lsn, CONVERT(nvarchar(23), tran_end_time, 121)"
            " FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC"
        )
        position["lsn"] = {"number": int.from_bytes(lsn, "big"), "time": time}
        for table, name, created, lowest in source.run(
            "SELECT source_object_id, capture_instance, CONVERT(nvarchar(23), create_date, 121),"
            " start_lsn FROM cdc.change_tables"
        ):
            instances[table] = {f"{name} {created}": int.from_bytes(lowest, "big")}
    begins = dict(source.run("SELECT object_id, begin_version FROM sys.change_tracking_tables"))
    definitions = source.run(_MSSQL_DEFINITIONS)
    for name, table in position["tables"].items():
        number = source.one(f"SELECT OBJECT_ID('{name}')")
        facts = [fact for each, *rest in definitions if each == number for fact in rest]
        digest = sha256(repr((number, begins.get(number), facts)).encode())
        table.update(definition=digest.hexdigest()[:16], instances=instances.get(number, {}))


_MOVES = {
    "slot": _move_slot,
    "binlog": _move_binlog,
    "cdc": _move_sql_server,
    "tracking": _move_sql_server,
}
