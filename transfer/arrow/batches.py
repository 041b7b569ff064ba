"""Streams of Arrow batches."""

from collections.abc import Generator

import pyarrow as pa

BATCH_BYTES = 4 << 20
"""About how large a reader lets one batch grow. PostgreSQL's compiled reader has a size of its own."""

Batches = Generator[pa.RecordBatch, None, None]
"""It is a generator so that a read that is given up can be closed."""
