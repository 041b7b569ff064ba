import pytest

from tests.support import shop
from transfer.engines.sqlite.database import Connection
from transfer.errors import Failed


def test_values_arrive_in_the_forms_that_sqlite_users_expect(transfer, postgres, sqlite):
    postgres.run(
        "CREATE SCHEMA sales; CREATE TABLE sales.t AS SELECT 1 AS id, true b, 0.99::numeric(10,2) small,"
        " 12345678901234567890.1::numeric(30,1) large, date '2024-02-29' d, '007'::text s,"
        " timestamp '2024-01-02 03:04:05.000006' at, '\\x00'::bytea bytes, 1.5::real r",
        "ALTER TABLE sales.t ADD PRIMARY KEY (id)",
    )
    transfer.start(postgres, sqlite)
    texts = ("12345678901234567890.1", "2024-02-29", "007", "2024-01-02 03:04:05.000006")
    assert sqlite.run("SELECT * FROM sales_t") == [(1, 1, 0.99, *texts, b"\x00", 1.5)]
    assert sqlite.run("SELECT name FROM pragma_table_info('sales_t') WHERE pk") == [("id",)]
    transfer("verify", "job")


def test_a_trigger_is_refused(transfer, duck, sqlite):
    shop.fill_dense(duck, 5)
    sqlite.run(
        "CREATE TABLE dense (id INTEGER, n INTEGER, note TEXT)",
        "CREATE TRIGGER meddle AFTER INSERT ON dense BEGIN DELETE FROM dense; END",
    )
    assert transfer.start(duck, sqlite, "--json", expect=3).codes == ["target-has-rules"]


def test_a_table_that_would_ignore_or_convert_rows_does_not(transfer, duck, sqlite):
    duck.run("CREATE TABLE t AS SELECT unnest(['007', '007']) AS s")
    sqlite.run("CREATE TABLE t (s NUMERIC)")
    assert 'column "s"' in transfer.start(duck, sqlite, expect=1).err
    sqlite.run("DROP TABLE t", "CREATE TABLE t (s TEXT UNIQUE ON CONFLICT IGNORE)")
    assert "UNIQUE" in transfer.start(duck, sqlite, expect=1).err


def test_a_full_disk_is_not_taken_for_a_damaged_file(sqlite):
    connection = Connection(sqlite.path, "rwc", 1, "target")
    connection.query("CREATE TABLE t (a)")
    connection.query("PRAGMA max_page_count = 3")
    with pytest.raises(Failed, match="The disk is full under the target"):
        connection.query("INSERT INTO t VALUES (zeroblob(100000))")
    connection.close()
