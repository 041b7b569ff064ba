"""${NAME} is filled or is an error, and its value stays one value."""

import pytest

from transfer.errors import BadUsage
from transfer.job.definition import define
from transfer.job.variables import Variables

ENDS = {"name": "job", "from": "a.sqlite", "to": "b.duckdb"}


def with_value(value):
    return Variables("prod", {"X": ("value", value), "KEY": ("env", "HOME")})


@pytest.mark.parametrize(
    "text", ["${X}", "${ X }", "${X:-a}", "${my-name}", "${X", "${}"], ids=lambda text: text
)
def test_a_variable_that_is_not_filled_is_an_error_in_every_key(monkeypatch, text):
    # The environment is where secrets are kept, and these keys are stored.
    monkeypatch.setenv("X", "hush")
    sections = [
        {"where": f"a = '{text}'"},
        {"compute": {"a": f"md5('{text}' || a)"}},
        {"compute": {text: "1"}},
        {"replace": {"a": f"'{text}'"}},
        {"rename": {"mask": text}},
        {"to": text},
    ]
    keys = [{"results": text}, {"exclude": ["a", text]}, *({"map": {"mask": s}} for s in sections)]
    for settings in keys:
        with pytest.raises(BadUsage, match=r"\$\{") as caught:
            define(ENDS | settings)
        assert "hush" not in caught.value.message


def test_a_misspelled_variable_is_an_error_in_a_url_or_a_script():
    with pytest.raises(BadUsage, match="is written"):
        define(ENDS | {"to": "${ OUT }.duckdb"})
    with pytest.raises(BadUsage, match="is written"):
        with_value("a").sql("DELETE FROM t WHERE region <> '${X:-north}'")
    assert with_value("a").sql("SELECT $q${a,b}$q$ -- ${ X }") == "SELECT $q${a,b}$q$ -- ${ X }"


def test_a_salt_that_is_not_set_masks_nothing(transfer, sqlite, duck):
    sqlite.run("CREATE TABLE t (email text)", "INSERT INTO t VALUES ('a')")
    for key in ("compute", "mask"):
        file = transfer.job_file(sqlite, duck, f"map.t.{key}.email = \"md5('${{SALT}}' || email)\"")
        assert "${SALT}, which is not" in transfer("start", file, expect=2).err
    assert duck.all_tables() == []


def test_a_doubled_dollar_is_text_with_or_without_a_set():
    section = {"where": "a IN ('$${X}', '$${a.b}', $${\"k\": 1}$$) -- ${X}", "to": "$${X}"}
    entry = define(ENDS | {"map": {"t": section}}).settings.map["t"]
    assert (entry.where, entry.to) == ("a IN ('${X}', '${a.b}', $${\"k\": 1}$$) -- ${X}", "${X}")


def test_only_a_mask_may_use_a_secret():
    for section in ({"where": "'${KEY}'"}, {"compute": {"mask": "'${KEY}'"}}):
        with pytest.raises(BadUsage, match="is a secret"):
            with_value("").settings({"map": {"mask": section}})


@pytest.mark.parametrize(
    ("sql", "value", "filled"),
    [
        ("a = '${X}'", "x' OR '1", "a = 'x'' OR ''1'"),
        ('`${X}` = "${X}"', 'a`"b', '`a``"b` = "a`""b"'),
        ("`it's` = '${X}'", "a b'", "`it's` = 'a b'''"),
        ("a = E'\\'' OR b = '${X}'", "a b'", "a = E'\\'' OR b = 'a b'''"),
        ("j #>> '{a}' = '${X}'", "a b", "j #>> '{a}' = 'a b'"),
        ("DO $$ BEGIN PERFORM '${X}'; END $$", "a$b c", "DO $$ BEGIN PERFORM 'a$b c'; END $$"),
        ("a -${X}", "-1", "a - -1"),
        ("a = 'it\\'s' OR b = ${X} OR c = ''", "7", "a = 'it\\'s' OR b = 7 OR c = ''"),
        ("a = 'it\\'s' OR b = ${X} OR c = ''", "1 OR 1", None),
        ("[it's] = ${X} OR c = ''", "1 OR 1", None),
        ("# it's\nb = ${X} OR c = ''", "1 OR 1", None),
        ("md5($$${X}$$ || a)", "salt", None),
        ("a = $$it's$$ OR b = ${X} OR c = ''", "1 OR 1", None),
        ("DO $$ BEGIN PERFORM '${X}'; END $$", "$$; SELECT 1", None),
    ],
)
def test_a_value_stays_one_value_however_the_sql_around_it_is_quoted(sql, value, filled):
    if filled:
        assert with_value(value).sql(sql) == filled
    else:
        with pytest.raises(BadUsage):
            with_value(value).sql(sql)


def test_a_job_file_that_no_longer_reads_is_not_blamed_on_a_phase(transfer, sqlite, duck):
    sqlite.run("CREATE TABLE t (id integer PRIMARY KEY)")
    file = transfer.job_file(sqlite, duck)
    transfer("start", file)
    transfer("sync", "job", "--queue")
    file.write_text("from = ")
    service = transfer.spawn("serve")
    transfer.wait_until(service, lambda: transfer.state() == "failed")
    shown = transfer("status", "job").out
    assert ("job: failed to run" in shown, "not valid TOML" in shown) == (True, True)
    assert "in verify" not in shown
    listed = transfer("list").out
    assert ("verify" in listed, "not valid TOML" in " ".join(listed.split())) == (False, True)


def test_what_stands_in_for_a_dropped_key_may_have_a_secret_salt(transfer, sqlite, duck):
    sqlite.run("CREATE TABLE t (email text PRIMARY KEY)", "INSERT INTO t VALUES ('a@b')")
    section = '[map.t]\ndrop = ["email"]\ncompute.person = "{}"'
    salt = {"SALT": "cayenne"}
    for sql, code in (("md5(${SALT} || email)", 2), ("('${SALT}' || email)::int", 1)):
        file = transfer.job_file(sqlite, duck, section.format(sql))
        assert "cayenne" not in transfer("start", file, env=salt, expect=code).err
    file = transfer.job_file(sqlite, duck, section.format("md5('${SALT}' || email)"))
    transfer("start", file, "--clear-target", env=salt)
    assert duck.run("SELECT person = md5('cayennea@b') FROM t") == [(True,)]
    assert "job-changed" in transfer("sync", "job", env={"SALT": "other"}, expect=3).err
    written = [duck.path, *(path for path in transfer.home.rglob("*") if path.is_file())]
    assert [path for path in written if b"cayenne" in path.read_bytes()] == []
