"""A key that the log names finds its row again, in the source and in a target, whatever its type."""

from tests.engines.mysql import numbers
from tests.mysql.following import counted
from tests.mysql.key_types import as_rows, key_types


def test_rows_with_every_kind_of_key_are_followed_and_deleted(transfer, mysql, other_mysql):
    kinds, statements = list(key_types(mysql, undecoded=True).items()), ["SET sql_mode = ''"]
    for n, (kind, values) in enumerate(kinds):
        statements += [
            f"CREATE TABLE alone{n} (k {kind} PRIMARY KEY, v int DEFAULT 0)",
            f"INSERT INTO alone{n} (k) VALUES {as_rows(values)}",
        ]
    for n, (kind, _) in enumerate(kinds):
        # Each type comes first in one key and last in another, beside a type of another family.
        far = (n + 17) % len(kinds)
        statements += [
            f"CREATE TABLE pair{n} (k {kind}, j {kinds[far][0]}, v int, PRIMARY KEY (k, j))",
            f"INSERT INTO pair{n} SELECT a.k, b.k, 0 FROM alone{n} a, alone{far} b",
        ]
    mysql.run(*statements)
    tables = mysql.tables()

    def contents(database):
        with database.connect() as connection, connection.cursor() as cursor:
            for table in tables:
                cursor.execute(f"SELECT * FROM {table}")
                yield table, database.counted(cursor.fetchall())

    transfer.start(mysql, other_mysql, "--capture", "log", "--workers", 2)
    assert dict(contents(other_mysql)) == dict(contents(mysql))
    mysql.run(
        *(f"UPDATE {table} SET v = 1" for table in tables),
        *(f"DELETE FROM {table} LIMIT 1" for table in tables),
    )
    compared = transfer("sync", "job", "--json").json["feed"]["last_round"]["compared"]
    assert dict(contents(other_mysql)) == dict(contents(mysql))
    assert [why for why in compared.values() if "is not decoded" not in why] == []


def test_one_key_and_over_a_thousand_are_found_in_any_place_of_a_composite(mysql, following):
    """A server treats a list of one as an equality, and may make a join of a long one."""
    kinds, statements = key_types(mysql), ["SET sql_mode = ''"]
    for n, (kind, values) in enumerate(kinds.items()):
        order = "k, n" if n % 2 else "n, k"
        statements += [
            f"CREATE TABLE t{n} (k {kind}, n int DEFAULT 0, v int DEFAULT 0, PRIMARY KEY ({order}))",
            f"INSERT INTO t{n} (k) VALUES {as_rows(values)}",
        ]
    mysql.run(*statements)
    feed = following(mysql)
    for change in (
        "UPDATE t{n} SET v = 1 LIMIT 1",
        "UPDATE t{n} SET v = 2",
        "INSERT INTO t{n} SELECT k, seq, 0 FROM t{n}, " + numbers(501),
    ):
        mysql.run("SET sql_mode = ''", *(change.format(n=n) for n in range(len(kinds))))
        named = feed.round()
        lost = [k for n, k in enumerate(kinds) if named.found[f"t{n}"] != named.deleted[f"t{n}"]]
        assert (lost, named.compared) == ([], {}), change


def test_every_row_is_in_one_chunk_when_every_key_is_a_bound(mysql, following):
    kinds, statements = key_types(mysql, undecoded=True), ["SET sql_mode = ''"]
    for n, (kind, values) in enumerate(kinds.items()):
        statements += [
            f"CREATE TABLE t{n} (k {kind} PRIMARY KEY)",
            f"INSERT INTO t{n} VALUES {as_rows(values)}",
            f"CREATE TABLE u{n} (k {kind}, j {kind}, PRIMARY KEY (k, j))",
            f"INSERT INTO u{n} SELECT a.k, b.k FROM t{n} a, t{n} b",
        ]
    mysql.run(*statements)
    feed, wrong = following(mysql), []
    whole = feed.every_key()
    with feed.snapshot() as snapshot:
        for name in snapshot.relations:
            table, size = snapshot.describe(name)
            split, reader = snapshot.split(table, size, 1), snapshot.reader(False)
            spans = map(split.span, range(split.chunks))
            if counted(b for span in spans for b in reader.read(table, span)) != whole[name.name]:
                wrong.append((name.name, table.columns[0].declared))
    assert wrong == []


def test_two_keys_that_are_one_in_unicode_are_read_again_together(transfer, mysql, duck):
    mysql.run(
        "CREATE TABLE t (k varchar(4) COLLATE cp932_bin, n int, v int, PRIMARY KEY (n, k))",
        "INSERT INTO t VALUES (x'eee0', 1, 1), (x'fbfc', 1, 2), ('a', 1, 3)",
    )
    transfer.start(mysql, duck, "--capture", "log")
    mysql.run("UPDATE t SET v = 9 WHERE v = 1")
    assert not transfer("sync", "job", "--json").json["feed"]["last_round"]["compared"]
    assert duck.run("SELECT k, v FROM t ORDER BY v") == [("髙", 2), ("a", 3), ("髙", 9)]


def test_a_row_set_aside_for_its_key_is_pardoned_when_it_is_mended(transfer, mysql, duck):
    mysql.run(
        "CREATE TABLE t (k varchar(4) COLLATE cp1250_bin PRIMARY KEY)",
        "INSERT INTO t VALUES (x'81'), (x'83'), ('?')",
    )
    transfer.start(mysql, duck, "--capture", "log", "--on-bad-value", "reject")
    mysql.run("UPDATE t SET k = 'ž' WHERE HEX(k) = '81'")
    transfer("sync", "job")
    assert duck.run("FROM t ORDER BY k") == [("?",), ("ž",)]
    assert duck.one("SELECT count(*) FROM _transfer_rejects") == 1
