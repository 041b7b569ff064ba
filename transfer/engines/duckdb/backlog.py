"""Wide rows that one transaction has no memory for.

DuckDB commits and checkpoints 2,048 rows at a time, however wide, and starts a smaller row group
only after a checkpoint. So such rows wait in files beside the database, which the transaction
lists. They are inserted a few at a time once it has committed, while the file is still locked, or
after a crash by whoever opens the target next.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import pyarrow as pa

from transfer.arrow import duckdb as local_duckdb
from transfer.arrow.parquet_files import sync_folder, translate_errors
from transfer.engines.duckdb.database import Connection
from transfer.engines.sql.dialect import quote
from transfer.errors import Failed
from transfer.failpoints import failpoint

_LIST = "_transfer_backlog"


def folder_of(database: Path) -> Path:
    return database.with_name(f"{database.name}.backlog")


def put(connection: Connection, database: Path, destination: str, rows: pa.Table) -> None:
    """This runs in a transaction. `destination` is a schema, a table and columns, as for INSERT."""
    path = folder_of(database) / uuid4().hex
    with translate_errors(path):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with path.open("xb") as file:
            with pa.ipc.new_stream(file, rows.schema) as stream:
                stream.write(rows)
            file.flush()
            os.fsync(file.fileno())
    sync_folder(path.parent)
    sync_folder(database.parent)
    connection.execute(f"CREATE TABLE IF NOT EXISTS {_LIST} (file TEXT, destination TEXT)")
    connection.execute(f"INSERT INTO {_LIST} VALUES (?, ?)", [path.name, destination])


def drain(connection: Connection, database: Path) -> None:
    """This runs outside any transaction. Files that no committed one lists are deleted."""
    if connection.has_table(_LIST):
        for name, destination in connection.execute(f"FROM {_LIST}"):
            failpoint("backlog")
            connection.memory.reset(checkpoint=True)
            _insert(connection, folder_of(database) / name, destination)
    _discard(connection, database)


def recover(connection: Connection, database: Path) -> None:
    """Rows that cannot be inserted are given up. The ledger shows them as missing, to be repaired."""
    with suppress(Failed):
        drain(connection, database)
    _discard(connection, database)


def _insert(connection: Connection, path: Path, destination: str) -> None:
    with translate_errors(path), pa.OSFile(str(path)) as file:
        rows = pa.ipc.open_stream(file).read_all()
    with connection.transaction(), local_duckdb.translate_errors(connection.what):
        connection.memory.fit_row(local_duckdb.widest_row(rows))
        with local_duckdb.incoming(connection.database, rows):
            into = f"{quote(connection.catalog)}.{destination}"
            connection.execute(f"INSERT INTO {into} FROM {local_duckdb.INCOMING}")
        connection.execute(f"DELETE FROM {_LIST} WHERE file = ?", [path.name])


def _discard(connection: Connection, database: Path) -> None:
    connection.execute(f"DROP TABLE IF EXISTS {_LIST}")
    shutil.rmtree(folder_of(database), ignore_errors=True)
