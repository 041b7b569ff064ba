"""Values that are written after the plan, and do not fit the type that it chose."""

import json

import pytest

import transfer as api

ROWS = "SELECT id, n, d::text FROM items ORDER BY id"


@pytest.fixture
def planned(sqlite):
    sqlite.run(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, s TEXT, n INTEGER, d DATE, b BLOB)",
        "INSERT INTO items VALUES (1, 'a', 1, '2020-01-01', x'00')",
    )


@pytest.mark.parametrize("feed", ["", "capture = 'watermark'\nwatermark = 'id'"])
def test_a_stray_is_set_aside_or_replaced_as_advised(transfer, sqlite, duck, planned, feed):
    job = f"{feed}\n[map.items]\nmask.s = 'md5(s)'\n"
    transfer("start", transfer.job_file(sqlite, duck, job))
    sqlite.run(
        "INSERT INTO items VALUES (2, 'a', 'n/a', '2020-01-02', NULL),"
        " (3, 'a', 3, 'soon', 'word'), (4, 'a', 4, NULL, NULL)"
    )
    assert "resume --on-bad-value reject" in transfer("sync", "job", expect=1).err
    transfer.job_file(sqlite, duck, job + """replace.n = "if(n = 'n/a', -1, 0)" """)
    transfer("resume", "job", "--on-bad-value", "reject")
    assert duck.run(ROWS) == [(1, 1, "2020-01-01"), (2, -1, "2020-01-02"), (4, 4, None)]
    [(key, row)] = duck.run("SELECT row_key, row_json FROM _transfer_rejects")
    assert (key, json.loads(row)["d"], json.loads(row)["b"]) == ("id = 3", "soon", "word")
    sqlite.run("UPDATE items SET d = NULL, b = NULL WHERE id = 3")
    transfer("sync", "job")
    assert duck.run(ROWS)[2] == (3, 3, None)
    assert duck.run("FROM _transfer_rejects") == []


def test_a_stray_that_no_rule_can_take_is_advised_a_reload(
    transfer, sqlite, duck, planned, monkeypatch
):
    job = "on_bad_value = 'reject'\n[map.items]\nmask.n = 'md5(n::text)'"
    transfer("start", transfer.job_file(sqlite, duck, job))
    sqlite.run("UPDATE items SET n = 'private'")
    said = transfer("sync", "job", expect=1).err
    assert ("sync --reload items" in said, "reject" in said, "private" in said) == (
        True,
        False,
        False,
    )
    monkeypatch.setenv("TRANSFER_HOME", str(transfer.home))
    api.sync("job", reload="items")
    assert duck.run("SELECT n = md5('private') FROM items") == [(True,)]
