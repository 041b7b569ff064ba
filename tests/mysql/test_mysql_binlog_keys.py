"""The keys that the feed gives, looked at directly: comparing would hide a decoder's faults."""

import pytest

from tests.mysql.following import keys

KEYS = {
    "tinyint": "-128, 0, 127",
    "smallint unsigned": "0, 65535",
    "mediumint": "-8388608, -1, 8388607",
    "int(5) zerofill": "7, 4294967295",
    "bigint": "-9223372036854775808, 9007199254740993",
    "bigint unsigned": "0, 9223372036854775808, 18446744073709551615",
    "decimal(5,2)": "-999.99, -0.01, 0, 10.5",
    "decimal(18,0)": "-999999999999999999, 1000000000",
    "decimal(9,9)": "-0.000000001, 0.5",
    "decimal(65,30)": f"-{'9' * 35}.{'0' * 29}1, 1, 1.{'0' * 29}1",
    "bit(11)": "0, 1025",
    "bit(64)": "1, 18446744073709551615",
    "year": "0, 1901, 2155",
    "date": "'0001-01-01', '9999-12-31'",
    "datetime": "'1000-01-01 00:00:00', '9999-12-31 23:59:59'",
    "datetime(3)": "'2022-12-01 05:30:00.001', '2022-12-01 05:30:00.999'",
    "timestamp(6)": "'1970-01-02 00:00:00.000001', '2038-01-19 03:14:07'",
    "timestamp": "'2022-01-01 05:30:00'",
    "time": "'-838:59:59', '00:00:00', '838:59:59'",
    "time(2)": "'-100:30:00', '-00:00:01.25', '-00:00:00.01', '00:00:01.25'",
    "time(3)": "'-00:00:01.001', '25:00:00.5'",
    "time(6)": "'-00:00:00.000001', '-12:34:56.789012'",
    "enum('p','it''s','2','a\\\\b')": "'other', 1, 2, 3, 4",
    "char(3)": "'', 'a ', ' b', '😀'",
    "char(3) COLLATE utf8mb4_nopad_bin": "'', 'a ', 'A', CONCAT('a', CHAR(9))",
    "char(100)": "REPEAT('é', 100), 'x'",
    "varchar(300) COLLATE utf8mb4_nopad_bin": "'a', 'A', 'a ', 'it''s\\\\', CONCAT('n', CHAR(0))",
    "varchar(9) CHARACTER SET latin1 COLLATE latin1_bin": "'é', '€', x'81'",
    "varchar(9) CHARACTER SET sjis": "'表', 'ソ'",
    "char(4) CHARACTER SET utf16": "'é', '😀', 'a '",
    "binary(4)": "x'', x'61', x'0061', x'ff20', x'ffffffff'",
    "varbinary(4)": "x'', x'00', x'0000', x'ff20'",
    "uuid": "'6ccd780c-baba-1026-9564-5b8c65602400', 'f47ac10b-58cc-4372-a567-0e02b2c3d479'",
}
# Of every size that the key's bytes must be found behind.
BEFORE = {
    "float": "1.5",
    "double": "NULL",
    "tinytext": "'t'",
    "mediumblob": "REPEAT('m', 70000)",
    "json": "'[]'",
    "set('a','b','c','d','e','f','g','h','i')": "''",
    "point": "POINT(1, 2)",
    "inet6": "'::1'",
    "varchar(500) COMPRESSED": "REPEAT('v', 400)",
    "text COMPRESSED": "REPEAT('c', 400)",
    "char(0)": "''",
}


def test_keys_of_every_type_are_named_exactly_as_a_reader_gives_them(mariadb, following):
    before = "".join(f"c{n} {kind}, " for n, kind in enumerate(BEFORE))
    changes, removals = ["SET sql_mode = ''"], []
    for number, (kind, listed) in enumerate(KEYS.items()):
        mariadb.run(
            f"CREATE TABLE t{number} (k {kind} PRIMARY KEY)",
            f"CREATE TABLE u{number} ({before} k {kind}, n int, PRIMARY KEY (k, n))",
        )
        depth, rows = 0, ""
        for character in listed:
            depth += (character == "(") - (character == ")")
            rows += "),(" if character == "," and not depth else character
        changes.append(f"INSERT INTO t{number} VALUES ({rows})")
        changes.append(
            f"INSERT INTO u{number} SELECT {', '.join(BEFORE.values())}, k, 1 FROM t{number}"
        )
        removals += [f"DELETE FROM t{number}", f"UPDATE u{number} SET n = 2"]
    feed = following(mariadb)
    mariadb.run(*changes)
    inserted, first = feed.round(), feed.every_key()
    assert inserted.compared == {}
    for table in first:
        assert inserted.deleted[table] == inserted.found[table] == first[table], table

    mariadb.run(*removals)
    removed, second = feed.round(), feed.every_key()
    assert removed.compared == {}
    for table in first:
        assert removed.deleted[table] == first[table] + second[table], table
        assert removed.found[table] == second[table], table


def test_a_key_is_never_taken_for_one_that_its_collation_calls_equal(mariadb, following):
    mariadb.run(
        "CREATE TABLE t (k varchar(5) COLLATE utf8mb4_general_ci PRIMARY KEY)",
        "CREATE TABLE u (k varchar(5) CHARACTER SET cp1250 PRIMARY KEY)",
        "CREATE TABLE d (k date PRIMARY KEY)",
        "INSERT INTO t VALUES ('a'), ('b')",
    )
    feed = following(mariadb)
    mariadb.run(
        "UPDATE t SET k = 'A' WHERE k = 'a'",
        "DELETE FROM t WHERE k = 'b'",
        "SET sql_mode = ''",
        "INSERT INTO u VALUES (x'81'), ('ž')",
        "DELETE FROM u",
        "INSERT INTO d VALUES ('0000-00-00'), ('2019-07-00'), ('2019-07-01')",
        "DELETE FROM d",
        "SET sql_log_bin = 0",
        "INSERT INTO t VALUES ('B')",
    )
    named = feed.round()
    assert (named.deleted["t"], named.found["t"]) == (keys("a", "A", "b"), keys("A"))
    # Keys that no target can hold are passed over, and none becomes "?".
    assert named.deleted["u"] == keys("ž")
    assert named.deleted["d"].total() == 1


def test_many_keys_are_found_through_the_index(mariadb, following):
    mariadb.run(
        "CREATE TABLE t (k varchar(20) CHARACTER SET latin1 COLLATE latin1_bin PRIMARY KEY, v int)",
        "CREATE TABLE u (a int, b varchar(9), c time(1), v int, PRIMARY KEY (a, b, c))",
        "CREATE TABLE w (k bigint unsigned PRIMARY KEY, v int)",
        "INSERT INTO t SELECT CONCAT('é', seq), 0 FROM seq_1_to_20000",
        "INSERT INTO u SELECT seq, seq, '-30:00:00.5', 0 FROM seq_1_to_20000",
        "INSERT INTO w SELECT ~seq, 0 FROM seq_1_to_20000",
    )
    feed = following(mariadb)
    mariadb.run(*(f"UPDATE {table} SET v = 1 LIMIT 1200" for table in "tuw"))
    with feed.view() as view:
        named = feed.round_under(view)
        status = view._connection.execute("SHOW SESSION STATUS LIKE 'Handler_read%next'")
    assert [found.total() for found in named.found.values()] == [1200] * 3
    assert named.found == named.deleted
    assert sum(int(count) for _, count in status) < 15_000


def test_partial_compressed_and_hidden_columns_still_give_keys(mariadb, following):
    mariadb.run(
        "CREATE TABLE t (s longtext, id int DEFAULT 9 PRIMARY KEY, v int)",
        "CREATE TABLE hashed (s text UNIQUE, g int AS (id + 1), i int INVISIBLE, id int PRIMARY KEY)",
        "CREATE TABLE versioned (v int) WITH SYSTEM VERSIONING",
        "SET system_versioning_alter_history = KEEP",
        "ALTER TABLE versioned ADD id timestamp(6) PRIMARY KEY",
        "CREATE TABLE mapped (id int PRIMARY KEY, code int, v int)",
        "INSERT INTO t VALUES ('', 1, 0), ('', 2, 0), ('', 3, 0)",
    )
    feed = following(mariadb, keys={"mapped": ("code",)})
    try:
        mariadb.run(
            "INSERT INTO hashed VALUES ('s', DEFAULT, 5)",
            "INSERT INTO versioned VALUES (1, '2020-01-01')",
            "INSERT INTO mapped VALUES (1, 70, 0)",
            # Over one packet of the protocol.
            "INSERT INTO t VALUES (REPEAT('x', 17000000), 7, 0)",
            "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
            "SET GLOBAL binlog_checksum = NONE",
            "INSERT INTO t VALUES (REPEAT('x', 2000), 4, 0)",
            "SET binlog_row_image = MINIMAL",
            "UPDATE t SET v = 1, s = REPEAT('y', 2000) WHERE id = 1",
            "UPDATE t SET id = 5 WHERE id = 2",
            "SET binlog_row_image = NOBLOB",
            "DELETE FROM t WHERE id = 3",
        )
        named = feed.round()
        assert named.compared == {}
        assert named.deleted["t"] == keys(1, 2, 3, 4, 5, 7)
        assert (named.found["hashed"], named.found["mapped"]) == (keys(5), keys(70))
        assert named.found["versioned"] == feed.every_key()["versioned"]
        assert named.transactions == 8

        mariadb.run(
            "SET binlog_row_image = MINIMAL", "UPDATE mapped SET v = 1", "TRUNCATE TABLE hashed"
        )
        assert set(feed.round().compared) == {"mapped", "hashed"}
    finally:
        mariadb.run("SET GLOBAL log_bin_compress = OFF, GLOBAL binlog_checksum = CRC32")


def test_a_two_digit_year_neither_names_rows_nor_cuts_a_table(mariadb, following):
    if not mariadb.is_mariadb:
        pytest.skip("MySQL has no year(2)")
    mariadb.run("CREATE TABLE t (k year(2) PRIMARY KEY)")
    feed = following(mariadb)
    mariadb.run("INSERT INTO t VALUES (1970), (2005), (2070)")
    assert set(feed.round().compared) == {"t"}
    assert feed.every_key() == {"t": keys(1970, 2005, 2070)}
    with feed.view() as view:
        assert view.split(*view.describe(*view.relations), 1).by == ()
