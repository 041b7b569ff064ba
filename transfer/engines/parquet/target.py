"""A folder as a target: one folder of Parquet files for each table."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from transfer.arrow import duckdb as local_duckdb
from transfer.arrow import parquet_files, values
from transfer.arrow.batches import Batches
from transfer.arrow.values import arrow_type
from transfer.engines.contracts.base import Options
from transfer.engines.contracts.target import Session, Target, TargetTable, WriteResult
from transfer.engines.parquet.folder import Folder
from transfer.engines.sql.dialect import Dialect
from transfer.errors import Failed
from transfer.job.urls import Endpoint
from transfer.model.plan import RowTotals
from transfer.model.tables import LEDGER_PREFIX, Column, Table, TableName
from transfer.model.types import OTHER, TEXT, DataType, Kind

# A file system, a glob or a reader of partitions would take these for more than a name.
_UNSAFE = set('/\\:*?"<>|[]=%')
_PLAIN = [
    TEXT,
    *(DataType(kind) for kind in (Kind.BOOLEAN, Kind.BINARY, Kind.DATE, Kind.UUID)),
    *(DataType(kind, scale=6) for kind in (Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)),
    *(DataType(Kind.FLOAT, bits) for bits in (32, 64)),
    *(DataType(Kind.INTEGER, bits) for bits in (8, 16, 32, 64)),
    *(DataType(Kind.INTEGER, bits, unsigned=True) for bits in (8, 16, 32, 64)),
]
_BY_ARROW = {str(arrow_type(each)): each for each in _PLAIN}


def _to_model(stored: pa.DataType) -> DataType:
    if pa.types.is_decimal128(stored):
        return DataType(Kind.DECIMAL, stored.precision, stored.scale)
    return _BY_ARROW.get(str(stored), OTHER)


def _from_model(wanted: DataType) -> pa.DataType:
    # Parquet's own interval is unsigned, and stops at the millisecond.
    return pa.string() if wanted.kind is Kind.INTERVAL else arrow_type(wanted)


class ParquetDialect(Dialect):
    max_name_bytes = 80
    ignores_case = True
    has_schemas = False
    builds_keys = False
    has_checksum = True

    def definition(self, table: Table) -> list[str]:
        return []

    def choose(self, wanted: DataType, in_key: bool) -> tuple[str, DataType]:
        stored = _from_model(wanted)
        return str(stored), _to_model(stored)

    def add_column(self, table: Table, column: Column) -> list[str] | None:
        return None

    def alter_column(self, table: Table, old: Column, new: Column) -> list[str] | None:
        return None


class ParquetTarget(Target):
    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self._root, self._options = endpoint.path, options

    def connect(self, run: str, write: bool) -> "ParquetSession":
        if not self._root.parent.is_dir() or self._root.is_file():
            raise Failed(f"The target {self._root} must be a folder, in one that exists.")
        folder = Folder(self._root, run, write, self._options.lock_timeout)
        return ParquetSession(folder, self._options.hides)

    def evict(self, run: str) -> None:
        """A replaced runner can only write files out of sight; the epoch stops it publishing them."""
        with closing(Folder(self._root, run, False, self._options.lock_timeout)) as folder:
            folder.sweep()


class ParquetSession(Session):
    dialect: Dialect = ParquetDialect()
    default_schema = ""

    def __init__(self, folder: Folder, hides: bool) -> None:
        self._hides, self._cleared = hides, False
        self._folder, self.database_id = folder, str(folder.root)
        self._schemas: dict[str, pa.Schema] = {}

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._cleared = False
        with self._folder.transaction():
            yield
        if self._cleared and self._hides:
            self._folder.scrub()

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        return self._folder.execute(sql, parameters)

    def _path(self, name: str) -> Path:
        safe = "".join(
            f"%{ord(c):02X}" if c in _UNSAFE or c < " " or (i == 0 and c in "._") else c
            for i, c in enumerate(name)
        )
        return self._folder.root / safe

    def _files(self, name: str) -> dict[Path, Path]:
        return self._folder.files(self._path(name))

    def _schema(self, name: str) -> pa.Schema | None:
        for path in self._files(name).values():
            with parquet_files.translate_errors(path):
                return pq.read_schema(path).remove_metadata()
        return None

    def inspect(self, name: TableName) -> TargetTable | None:
        if name.name.startswith(LEDGER_PREFIX):
            found = self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name.name])
            return TargetTable(Table(name, ()), name.name) if found else None
        if (schema := self._schema(name.name)) is None:
            return None
        columns = tuple(Column(f.name, _to_model(f.type), str(f.type), f.nullable) for f in schema)
        required = tuple(column.name for column in columns if not column.nullable)
        return TargetTable(Table(name, columns), name.name, required=required)

    def create(self, table: Table) -> None:
        """A file with no rows holds the columns, so that a table without any can be read too."""
        fields = [(c.name, _from_model(c.type), c.nullable) for c in table.columns]
        self._add(table.name.name, pa.schema(fields), [], keep_empty=True)

    def clear(self, drop: Sequence[TableName], empty: Sequence[str]) -> None:
        self._cleared |= bool(drop or empty)
        for name in [*(name.name for name in drop), *empty]:
            schema = self._schema(name)
            for path in self._files(name):
                self._folder.put(None, path)
            if name in empty:
                self._add(name, schema, [], keep_empty=True)

    def _add(
        self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], keep_empty: bool
    ) -> WriteResult:
        pending = self._folder.new_file()
        file = parquet_files.write_file(pending, schema, batches)
        size = pending.stat().st_size
        if file.rows or keep_empty:
            self._folder.put(pending, self._path(name) / f"part-{uuid4().hex}.parquet")
        else:
            pending.unlink()
        return WriteResult(_file_totals(file.rows, file.sha256), size, None)

    def write(self, table: Table, batches: Iterable[pa.RecordBatch]) -> WriteResult:
        name = table.name.name
        schema = self._schemas[name] = self._schemas.get(name) or self._schema(name)
        if schema is None:
            raise Failed(f"The target's folder {self._path(name)} has been emptied.")
        positions = {column.name: index for index, column in enumerate(table.columns)}

        def stored(batch: pa.RecordBatch) -> pa.RecordBatch:
            arrays = [
                values.cast(batch[positions[f.name]], f.type)
                if f.name in positions
                else pa.nulls(len(batch), f.type)
                for f in schema
            ]
            return pa.RecordBatch.from_arrays(arrays, schema=schema)

        return self._add(name, schema, map(stored, batches), keep_empty=False)

    def delete(self, table: Table, batches: Iterable[pa.RecordBatch]) -> RowTotals:
        """Each file that loses rows is replaced under its own name, so that no row is seen twice."""
        table, deleted = table.identifying, RowTotals()
        row = local_duckdb.exact_bytes((f"c{index}", c) for index, c in enumerate(table.columns))
        is_kept = f"{row} NOT IN (FROM to_delete)"
        with local_duckdb.translate_errors("the target"), local_duckdb.open_database() as db:
            db.execute("CREATE TABLE to_delete (id BLOB)")
            for piece in local_duckdb.pieces(batches):
                with local_duckdb.incoming(db, piece):
                    db.execute(f"INSERT INTO to_delete SELECT {row} FROM {local_duckdb.INCOMING}")

            def kept(path: Path, batch: pa.RecordBatch) -> pa.RecordBatch:
                ours = _conformed(table, path, batch)
                return batch.take(local_duckdb.positions(db, ours, is_kept))

            for path, held in self._files(table.name.name).items():
                if lost := sum(len(b) - len(kept(path, b)) for b in parquet_files.read_file(held)):
                    pending = self._folder.new_file()
                    rest = (kept(path, batch) for batch in parquet_files.read_file(held))
                    file = parquet_files.write_file(pending, pq.read_schema(held), rest)
                    deleted += _file_totals(file.rows + lost, parquet_files.checksum(held))
                    deleted -= _file_totals(file.rows, file.sha256)
                    self._folder.put(pending, path)
        return deleted

    def read(self, table: Table) -> Batches:
        for path in self._files(table.name.name).values():
            for batch in parquet_files.read_file(path):
                yield _conformed(table, path, batch)

    def totals(self, table: Table, checksum: bool) -> RowTotals:
        total = RowTotals()
        for path in self._files(table.name.name).values():
            with parquet_files.translate_errors(path):
                rows = pq.read_metadata(path).num_rows
            total += _file_totals(rows, parquet_files.checksum(path) if checksum else "0")
        return total

    def close(self) -> None:
        self._folder.close()


def _conformed(table: Table, path: Path, batch: pa.RecordBatch) -> pa.RecordBatch:
    for column in table.columns:
        if batch.schema.get_field_index(column.name) < 0:
            raise Failed(
                f'The target\'s file {path} has no column "{column.name}".',
                "The job did not write it. Move it out of the table's folder.",
            )
    return values.conform(table, [batch[column.name] for column in table.columns])


def _file_totals(rows: int, sha256: str) -> RowTotals:
    return RowTotals(rows, int(sha256, 16) if rows else 0)
