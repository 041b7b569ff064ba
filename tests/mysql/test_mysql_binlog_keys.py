"""The keys that the feed gives, looked at directly: comparing would hide a decoder's faults."""

import pytest

from tests.engines.mysql import numbers
from tests.mysql.following import keys
from tests.mysql.key_types import as_rows, key_types

# Of every size that the key's bytes must be found behind.
BEFORE = {
    "float": "1.5",
    "double": "NULL",
    "tinytext": "'t'",
    "mediumblob": "REPEAT('m', 70000)",
    "json": "'[]'",
    "set('a','b','c','d','e','f','g','h','i')": "''",
    "point": "POINT(1, 2)",
    "char(0)": "''",
}
BEFORE_ON_MARIADB = {
    "inet6": "'::1'",
    "varchar(500) COMPRESSED": "REPEAT('v', 400)",
    "text COMPRESSED": "REPEAT('c', 400)",
}
BEFORE_ON_MYSQL = {"vector(2)": "STRING_TO_VECTOR('[1,2]')"}


def test_keys_of_every_type_are_named_exactly_as_a_reader_gives_them(mysql, following):
    others = BEFORE | (BEFORE_ON_MARIADB if mysql.is_mariadb else BEFORE_ON_MYSQL)
    before = "".join(f"c{n} {kind}, " for n, kind in enumerate(others))
    changes, removals = ["SET sql_mode = ''"], []
    for number, (kind, values) in enumerate(key_types(mysql).items()):
        mysql.run(
            f"CREATE TABLE t{number} (k {kind} PRIMARY KEY)",
            f"CREATE TABLE u{number} ({before} k {kind}, n int, PRIMARY KEY (k, n))",
        )
        changes.append(f"INSERT INTO t{number} VALUES {as_rows(values)}")
        changes.append(
            f"INSERT INTO u{number} SELECT {', '.join(others.values())}, k, 1 FROM t{number}"
        )
        removals += [f"DELETE FROM t{number}", f"UPDATE u{number} SET n = 2"]
    feed = following(mysql)
    mysql.run(*changes)
    inserted, first = feed.round(), feed.every_key()
    assert inserted.compared == {}
    for table in first:
        assert inserted.deleted[table] == inserted.found[table] == first[table], table

    mysql.run(*removals)
    removed, second = feed.round(), feed.every_key()
    assert removed.compared == {}
    for table in first:
        assert removed.deleted[table] == first[table] + second[table], table
        assert removed.found[table] == second[table], table


def test_a_key_is_never_taken_for_one_that_its_collation_calls_equal(mysql, following):
    mysql.run(
        "CREATE TABLE t (k varchar(5) COLLATE utf8mb4_general_ci PRIMARY KEY)",
        "CREATE TABLE u (k varchar(5) CHARACTER SET cp1250 PRIMARY KEY)",
        "CREATE TABLE d (k date PRIMARY KEY)",
        "INSERT INTO t VALUES ('a'), ('b')",
    )
    feed = following(mysql)
    mysql.run(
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
    # A key that no target can hold is marked as bad or passed over, and never becomes "?".
    [bad] = named.deleted["u"] - keys("ž")
    assert bad.endswith("%FF81',)")
    assert named.deleted["d"].total() == 1


def test_many_keys_are_found_through_the_index(mysql, following):
    mysql.run(
        "CREATE TABLE t (k varchar(20) CHARACTER SET latin1 COLLATE latin1_bin PRIMARY KEY, v int)",
        "CREATE TABLE u (a int, b varchar(9), c time(1), v int, PRIMARY KEY (a, b, c))",
        "CREATE TABLE w (k bigint unsigned PRIMARY KEY, v int)",
        f"INSERT INTO t SELECT CONCAT('é', seq), 0 FROM {numbers(20000)}",
        f"INSERT INTO u SELECT seq, seq, '-30:00:00.5', 0 FROM {numbers(20000)}",
        "CREATE TABLE x (a int, b enum('p', 'q'), v int, PRIMARY KEY (a, b))",
        f"INSERT INTO x SELECT seq, 1 + seq % 2, 0 FROM {numbers(20000)}",
        f"INSERT INTO w SELECT ~seq, 0 FROM {numbers(20000)}",
    )
    feed = following(mysql)
    mysql.run(*(f"UPDATE {table} SET v = 1 LIMIT 1200" for table in "tuwx"))
    with feed.snapshot() as snapshot:
        named = feed.round_under(snapshot)
        status = snapshot._connection.execute("SHOW SESSION STATUS LIKE 'Handler_read%next'")
    assert [found.total() for found in named.found.values()] == [1200] * 4
    assert named.found == named.deleted
    assert sum(int(count) for _, count in status) < 15_000


@pytest.mark.older_only
def test_partial_compressed_and_hidden_columns_still_give_keys(mysql, following):
    mysql.run(
        "CREATE TABLE t (s longtext, id int DEFAULT 9 PRIMARY KEY, v int)",
        "CREATE TABLE hashed (s text UNIQUE, g int AS (id + 1), i int INVISIBLE, id int PRIMARY KEY)",
        "CREATE TABLE versioned (v int) WITH SYSTEM VERSIONING",
        "SET system_versioning_alter_history = KEEP",
        "ALTER TABLE versioned ADD id timestamp(6) PRIMARY KEY",
        "CREATE TABLE mapped (id int PRIMARY KEY, code int, v int)",
        "INSERT INTO t VALUES ('', 1, 0), ('', 2, 0), ('', 3, 0)",
    )
    feed = following(mysql, keys={"mapped": ("code",)})
    try:
        mysql.run(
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

        mysql.run(
            "SET binlog_row_image = MINIMAL", "UPDATE mapped SET v = 1", "TRUNCATE TABLE hashed"
        )
        assert set(feed.round().compared) == {"mapped", "hashed"}
    finally:
        mysql.run("SET GLOBAL log_bin_compress = OFF, GLOBAL binlog_checksum = CRC32")


@pytest.mark.newer_only
def test_mysqls_compressed_partial_and_tagged_transactions_still_give_keys(mysql, following):
    mysql.run(
        "CREATE TABLE t (s longtext, j json, id int PRIMARY KEY)",
        "CREATE TABLE hidden (i int INVISIBLE, g int AS (id + 1), id int PRIMARY KEY, KEY ((id * 2)))",
        f"INSERT INTO t SELECT '', JSON_OBJECT('a', 1, 'b', REPEAT('b', 99)), seq FROM {numbers(3)}",
    )
    feed = following(mysql)
    mysql.run(
        "INSERT INTO hidden (id) VALUES (5)",
        # Over one packet of the protocol.
        "INSERT INTO t VALUES (REPEAT('x', 17000000), NULL, 7)",
        "SET binlog_transaction_compression = ON",
        "INSERT INTO t VALUES (REPEAT('x', 2000), NULL, 4)",
        "SET binlog_row_value_options = PARTIAL_JSON",
        "UPDATE t SET j = JSON_SET(j, '$.a', 2) WHERE id = 1",
        "SET binlog_row_image = MINIMAL, gtid_next = 'AUTOMATIC:night'",
        "UPDATE t SET j = JSON_SET(j, '$.a', 2), id = 5 WHERE id = 2",
        "SET binlog_row_image = NOBLOB, binlog_transaction_compression = OFF",
        "DELETE FROM t WHERE id = 3",
    )
    named = feed.round()
    assert (named.compared, named.transactions) == ({}, 6)
    assert named.deleted == {"t": keys(1, 2, 3, 4, 5, 7), "hidden": keys(5)}
    # A new feed asks for the log by its GTIDs, of which some now have a tag.
    feed = following(mysql)
    mysql.run("DELETE FROM t WHERE id = 1")
    assert feed.round().deleted == {"t": keys(1)}


@pytest.mark.older_only
def test_a_two_digit_year_neither_names_rows_nor_cuts_a_table(mysql, following):
    mysql.run("CREATE TABLE t (k year(2) PRIMARY KEY)")
    feed = following(mysql)
    mysql.run("INSERT INTO t VALUES (1970), (2005), (2070)")
    assert set(feed.round().compared) == {"t"}
    assert feed.every_key() == {"t": keys(1970, 2005, 2070)}
    with feed.snapshot() as snapshot:
        assert snapshot.split(*snapshot.describe(*snapshot.relations), 1).by == ()
