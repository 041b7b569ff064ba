"""Puts the engine into transfer's conformance suite. Only that suite imports this."""

from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pytest

from tests.support.databases import Sqlite

PAIRS = [("feather", "sqlite")]

TYPES = {"integer": pa.int32(), "bigint": pa.int64(), "double precision": pa.float64()}


class Feather(Sqlite):
    """The suite speaks SQL, so it is given SQLite, and each table or view is exported on a change."""

    has_watermark = False

    def __init__(self, folder):
        super().__init__(folder)
        self.folder = self.path.with_suffix("")
        self.folder.mkdir()
        self.url = f"feather:///{self.folder}"

    @contextmanager
    def connect(self):
        with super().connect() as db:
            schema = db.execute("PRAGMA schema_version").fetchone()
            yield db
            if db.total_changes or db.execute("PRAGMA schema_version").fetchone() != schema:
                for file in self.folder.iterdir():
                    file.unlink()
                query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
                for (name,) in db.execute(query).fetchall():
                    self._export(db, name)

    def _export(self, db, name):
        columns = db.execute("SELECT name, lower(type), pk FROM pragma_table_info(?)", [name])
        schema = pa.schema(
            pa.field(
                column, TYPES.get(kind, pa.string()), not key, {"key": str(key)} if key else {}
            )
            for column, kind, key in columns
        )
        rows = db.execute(f"SELECT * FROM {self.quote(name)}")
        table = pa.Table.from_pylist(
            [dict(zip(schema.names, r, strict=True)) for r in rows], schema
        )
        with pa.ipc.new_file(self.folder / f"{name}.feather", schema) as file:
            # Not a multiple of the suite's chunks, so that they begin and end inside batches.
            file.write_table(table, max_chunksize=70)


@pytest.fixture
def make_feather(tmp_path):
    return partial(Feather, tmp_path)
