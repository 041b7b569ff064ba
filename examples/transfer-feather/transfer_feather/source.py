"""feather:////absolute/folder: each NAME.feather is a table.

The snapshot is the files, held open. A writer that renames a new file into place does not disturb it;
one that rewrites a file where it is ends it.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import ClassVar
from uuid import uuid4

import pyarrow as pa

from transfer.arrow import duckdb as local_duckdb
from transfer.arrow import values
from transfer.arrow.batches import Batches
from transfer.engines.contracts.base import Options
from transfer.engines.contracts.source import Choose, Snapshot, Source
from transfer.engines.sql.one_reader import OneReader
from transfer.engines.sql.splitting import by_position
from transfer.errors import BadUsage, Failed, SnapshotLost
from transfer.job.urls import Endpoint
from transfer.model.plan import Locking
from transfer.model.tables import Column, Size, Span, Split, Table, TableName
from transfer.model.types import named_type
from transfer.safety.evidence import SourceEvidence, TableEvidence

_NAMES = "boolean smallint integer bigint real double text binary date timestamp timestamptz"
_TYPES = {values.arrow_type(kind): kind for kind in map(named_type, _NAMES.split())}


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise Failed(f"Cannot read {path}: {error}") from None


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _listing(folder: Path) -> dict[str, tuple[int, int, int]]:
    return {path.stem: _stamp(path.stat()) for path in folder.glob("*.feather")}


class FeatherSource(Source):
    locks: ClassVar = {
        **dict.fromkeys(Locking, "The files are held open. Nothing waits."),
        Locking.UPDATE_LOCK: "The folder is held by a shared flock. Only writers that ask for it wait.",
    }

    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        if endpoint.url.host or not endpoint.path.is_absolute():
            raise BadUsage("A Feather source is written feather:////absolute/folder")
        self._folder = endpoint.path.resolve()

    def open_snapshot(self, choose: Choose, locking: Locking) -> "FeatherSnapshot":
        with ExitStack() as held, _translate_errors(self._folder):
            folder = os.open(self._folder, os.O_DIRECTORY)
            held.callback(os.close, folder)
            if locking is Locking.UPDATE_LOCK:
                fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
            before = _listing(self._folder)
            names = choose([TableName("", name, in_default_schema=True) for name in sorted(before)])
            files = {name: File(self._folder, name, held) for name in names}
            # Opened one after another, they are of one moment only if none changed meanwhile.
            if _listing(self._folder) != before:
                raise SnapshotLost(f"{self._folder} changed while its files were being opened.")
            return FeatherSnapshot(str(self._folder), files, held.pop_all())


class File:
    def __init__(self, folder: Path, name: TableName, held: ExitStack) -> None:
        self._path = folder / f"{name.name}.feather"
        with _translate_errors(self._path):
            self._file = held.enter_context(pa.OSFile(str(self._path)))
            self._opened = _stamp(os.fstat(self._file.fileno()))
            self._batches = pa.ipc.open_file(self._file)
            count = self._batches.num_record_batches
            self._starts = [0, *accumulate(len(self._batches.get_batch(i)) for i in range(count))]
        self.size = Size(self._starts[-1], self._file.size())
        fields = self._batches.schema
        positions = {f.name: f.metadata[b"key"] for f in fields if b"key" in (f.metadata or {})}
        key = tuple(sorted(positions, key=lambda name: positions[name].zfill(4)))
        self.table = Table(name, tuple(map(self._column, fields)), key)

    def _column(self, field: pa.Field) -> Column:
        if field.type not in _TYPES:
            raise Failed(
                f'{self._path}: column "{field.name}" is a {field.type}, which cannot be read.',
                "Leave the table out with --exclude.",
            )
        return Column(field.name, _TYPES[field.type], str(field.type), field.nullable)

    def rows(self, span: Span) -> Batches:
        low = int(span.low[0]) if span.low else 0
        high = int(span.high[0]) if span.high else self.size.rows
        for number, (start, end) in enumerate(pairwise(self._starts)):
            if start < high and low < end:
                try:
                    with _translate_errors(self._path):
                        batch = self._batches.get_batch(number)
                finally:
                    if _stamp(os.fstat(self._file.fileno())) != self._opened:
                        raise SnapshotLost(f"{self._path} was rewritten while it was being read.")
                yield batch[max(low - start, 0) : high - start]


class FeatherSnapshot(Snapshot):
    def __init__(self, database_id: str, files: dict[TableName, File], held: ExitStack) -> None:
        self.database_id, self._files, self._held = database_id, files, held
        self._reader = OneReader(self._read)
        tables = tuple(TableEvidence.of(file.table) for file in files.values())
        self.evidence = SourceEvidence(uuid4().hex, database_id, tables)

    def describe(self, name: TableName) -> tuple[Table, Size]:
        return self._files[name].table, self._files[name].size

    def split(self, table: Table, size: Size, chunk_rows: int) -> Split:
        """Rows that move between chunks are found by comparing, like any change."""
        return by_position(size.rows, chunk_rows)

    def reader(self, raw: bool) -> OneReader:
        return self._reader

    def _read(self, table: Table, span: Span) -> Batches:
        for batch in self._files[table.name].rows(span):
            kept = self._filtered(batch, table.where) if table.where else batch
            yield values.conform(table, [kept.column(column.name) for column in table.columns])

    def _filtered(self, batch: pa.RecordBatch, where: str) -> pa.RecordBatch:
        """Files have no SQL of their own, so a job's filter is DuckDB's."""
        with local_duckdb.translate_errors("a filter"):
            return batch.take(local_duckdb.positions(self._duckdb, batch, where))

    @cached_property
    def _duckdb(self) -> local_duckdb.Database:
        return self._held.enter_context(closing(local_duckdb.open_database()))

    def alive(self) -> bool:
        return True

    def close(self) -> None:
        self._held.close()
