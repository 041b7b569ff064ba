"""What a login cannot see is not taken to be absent."""

import pytest

from tests.mssql.mirror import ROWS, TABLE

LOG = ("--capture", "log")
AT_ONCE = ("--quiet-seconds", 0)


@pytest.fixture
def guarded(mssql):
    """A table with a policy that shows one of its three rows, except to the tests' own login."""
    mssql.run(TABLE, ROWS)
    mssql.controls.hide_rows("t", "tenants", "c1 = 1", exempt=[mssql.one("SELECT USER_NAME()")])


def test_rows_that_an_unseen_policy_hides_stop_the_job(transfer, mssql, duck, guarded):
    reader = mssql.url_denied("VIEW DEFINITION")
    said = transfer.start(reader, duck, expect=1).err
    assert "1 of the 3 rows" in said
    mssql.obey(said)
    said = transfer.start(reader, duck, expect=1).err
    assert "tenants hides rows of t" in said
    assert duck.everything() == {}
    transfer.start(reader, duck, "--exclude", "t", name="without", expect=2)


def test_a_login_that_a_policy_lets_through_copies_every_row(transfer, mssql, duck, guarded):
    assert "security policy tenants" in transfer.start(mssql, duck).out
    assert duck.run("FROM t ORDER BY id") == [(1, 1), (2, 2), (3, 3)]


def test_a_policy_that_comes_later_deletes_nothing_and_passes_no_check(transfer, mssql, duck):
    mssql.run(TABLE, ROWS)
    mssql.track("t")
    transfer.start(mssql.url_denied("VIEW DEFINITION"), duck, *LOG)
    mssql.run("UPDATE t SET v = 0")
    mssql.controls.hide_rows("t", "tenants")
    for command in ("sync", "verify"):
        assert "GRANT VIEW DEFINITION" in transfer(command, "job", expect=1).err
    assert duck.run("FROM t ORDER BY id") == [(1, 1), (2, 2), (3, 3)]


def test_tables_in_schemas_that_the_login_cannot_see_are_not_skipped(transfer, mssql, database):
    mssql.run(TABLE, ROWS, "CREATE SCHEMA sales", "CREATE TABLE sales.t (n int)")
    mssql.run("INSERT INTO sales.t VALUES (7)")
    reader = mssql.url_denied("VIEW DEFINITION", "SELECT ON SCHEMA::sales")
    part, whole = database("duckdb"), database("duckdb")
    transfer.start(reader, part, "--table", "dbo.*", name="part")
    assert part.one("SELECT count(*) FROM t") == 3
    for pattern in ("sales.*", "*.t", "*.t*"):
        said = transfer.start(reader, whole, "--table", pattern, name="some", expect=(1, 2)).err
        assert "GRANT SELECT ON SCHEMA::[sales]" in said
    mssql.obey(transfer.start(reader, whole, expect=1).err)
    transfer.start(reader, whole)
    assert whole.run("FROM sales.t") == [(7,)]


@pytest.mark.parametrize(("version", "on"), [(16, "t"), (16, "t(v)"), (15, None)])
def test_a_masked_column_is_copied_only_once_it_is_unmasked(transfer, mssql, duck, version, on):
    mssql.run(TABLE, ROWS, "ALTER TABLE t ALTER COLUMN v ADD MASKED WITH (FUNCTION = 'default()')")
    mssql.controls.version = version
    login = mssql.simulator.add_login(denied=["UNMASK"])
    said = transfer.start(mssql.url_of(login), duck, expect=1).err
    assert '"v" of t' in said
    if on:
        mssql.run(f"GRANT UNMASK ON {on} TO [{login.name}]")
    else:
        mssql.obey(said)
    transfer.start(mssql.url_of(login), duck)
    assert duck.contents() == mssql.contents()


def test_a_view_is_copied_only_if_nothing_beneath_it_is_hidden(transfer, mssql, duck):
    mssql.run(TABLE, ROWS, "ALTER TABLE t ALTER COLUMN v ADD MASKED WITH (FUNCTION = 'default()')")
    mssql.run("CREATE VIEW near AS SELECT id, v FROM t", "CREATE VIEW far AS SELECT * FROM near")
    mssql.run("CREATE VIEW ids AS SELECT id FROM t")
    reader = mssql.url_denied("VIEW DEFINITION", "UNMASK")
    mssql.obey(transfer.start(reader, duck, "--table", "ids", name="ids", expect=1).err)
    transfer.start(reader, duck, "--table", "ids", name="ids")
    said = transfer.start(reader, duck, "--table", "far", expect=1).err
    assert '"v" of dbo.t is masked' in said
    mssql.obey(said)
    transfer.start(reader, duck, "--table", "far")
    mssql.controls.hide_rows("t", "tenants", "c1 = 1")
    assert "tenants hides rows of dbo.t" in transfer("sync", "job", expect=1).err
    assert duck.run("FROM far ORDER BY id") == [(1, 1), (2, 2), (3, 3)]


def test_a_view_is_checked_in_the_other_databases_that_it_reads(transfer, mssql, other_mssql, duck):
    other_mssql.run(TABLE, ROWS)
    other_mssql.controls.hide_rows("t", "tenants", "c1 = 1")
    # The simulator cannot read across databases, and only lists the reference.
    mssql.run("CREATE VIEW across AS SELECT 1 AS id")
    [references] = mssql.controls.references.values()
    references.append([other_mssql.name, "dbo", "t", "id"])
    said = transfer.start(mssql, duck, "--table", "across", expect=1).err
    assert "tenants hides rows of dbo.t" in said


def test_a_view_that_is_older_than_its_tables_types_gives_whole_values(
    transfer, mssql, other_mssql
):
    mssql.run("CREATE TABLE t (s varchar(9))", "INSERT INTO t VALUES ('123456789')")
    mssql.run("CREATE VIEW old AS SELECT s FROM t")
    mssql.controls.stale_lengths[mssql.one("SELECT OBJECT_ID('old')")] = 4
    transfer.start(mssql, other_mssql, "--table", "old")
    assert other_mssql.run("SELECT s FROM old") == [("123456789",)]


@pytest.mark.parametrize(
    ("table", "capture"),
    [("t", LOG), ("t", ("--capture", "watermark", "--watermark", "id")), ("over_t", LOG)],
)
def test_a_cutover_needs_to_see_open_transactions(transfer, mssql, duck, table, capture):
    mssql.run(TABLE, ROWS, "CREATE VIEW over_t AS SELECT * FROM t")
    mssql.track("t")
    transfer.start(mssql.url_denied("VIEW SERVER STATE"), duck, *capture, "--table", table)
    with mssql.connect() as writer:
        writer.execute("BEGIN TRANSACTION; INSERT INTO t VALUES (4, 4)")
        mssql.obey(transfer("cutover", "job", *AT_ONCE, expect=1).err)
        assert transfer("cutover", "job", *AT_ONCE, "--json", expect=3).codes == ["still-writing"]
        writer.execute("COMMIT TRANSACTION")
    transfer("cutover", "job", *AT_ONCE)
    assert duck.rows(table) == mssql.rows("t")


@pytest.mark.parametrize("default_schema", ["dbo", None])
def test_a_member_of_a_group_keeps_the_ledger_in_dbo(transfer, postgres, mssql, default_schema):
    postgres.run(
        "CREATE TABLE t (id int PRIMARY KEY, f float8)", "INSERT INTO t VALUES (1, 1), (2, 'NaN')"
    )
    login = mssql.simulator.add_login()
    login.through_group, login.default_schema = True, default_schema
    job = transfer.job_file(postgres, mssql, "on_bad_value = 'reject'\nmap.t.types.f = 'double'")
    transfer("start", job, "--to", mssql.url_of(login))
    assert mssql.run("SELECT * FROM t") == [(1, 1.0)]
    assert {"_transfer_runs", "_transfer_rejects"} < set(mssql.all_tables())
