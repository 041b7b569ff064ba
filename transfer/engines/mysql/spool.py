"""Chunks of a table that has no key to cut along.

The server shows no row address, and skipping rows with OFFSET would read the table once per chunk.
So a snapshot scans it once, into a scratch file, and a chunk is a range of positions in that file.
Whatever order a scan comes in, its ranges hold each row once. A resume compares the committed
ranges under its own scan, so a change of order can cause a refusal but never a wrong copy.
"""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import pyarrow as pa

from transfer.engines.mysql.reading import Texts
from transfer.engines.sql.connections import closed_on_error
from transfer.errors import Failed
from transfer.model.tables import Span


class Spool:
    def __init__(self, folder: Path, columns: int, scan: Texts) -> None:
        self._folder, self._starts = folder, [0]
        with self._translate_errors():
            # It has no name, so that no kill leaves behind the values that a job masks.
            self._file = TemporaryFile(dir=folder)  # noqa: SIM115
        schema = pa.schema([(f"c{index}", pa.binary()) for index in range(columns)])
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with (
            closed_on_error(self),
            self._translate_errors(),
            closing(scan),
            pa.ipc.new_file(self._file, schema, options=options) as file,
        ):
            for texts in scan:
                file.write_batch(pa.RecordBatch.from_arrays(texts, schema=schema))
                self._starts.append(self._starts[-1] + len(texts[0]))

    def read(self, span: Span) -> Texts:
        low = int(span.low[0]) if span.low else 0
        high = min(int(span.high[0]), self._starts[-1]) if span.high else self._starts[-1]
        with self._translate_errors():
            # Each block is read at its own position, and one thread reads at a time.
            file = pa.ipc.open_file(self._file, options=pa.ipc.IpcReadOptions(use_threads=False))
            while low < high:
                number = bisect_right(self._starts, low) - 1
                part = file.get_batch(number).slice(low - self._starts[number], high - low)
                low += len(part)
                # The slice is copied, so that a small chunk does not hold on to the whole block.
                yield [pa.concat_arrays([column]) for column in part.columns]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Failed(
                f"Cannot use a scratch file in {self._folder}: {error}",
                "A table with no key is held there while it is read. Make room, then resume.",
            ) from None

    def close(self) -> None:
        # Closing writes what is buffered, which fails again on a full disk.
        with suppress(OSError):
            self._file.close()
