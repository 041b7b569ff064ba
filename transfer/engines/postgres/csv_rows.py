"""Arrow batches as the CSV that COPY reads: NULL is an empty field, and all text is quoted."""

import binascii

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from transfer.engines.values import storage

_OPTIONS = csv.WriteOptions(include_header=False, batch_size=8192)


def to_csv(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    arrays = [_printable(array) for array in batch.columns]
    csv.write_csv(pa.RecordBatch.from_arrays(arrays, batch.schema.names), sink, _OPTIONS)
    text: bytes = sink.getvalue().to_pybytes()
    return text


def _printable(array: pa.Array) -> pa.Array:
    if array.type == pa.binary():
        return pc.binary_join_element_wise("\\x", _hex(array), "")
    if array.type == pa.uuid():
        return _hex(storage(array).cast(pa.binary()))
    if array.type == pa.month_day_nano_interval():
        return _intervals(array)
    return array


def _intervals(array: pa.Array) -> pa.Array:
    """Arrow cannot print them. Each is 32 bits of months, 32 of days and 64 of nanoseconds."""
    whole = array.view(pa.binary(16)).cast(pa.binary())
    months, days, nanoseconds = (
        pc.binary_slice(whole, start, start + size)
        .cast(pa.binary(size))
        .view(pa.type_for_alias(f"int{8 * size}"))
        for start, size in ((0, 4), (4, 4), (8, 8))
    )
    words = (months, "months", days, "days", pc.divide(nanoseconds, 1000), "microseconds", " ")
    return pc.binary_join_element_wise(*(pc.cast(word, pa.string()) for word in words))


def _hex(array: pa.Array) -> pa.Array:
    """Arrow has no such function, but the digits are the whole buffer's, at twice the offsets."""
    validity, offsets, data = array.buffers()
    ends = pa.Array.from_buffers(pa.int32(), array.offset + len(array) + 1, [None, offsets])
    doubled = pc.multiply_checked(ends, pa.scalar(2, pa.int32())).buffers()[1]
    digits = pa.py_buffer(binascii.hexlify(data or b""))
    buffers = [validity, doubled, digits]
    return pa.Array.from_buffers(pa.string(), len(array), buffers, offset=array.offset)
