from datetime import date

import pytest

from tests.support.command import KILLED


@pytest.fixture
def nuls(sqlite):
    """Every tenth row has a NUL."""
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, s TEXT NOT NULL)")
    sqlite.insert("t", [(i, "a\0b" if i % 10 == 5 else "ok") for i in range(100)])
    return sqlite


def test_a_replacement_is_applied_to_bad_values_only_and_counted(transfer, nuls, postgres):
    head = "chunk_rows = 3\nworkers = 1\n"
    assert "replace." in transfer("start", transfer.job_file(nuls, postgres, head), expect=1).err
    rule = head + "map.t.replace.s = \"upper(replace(s, chr(0), '{}'))\""
    transfer(
        "resume",
        transfer.job_file(nuls, postgres, rule.format("?")),
        fail="after-commit:5",
        expect=KILLED,
    )
    changed = transfer(
        "resume", transfer.job_file(nuls, postgres, rule.format("!")), "--json", expect=3
    )
    assert changed.codes == ["job-changed"]
    assert (
        "t: 10 values replaced"
        in transfer("resume", transfer.job_file(nuls, postgres, rule.format("?"))).out
    )
    assert postgres.run("SELECT s, count(*) FROM t GROUP BY s ORDER BY 2") == [
        ("A?B", 10),
        ("ok", 90),
    ]
    transfer("verify", "job")


@pytest.mark.parametrize("point", ["before-commit:4", "after-commit:4"])
@pytest.mark.parametrize("options", [(), ("--staged",)])
def test_rejects_commit_with_their_chunk(transfer, nuls, postgres, point, options):
    reject = ("--on-bad-value", "reject", "--chunk-rows", 10, *options)
    transfer.start(nuls, postgres, *reject, fail=point, expect=KILLED)
    assert postgres.one("SELECT count(*) FROM _transfer_rejects") == len(postgres.ledger_chunks())
    assert "t: 10 rows set aside" in transfer("resume", "job").out
    assert postgres.run("SELECT count(*), count(DISTINCT row_key) FROM _transfer_rejects") == [
        (10, 10)
    ]
    assert (
        postgres.one("SELECT min(row_json) FROM _transfer_rejects")
        == '{"id": 15, "s": "a\\u0000b"}'
    )


def test_the_limit_on_rejects_holds_across_attempts(transfer, nuls, postgres):
    options = ("--on-bad-value", "reject", "--chunk-rows", 10, "--max-rejects", 4)
    assert "--max-rejects" in transfer.start(nuls, postgres, *options, expect=1).err
    transfer("resume", "job", expect=1)
    assert (
        postgres.one("SELECT count(*) FROM _transfer_rejects") == transfer.status()["rejected"] == 4
    )
    assert transfer("resume", "job", "--max-rejects", 10, "--json").json["rows"] == 90


def test_verify_misses_no_lost_reject_and_remove_keeps_them(transfer, nuls, postgres):
    transfer.start(nuls, postgres, "--on-bad-value", "reject")
    postgres.run("DELETE FROM _transfer_rejects WHERE row_key = 'id = 5'")
    assert transfer("verify", "job", "--json", expect=5).json["tables"][0]["missing"] == 1
    transfer("verify", "job", "--repair")
    transfer("start", "job", "--clear-target")
    transfer("remove", "job")
    assert postgres.one("SELECT count(*) FROM _transfer_rejects") == 10


def test_zero_dates_can_be_replaced_or_set_aside(transfer, database, duck):
    source = database("mysql")
    source.run(
        "SET sql_mode = ''",
        "CREATE TABLE t (id int PRIMARY KEY, d date NOT NULL, at datetime)",
        "INSERT INTO t VALUES (1, '0000-00-00', NULL), (2, '2019-07-00', NULL),"
        " (3, '2019-07-01', NULL), (4, '2019-07-01', '0000-00-00')",
    )
    text = "[map.t]\non_bad_value = 'reject'\nreplace.d = \"nullif(replace(d, '-00', '-01'), '0000-01-01')\""
    report = transfer("start", transfer.job_file(source, duck, text), "--json").json
    assert (report["replaced"], report["rejected"]) == (2, 1)
    assert duck.run("SELECT id, d FROM t ORDER BY id") == [
        (1, None),
        (2, date(2019, 7, 1)),
        (3, date(2019, 7, 1)),
    ]
    transfer("verify", "job")


def test_setting_rows_aside_spares_the_extremes_that_the_target_can_hold(transfer, postgres, duck):
    postgres.run(
        "CREATE TABLE t (d date, at timestamptz, n numeric(5,1))",
        "INSERT INTO t VALUES ('infinity', '0044-03-15 10:00+00 BC', -0.5), ('10000-01-01', '-infinity', 0)",
    )
    transfer.start(postgres, duck, "--on-bad-value", "reject")
    postgres.run("INSERT INTO t VALUES (NULL, NULL, 'NaN'), (NULL, '294276-01-01', 1)")
    assert transfer("sync", "job", "--json").json["rejected"] == 2
    assert duck.run("SET TimeZone = 'UTC'", "SELECT COLUMNS(*)::text FROM t ORDER BY t.n") == [
        ("infinity", "0044-03-15 (BC) 10:00:00+00", "-0.5"),
        ("10000-01-01", "-infinity", "0.0"),
    ]


def test_the_remedy_in_extract_is_a_start_and_keeps_the_tables_name(transfer, postgres, duck):
    # The plan does not look at a view's values, so this one is first met in extract.
    postgres.run("CREATE VIEW resumes AS SELECT 'NaN'::numeric(4,1) AS n")
    said = transfer.start(postgres, duck, "--staged", "--table", "resumes", expect=1).err
    assert "start --on-bad-value" in said
    assert '[map."resumes"]' in said
