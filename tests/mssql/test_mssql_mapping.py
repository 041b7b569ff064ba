"""Filters, views and columns read as text, with SQL Server as the source."""

from tests.mssql import every_type
from tests.support import shop
from tests.support.command import KILLED


def test_a_filter_may_hold_what_a_driver_takes_for_a_parameter(transfer, mssql, duck):
    mssql.run("CREATE TABLE t (k nvarchar(9), n int, [why?] nvarchar(9), PRIMARY KEY (k, n))")
    rows = [(f"é'{n % 3}", n, "what?" if n % 2 else "no") for n in range(12)]
    mssql.insert("t", rows)
    text = """chunk_rows = 4\nmap.t.where = "[why?] LIKE '%?' AND n % 3 <> 0 -- it's %(odd)s?" """
    transfer("start", transfer.job_file(mssql, duck, text))
    assert duck.run("SELECT * FROM t ORDER BY n") == [rows[n] for n in (1, 5, 7, 11)]


def test_a_plan_names_the_locks_and_every_filter_that_is_wrong(transfer, mssql, duck):
    mssql.run("CREATE TABLE a (n int)", "CREATE TABLE b (n int)")
    file = transfer.job_file(mssql, duck, "map.a.where = 'x = 1'\nmap.b.where = 'y = 1'")
    result = transfer("plan", file, expect=2)
    said = result.out + result.err
    assert all(words in said for words in ("filter of a", "filter of b", "tempdb"))


def test_a_write_under_a_view_is_found_in_its_rows(transfer, mssql, duck):
    shop.fill_dense(mssql, 5)
    mssql.run("CREATE VIEW a AS SELECT id, n FROM dense", "CREATE VIEW b AS SELECT id FROM dense")
    file = transfer.job_file(
        mssql, duck, "table = ['a', 'b']\nworkers = 1\nlocking = 'update-lock'"
    )
    transfer("start", file, fail="after-commit:1", expect=KILLED)
    mssql.run("DELETE FROM dense WHERE id = 1")
    assert transfer("resume", "job", "--json", expect=3).codes == ["source-changed"]


def test_every_type_read_as_text_is_parsed_back_exactly(transfer, mssql, duck):
    """A column that has a replacement is read as text."""
    every_type.fill(mssql)
    replaced = (
        f"c{number} = 'NULL'"
        for number, (_, values) in enumerate(every_type.COLUMNS)
        if not isinstance(values[0][1], bytes)
    )
    transfer("start", transfer.job_file(mssql, duck, "[map.t.replace]\n" + "\n".join(replaced)))
    assert duck.run("SELECT * FROM t ORDER BY id") == every_type.expected(mssql)
