"""Memory-optimized and graph tables, and columns that store values in ways of their own."""

import json
import random
import struct
from threading import Event, Thread

import pytest

from tests.mssql.mirror import ROWS, TABLE
from tests.tds.table_kinds import GRAPH_SUFFIX

IN_MEMORY = "CREATE TABLE m (id int PRIMARY KEY NONCLUSTERED, v int) WITH (MEMORY_OPTIMIZED = ON)"


@pytest.mark.parametrize("locking", ["snapshot", "update-lock", "no-lock"])
def test_a_memory_optimized_table_is_copied_with_the_others(transfer, mssql, duck, locking):
    mssql.run(TABLE, ROWS, IN_MEMORY, "INSERT INTO m VALUES (1, 5)")
    assert "memory optimization" in transfer.start(mssql, duck, "--locking", locking).out
    assert duck.contents() == mssql.contents()


def test_tables_in_memory_and_on_disk_are_read_at_one_moment(mssql, mirror):
    mssql.run(TABLE, "INSERT INTO t VALUES (1, 0)", IN_MEMORY, "INSERT INTO m VALUES (1, 0)")
    enough = Event()

    def move_money():
        both = "UPDATE t SET v = v - 1; UPDATE m WITH (SNAPSHOT) SET v = v + 1"
        with mssql.connect() as writer:
            while not enough.is_set():
                writer.execute(f"BEGIN TRANSACTION; {both}; COMMIT TRANSACTION")

    copy, moved = mirror(), set()
    (thread := Thread(target=move_money)).start()
    try:
        while len(moved) < 5:
            with copy.snapshot() as snapshot:
                in_memory, on_disk = (copy.rows(snapshot, t)[0][1] for t in copy.tables(snapshot))
            assert in_memory + on_disk == 0
            moved.add(in_memory)
    finally:
        enough.set()
        thread.join()


def test_a_memory_optimized_table_is_followed_by_comparing(transfer, mssql, duck):
    mssql.run(TABLE, ROWS, IN_MEMORY)
    mssql.track("t")
    transfer.start(mssql, duck, "--capture", "log")
    mssql.run("INSERT INTO m VALUES (1, 5)", "DELETE FROM t WHERE id = 1")
    transfer("sync", "job")
    assert duck.contents() == mssql.contents()


def test_what_cannot_be_done_with_a_memory_optimized_table_names_it(transfer, mssql, sqlite, duck):
    mssql.run(IN_MEMORY)
    sqlite.run("CREATE TABLE m (id int PRIMARY KEY, v int)")
    said = transfer.start(sqlite, mssql, expect=(1, 2)).err
    assert "memory-optimized" in said


def test_graph_tables_arrive_with_the_ids_that_join_them(transfer, mssql, other_mssql):
    mssql.controls.version = 17
    mssql.run(
        "CREATE TABLE person (id int PRIMARY KEY) AS NODE",
        "CREATE TABLE knows (since int) AS EDGE",
        "INSERT INTO person (id) VALUES (1), (2)",
    )
    node, start, end = (f"[${name}_id{GRAPH_SUFFIX}]" for name in ("node", "from", "to"))
    mssql.run(f"INSERT INTO knows ({start}, {end}, since) SELECT {node}, {node}, 1999 FROM person")
    assert "graph" in transfer.start(mssql, other_mssql).out
    joined = f"SELECT id, since, {node} FROM person JOIN knows ON {start} = {node} ORDER BY id"
    assert other_mssql.run(joined) == mssql.run(joined)
    assert len(mssql.run(joined)) == 2


def _singles(numbers):
    return struct.pack(f"{len(numbers)}f", *numbers)


@pytest.fixture
def vectors(mssql):
    """Between 10 and 16, floats lie closer together than eight digits can tell."""
    mssql.controls.version = 17
    seeded = random.Random(1)
    made = [[seeded.uniform(10, 16) for _ in range(20)] for _ in range(5)]
    mssql.run("CREATE TABLE t (id int PRIMARY KEY, v vector(20), h vector(2, float16), j json)")
    mssql.insert("t", [(n, json.dumps(v), "[0.5, 2]", '{"a":1.10}') for n, v in enumerate(made)])
    mssql.run("INSERT INTO t (id) VALUES (9)")
    return [_singles(each) for each in made]


def _held(rows):
    return [_singles(json.loads(text)) for (text,) in rows]


@pytest.mark.parametrize(("version", "types"), [(17, "vector vector json"), (16, "nvarchar " * 3)])
def test_vectors_keep_every_bit_and_json_its_type(
    transfer, mssql, other_mssql, duck, vectors, version, types
):
    other_mssql.controls.version = version
    transfer.start(mssql, other_mssql)
    found = other_mssql.run(
        "SELECT TYPE_NAME(user_type_id) FROM sys.columns"
        " WHERE object_id = OBJECT_ID('t') AND name <> 'id' ORDER BY column_id"
    )
    assert [name for (name,) in found] == types.split()
    other_mssql.run("UPDATE t SET v = NULL WHERE id = 1")
    transfer("verify", "job", "--repair")
    transfer.start(other_mssql, duck, name="onward")
    assert _held(duck.run("SELECT v FROM t WHERE id < 9 ORDER BY id")) == vectors
    assert duck.run("SELECT DISTINCT h, j FROM t ORDER BY ALL") == [
        ("[5.0000000e-001,2.0000000e+000]", '{"a":1.10}'),
        (None, None),
    ]


def test_a_driver_that_gets_only_eight_digits_stops_where_they_are_too_few(
    transfer, mssql, duck, vectors
):
    free_tds = mssql.url_with(driver="FreeTDS")
    said = transfer.start(free_tds, duck, expect=1).err
    assert 'column "v"' in said
    assert "mssql-python" in said
    mssql.run(f"UPDATE t SET v = '{[0.25] * 20}'")
    transfer.start(free_tds, duck, "--clear-target")
    assert set(_held(duck.run("SELECT v FROM t"))) == {_singles([0.25] * 20)}


UNPADDED = (
    "SET ANSI_PADDING OFF",
    "CREATE TABLE t (c char(5), b binary(4), v varchar(5), whole char(3) NOT NULL)",
)


@pytest.mark.parametrize("made_by_the_user", [False, True])
def test_short_values_of_unpadded_columns_arrive_as_they_are(
    transfer, mssql, other_mssql, made_by_the_user
):
    mssql.run(*UNPADDED, "INSERT INTO t VALUES ('ab  ', 0x0100, 'x ', 'y'), ('', 0x02, 'z', 'z')")
    if made_by_the_user:
        other_mssql.run(*UNPADDED)
    transfer.start(mssql, other_mssql)
    assert ("ab", b"\1", "x", "y  ") in other_mssql.run("SELECT * FROM t")
    mssql.run("DELETE FROM t WHERE v = 'x'")
    transfer("sync", "job")
    assert other_mssql.run("SELECT * FROM t") == [("", b"\2", "z", "z  ")]


def test_a_value_that_an_unpadded_column_would_trim_stops_the_run(transfer, mssql, other_mssql):
    mssql.run("CREATE TABLE t (v varchar(5))", "INSERT INTO t VALUES ('x ')")
    other_mssql.run("SET ANSI_PADDING OFF", "CREATE TABLE t (v varchar(5))")
    assert "ANSI_PADDING" in transfer.start(mssql, other_mssql, expect=1).err
    assert other_mssql.run("SELECT * FROM t") == []


def test_what_a_column_has_besides_its_type_is_listed(transfer, mssql, other_mssql):
    mssql.run("CREATE TABLE t (x xml(resumes), s int, g uniqueidentifier)")
    with mssql.controls.storage() as catalog:
        catalog.execute("UPDATE sys.columns SET is_sparse = name = 's', is_rowguidcol = name = 'g'")
    [table] = transfer.start(mssql, other_mssql, "--json").json["tables"]
    assert table["left_behind"] == ["XML schema collection of x", "SPARSE on s", "ROWGUIDCOL on g"]
