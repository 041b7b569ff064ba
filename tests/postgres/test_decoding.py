"""The compiled loops, against the server's own values and against the decoder that stands in for them."""

import random
import struct
from contextlib import closing, suppress
from decimal import Context, Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.postgres.test_values import VALUES, fill
from transfer.arrow import values
from transfer.engines.contracts.base import Options
from transfer.engines.postgres import catalog, native
from transfer.engines.postgres.copy import arrow_reader
from transfer.engines.postgres.copy.arrow_reader import ArrowReader
from transfer.engines.postgres.copy.decoding import Decoder, NotANumber
from transfer.engines.postgres.copy.stream import copy_out
from transfer.engines.postgres.driver.connection import Connection, Server
from transfer.errors import BadValue, Failed, Transient
from transfer.job.urls import resolve
from transfer.model.types import TEXT, DataType, Kind


@pytest.fixture
def server(postgres, tmp_path):
    return Server(resolve("source", postgres.url, tmp_path), Options(1, 5, tmp_path))


@pytest.fixture(params=["compiled", "not compiled"])
def either(request, monkeypatch):
    if request.param == "not compiled":
        monkeypatch.setattr(native, "load", lambda: None)


def table_of(server):
    with closing(Connection(server)) as connection:
        [relation] = catalog.relations(connection, catalog.table_names(connection)).values()
    return relation.table


def read(server, rows="t ORDER BY 1"):
    with closing(Connection(server)) as connection:
        return list(ArrowReader(connection).read(table_of(server), rows))


def test_the_installed_package_has_its_compiled_loops():
    assert native.load()


def as_bytes(array):
    array = values.storage(array)
    if array.type in (pa.string(), pa.binary(), pa.bool_()):
        return array.to_pylist()
    return array.view(pa.binary(array.type.byte_width)).to_pylist()


def test_every_type_reads_the_same_without_them(postgres, server, monkeypatch):
    fill(postgres, VALUES)
    [compiled] = read(server)
    monkeypatch.setattr(native, "load", lambda: None)
    [other] = read(server)
    assert compiled.schema == other.schema
    # These are the values' own bytes, so a NaN equals itself and nothing is rounded for printing.
    for ours, theirs in zip(compiled.columns, other.columns, strict=True):
        assert as_bytes(ours) == as_bytes(theirs)


def test_decimals_of_every_precision_and_scale_keep_their_digits(postgres, server, either):
    chance, exact = random.Random(7), Context(prec=38)
    kinds = [(digits, scale) for digits in range(1, 39) for scale in range(digits + 1)]

    def some(digits):
        length = chance.randint(1, digits)
        return chance.randrange(-(10**length) + 1, 10**length) * 10 ** chance.randint(
            0, digits - length
        )

    rows = [
        tuple(Decimal(whole(digits)).scaleb(-scale, exact) for digits, scale in kinds)
        for whole in (
            lambda _: 0,
            lambda _: 1,
            lambda d: 10**d - 1,
            lambda d: 1 - 10**d,
            *[some] * 8,
        )
    ]
    selected = (
        ", ".join(
            f"({value})::numeric({d},{s}) c{d}_{s}"
            for value, (d, s) in zip(row, kinds, strict=True)
        )
        for row in rows
    )
    postgres.run(f"CREATE VIEW t AS {' UNION ALL '.join(f'SELECT {each}' for each in selected)}")
    assert [tuple(row.values()) for row in read(server, "t")[0].to_pylist()] == rows


def test_a_decimal_that_is_not_a_number_is_named_by_its_key(postgres, server, either):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, n numeric(5,1))")
    postgres.run("INSERT INTO t VALUES (1, 0), (2, NULL), (3, 'NaN')")
    with pytest.raises(BadValue, match=r"id = 3.*NaN does not fit a decimal of 5 digits"):
        read(server)


def test_rows_and_nulls_keep_their_places_across_blocks(postgres, server, either, monkeypatch):
    monkeypatch.setattr(arrow_reader, "BLOCK_BYTES", 1 << 20)
    postgres.run("""
        CREATE TABLE t AS SELECT i, CASE WHEN i % 3 > 0 THEN i % 7 < 3 END b,
            CASE WHEN i % 5 > 0 THEN repeat('é', CASE i WHEN 4001 THEN 1000000 ELSE i % 999 END) END s
        FROM generate_series(1, 9000) i""")
    batches = read(server)
    assert len(batches) > 2
    rows = [tuple(row.values()) for batch in batches for row in batch.to_pylist()]
    assert rows == postgres.run("SELECT * FROM t ORDER BY i")
    assert not any(map(len, read(server, "t WHERE false")))


@pytest.mark.parametrize(
    ("trouble", "kind"),
    [("1 / (i - 900) = 7", Failed), ("pg_terminate_backend(pg_backend_pid())", Transient)],
)
def test_rows_that_break_off_are_an_error_and_not_a_short_chunk(
    postgres, server, either, trouble, kind
):
    postgres.run("CREATE TABLE t AS SELECT generate_series(1, 5000) i")
    rows = f"t WHERE CASE i WHEN 900 THEN {trouble} ELSE true END"
    with pytest.raises(kind):
        read(server, rows)
    with closing(Connection(server)) as connection, pytest.raises(kind):
        list(copy_out(connection, f"COPY (SELECT * FROM {rows}) TO STDOUT"))


def test_a_connection_serves_again_after_a_copy_was_given_up(server, either):
    rows = "COPY (SELECT repeat('x', 999) FROM generate_series(1, {})) TO STDOUT"
    with closing(Connection(server)) as connection:
        with closing(copy_out(connection, rows.format(9000))) as blocks:
            next(blocks)
        assert b"".join(copy_out(connection, rows.format(2))) == (b"x" * 999 + b"\n") * 2


def test_narrow_rows_do_not_pile_up_without_the_compiled_loops(postgres, server, monkeypatch):
    monkeypatch.setattr(native, "load", lambda: None)
    monkeypatch.setattr(arrow_reader, "BLOCK_BYTES", 64_000)
    postgres.run("CREATE TABLE t AS SELECT generate_series(1, 5000) i")
    sizes = [len(batch) for batch in read(server)]
    assert sum(sizes) == 5000
    assert max(sizes) <= 1000


@pytest.mark.parametrize("value", ["'170000000 years'::interval", "repeat('9', 5000)::json"])
def test_an_answer_that_python_cannot_hold_is_an_ordinary_failure(server, value):
    with closing(Connection(server)) as connection, pytest.raises(Failed, match="cannot be read"):
        connection.execute(f"SELECT {value}")


def field(value):
    return struct.pack("!i", len(value)) + value


SENT = [DataType(Kind.INTEGER, 32), TEXT, DataType(Kind.DECIMAL, 5, 1)]
ROW = b"\0\3" + field(b"\0\0\0\7") + field(b"abc") + field(struct.pack("!6h", 2, 0, 0, 1, 12, 5000))


def decoded(block):
    return [each.to_pylist() for each in Decoder(native.load(), SENT).decode(pa.py_buffer(block))]


def test_a_block_that_ends_within_a_row_is_refused():
    assert decoded(ROW) == [[7], ["abc"], [Decimal("12.5")]]
    for length in range(1, len(ROW)):
        with pytest.raises(Failed):
            decoded(ROW + ROW[:length])


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(st.dictionaries(st.integers(0, 2 * len(ROW) - 1), st.integers(0, 255), max_size=3))
def test_a_damaged_block_is_refused_or_gives_sound_arrays(damage):
    block = bytes(damage.get(place, byte) for place, byte in enumerate(ROW * 2))
    with suppress(Failed, NotANumber):
        numbers, texts, decimals = Decoder(native.load(), SENT).decode(pa.py_buffer(block))
        for array in (numbers, texts.view(pa.binary()), decimals):
            array.validate(full=True)
