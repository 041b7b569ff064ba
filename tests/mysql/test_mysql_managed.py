"""Targets that demand a primary key, written by a login with only the documented grants."""

from contextlib import ExitStack

import pymysql
import pytest

PASSWORD = {"TRANSFER_TARGET_PASSWORD": "secret"}


@pytest.mark.parametrize("setting", ["demanded", "generated"])
def test_tables_keep_their_keys_where_the_server_demands_one(
    transfer, postgres, mysql, managed, setting
):
    postgres.run(
        """CREATE TABLE keyed (id serial PRIMARY KEY, my_row_id int, v text);
        CREATE TABLE child (a int, b int REFERENCES keyed, PRIMARY KEY (a, b));
        CREATE TABLE loose (id serial, x float8); CREATE TABLE late (id int NOT NULL);
        INSERT INTO keyed (v) VALUES ('a'), ('b'), ('c'); INSERT INTO child VALUES (1, 1);
        INSERT INTO loose VALUES (1, 1), (1, 1), (2, NULL); INSERT INTO late VALUES (1)"""
    )
    with ExitStack() as settings:
        if not mysql.is_mariadb:
            managed({"demanded": "aiven", "generated": "azure"}[setting])
        elif setting == "demanded":
            settings.enter_context(mysql.server.set_globally(innodb_force_primary_key="ON"))
        else:
            pytest.skip("only MySQL generates keys")
        transfer.environment |= PASSWORD
        options = "--chunk-rows", 2, "--on-bad-value", "reject"
        transfer.interrupt(postgres, mysql.writer(), *options)
        report = transfer("resume", "job", "--json").json
        postgres.run(
            "UPDATE keyed SET v = 'z'; DELETE FROM loose WHERE id = 2; UPDATE late SET id = 2;"
            " INSERT INTO loose VALUES (3, 'NaN')"
        )
        transfer("sync", "job")
    postgres.run("DELETE FROM loose WHERE id = 3")
    assert mysql.contents() == postgres.contents()
    assert mysql.one("SELECT count(*) FROM _transfer_rejects") == 1
    assert (mysql.key("keyed"), mysql.key("child")) == (["id"], ["a", "b"])
    assert [row[0] for row in mysql.run("SHOW COLUMNS FROM keyed")] == ["id", "my_row_id", "v"]
    listed = {table["name"] for table in report["tables"] if "_transfer_row" in str(table)}
    assert listed == {"loose", "late"}
    mysql.run("INSERT INTO keyed (v) VALUES ('d')", "INSERT INTO loose (x) VALUES (5)")
    assert mysql.one("SELECT max(id) FROM keyed") == 4
    with pytest.raises(pymysql.IntegrityError):
        mysql.run("INSERT INTO child VALUES (1, 9)")


@pytest.mark.newer_only
def test_a_key_that_the_server_generated_is_no_stand_in_for_the_sources(
    transfer, mysql, other_mysql, managed
):
    managed("azure")
    mysql.run("CREATE TABLE t (id int PRIMARY KEY, n int)", "CREATE TABLE loose (n int)")
    other_mysql.run("CREATE TABLE t (id int NOT NULL, n int)", "CREATE TABLE loose (n int)")
    mysql.run("INSERT INTO t VALUES (1, 1)", "INSERT INTO loose VALUES (1), (1)")
    transfer.start(mysql, other_mysql.writer())
    mysql.run("UPDATE t SET n = 2", "DELETE FROM loose WHERE my_row_id = 1")
    transfer("sync", "job", env=PASSWORD)
    assert other_mysql.contents() == mysql.contents()
    assert other_mysql.run("SELECT my_row_id FROM loose") == [(2,)]
    with pytest.raises(pymysql.IntegrityError):
        other_mysql.run("INSERT INTO t VALUES (1, 3)")


@pytest.mark.newer_only
def test_a_trigger_that_the_login_cannot_see_is_not_taken_for_none(transfer, sqlite, mysql):
    sqlite.run("CREATE TABLE t (n integer)", "INSERT INTO t VALUES (1)")
    mysql.run(
        "CREATE TABLE t (n bigint)",
        "CREATE TRIGGER meddle BEFORE INSERT ON t FOR EACH ROW SET NEW.n = 0",
    )
    _, url = mysql.user(f"SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER ON {mysql.name}.*")
    refused = transfer.start(sqlite, url, expect=3).err
    mysql.run(refused[refused.index("GRANT ") :].partition(";")[0])
    assert "trigger meddle" in transfer.start(sqlite, url, expect=3).err
    assert mysql.run("SELECT * FROM t") == []
