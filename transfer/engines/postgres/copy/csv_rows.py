"""Arrow batches as the CSV that COPY reads: NULL is an empty field, and all text is quoted."""

import binascii
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from transfer.arrow import undecodable
from transfer.arrow.values import INFINITE_DAYS, INFINITE_MICROSECONDS, storage
from transfer.engines.postgres.copy.binary_format import MICROSECONDS_A_DAY

_OPTIONS = csv.WriteOptions(include_header=False, batch_size=8192)
_FIRST_DAY, _END_DAY = -719_162, 2_932_897


def to_csv(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    arrays = [printable(array) for array in batch.columns]
    arrays = [undecodable.restored(a) if a.type == pa.string() else a for a in arrays]
    csv.write_csv(pa.RecordBatch.from_arrays(arrays, batch.schema.names), sink, _OPTIONS)
    text: bytes = sink.getvalue().to_pybytes()
    return text


def printable(array: pa.Array) -> pa.Array:
    if array.type == pa.binary():
        return pc.binary_join_element_wise("\\x", _hex(array), "")
    if array.type == pa.uuid():
        return _hex(storage(array).cast(pa.binary()))
    if array.type == pa.month_day_nano_interval():
        return pa.array([part and _interval(*part) for part in array.to_pylist()], pa.string())
    if isinstance(array, pa.Time64Array | pa.Date32Array | pa.TimestampArray):
        return _moments(array)
    return array


def _interval(months: int, days: int, nanoseconds: int) -> str:
    return f"{months} months {days} days {nanoseconds // 1000} microseconds"


def _moments(array: pa.Array) -> pa.Array:
    """Arrow prints only the years 1 to 9999 as PostgreSQL reads them, and no 24:00."""
    is_date, is_time = pa.types.is_date(array.type), pa.types.is_time(array.type)
    numbers = array.view(pa.int32() if is_date else pa.int64())
    day = 1 if is_date else MICROSECONDS_A_DAY
    low, high = (0, MICROSECONDS_A_DAY) if is_time else (_FIRST_DAY * day, _END_DAY * day)
    least, most = (extreme.as_py() for extreme in pc.min_max(numbers).values())
    if least is None or low <= least <= most < high:
        return array
    if is_time:
        return pc.if_else(pc.equal(numbers, high), "24:00:00", array.cast(pa.string()))
    infinite = INFINITE_DAYS if is_date else INFINITE_MICROSECONDS
    return pa.array([None if n is None else _moment(n, day, infinite) for n in numbers.to_pylist()])


def _moment(number: int, day: int, infinite: int) -> str:
    if abs(number) == infinite:
        return "infinity" if number > 0 else "-infinity"
    # The calendar repeats every 400 years, which brings any date within Python's range.
    cycles, within = divmod(number * (MICROSECONDS_A_DAY // day), 146_097 * MICROSECONDS_A_DAY)
    moment = datetime(1970, 1, 1) + timedelta(microseconds=within)
    year = moment.year + 400 * cycles
    rest = f"{moment:%m-%d %H:%M:%S.%f}"
    return f"{year:04}-{rest}" if year >= 1 else f"{1 - year:04}-{rest} BC"


def _hex(array: pa.Array) -> pa.Array:
    """Arrow has no such function, but the digits are the whole buffer's, at twice the offsets."""
    validity, offsets, data = array.buffers()
    ends = pa.Array.from_buffers(pa.int32(), array.offset + len(array) + 1, [None, offsets])
    doubled = pc.multiply_checked(ends, pa.scalar(2, pa.int32())).buffers()[1]
    digits = pa.py_buffer(binascii.hexlify(data or b""))
    buffers = [validity, doubled, digits]
    return pa.Array.from_buffers(pa.string(), len(array), buffers, offset=array.offset)
