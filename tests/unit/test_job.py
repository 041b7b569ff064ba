"""What a user may type for a job, with no database behind it."""

from pathlib import Path

import pytest

from transfer.errors import BadUsage
from transfer.job.definition import define
from transfer.job.urls import resolve, without_password
from transfer.service.metrics import expose


@pytest.mark.parametrize(
    "typed",
    [
        "postgresql://me:12/hush==@db/shop",
        "odbc:///?odbc_connect=DSN%3Dx%3BPWD%3Dhush&autocommit=true",
        "odbc:///?autocommit=true&odbc_connect=DSN%3Dx%3BPWD%3Dhush",
        "odbc://host/?odbc_connect=DSN=x;PWD=hush",
        "odbc://me:hush@host/?odbc_connect=DSN=x",
        "odbc:///?odbc_connect=DSN=x;NEWPWD=hush;KeyStoreSecret={;hush};Auth_AccessToken=hush",
    ],
)
def test_a_secret_reaches_the_driver_but_is_neither_stored_nor_shown(typed):
    job = define({"name": "job", "from": typed, "to": "out.duckdb"})
    assert "hush" in (job.source.odbc_connect or job.source.url.password)
    assert "hush" not in str(job.described())


def test_a_password_is_added_to_an_odbc_string_that_has_only_other_secrets():
    source = resolve("source", "odbc:///?odbc_connect=DSN=x;Token=t", Path(), "hush")
    assert source.odbc_connect == "DSN=x;Token=t;PWD=hush"


def test_a_password_is_cut_from_a_url_that_will_not_parse():
    assert without_password("jdbc:postgresql://me:hush@db/x") == "jdbc:postgresql://me@db/x"


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("sqlserver://db;user=me;password=hush", "not a valid URL"),
        ("mssql://db/shop;pwd=hush", "not a valid URL"),
        ("~no-such-user/a.sqlite", "home folder"),
        ("sqlite:///~no-such-user/a", "home folder"),
    ],
)
def test_a_bad_url_is_explained(typed, words):
    with pytest.raises(BadUsage, match=words) as raised:
        resolve("source", typed, Path())
    assert "hush" not in raised.value.message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[map.t]\nDrop = 'salary'\ndrop = 'note'", "twice"),
        ("workers = " + "9" * 5000, "digits"),
        ("table = " + "[" * 5000, "job.toml"),
    ],
    ids=["twice", "long", "deep"],
)
def test_a_bad_job_file_is_bad_usage(tmp_path, text, words):
    (file := tmp_path / "job.toml").write_text(f"from = 'a.sqlite'\nto = 'b.sqlite'\n{text}")
    with pytest.raises(BadUsage, match=words):
        define({}, file)


def test_a_malformed_metrics_host_is_bad_usage():
    with pytest.raises(BadUsage, match="host"):
        expose(None, "a..b:0")
