import json
import pickle
import re
import tomllib
from pathlib import Path
from threading import Event

import pytest

import transfer as api
from tests.support import shop
from tests.support.servers import free_port
from transfer.job.validation import validate

DOCS = Path(__file__).parents[2] / "docs"


def test_plan_shows_what_start_would_do_and_writes_nothing(transfer, postgres, duck):
    shop.fill_dense(postgres)
    postgres.run(
        "ALTER TABLE dense ADD tags int[]; CREATE INDEX by_n ON dense (n); CREATE VIEW v AS SELECT 1"
    )
    line = ("plan", "job", "--from", postgres.url, "--to", duck.url)
    report = transfer(*line, "--json").json
    [table] = report["tables"]
    assert (report["ok"], table["estimated_rows"], report["left_behind"]) == (True, 600, ["view v"])
    assert table["types"] == [{"column": "tags", "from": "integer[]", "to": "VARCHAR"}]
    shown = transfer(*line, "--ddl", "--locking", "update-lock").out
    for words in ("index by_n", "CREATE TABLE", "Writers to the tables wait", "At any point"):
        assert words in shown
    assert not duck.path.exists()
    assert transfer("list", "--json").json == []


def test_the_ddl_that_plan_shows_can_be_run(transfer, postgres, other_postgres):
    postgres.run(
        "CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (id serial PRIMARY KEY, x e UNIQUE, up int REFERENCES t)"
    )
    report = transfer(
        "plan", "job", "--from", postgres.url, "--to", other_postgres.url, "--ddl", "--json"
    ).json
    assert other_postgres.all_tables() == []
    other_postgres.run(*report["tables"][0]["ddl"])
    assert other_postgres.one("INSERT INTO t (x) VALUES ('a') RETURNING id") == 1


def test_plan_reports_every_failed_precondition_at_once(transfer, sqlite, postgres):
    sqlite.run(*(f"CREATE TABLE {name} (n REAL)" for name in "abc"))
    postgres.run("CREATE TABLE a AS SELECT 1.0::float8 AS n; CREATE TABLE b (n int)")
    file = transfer.job_file(sqlite, postgres, "map.c.drop = 'nope'")
    failures = transfer("plan", file, "--json", expect=3).json["failures"]
    assert [failure["code"] for failure in failures] == ["target-not-empty", None, None]
    assert 'column "n" is integer' in failures[1]["error"]
    assert 'no column "nope"' in failures[2]["error"]

    line = ("--from", "nope.sqlite", "--to", f"postgresql://127.0.0.1:{free_port()}/x")
    shown = transfer("plan", "job", *line, expect=1).out
    assert "Cannot connect to the target" in shown
    assert "nope.sqlite does not exist" in shown


def test_init_writes_a_job_that_runs_and_whose_examples_are_valid(transfer, sqlite, duck):
    shop.fill_dense(sqlite, 5)
    transfer("init", "shop", "--from", sqlite.url, "--to", duck.url)
    assert transfer("start", "shop.toml", "--json").json["rows"] == 5
    assert "already exists" in transfer("init", "shop", expect=2).err
    text = re.sub(
        r"^# (?=\w+ = |\[map)", "", (transfer.folder / "shop.toml").read_text(), flags=re.M
    )
    assert validate({"name": "shop", **tomllib.loads(text)}, "").map["orders"].to == "sales"
    transfer("init", "secret", "--from", "postgresql://me:hush@db/x")
    assert "hush" not in (transfer.folder / "secret.toml").read_text()


def test_the_published_schema_is_current_and_every_key_is_documented(transfer):
    schema = transfer("schema").json
    assert schema == json.loads((DOCS / "job.schema.json").read_text())
    manual = "".join(page.read_text() for page in DOCS.rglob("*.md"))
    keys = [*schema["properties"], *schema["$defs"]["TableSettings"]["properties"]]
    assert [key for key in keys if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("job", [None, 5, ["job"]])
def test_the_python_api_says_how_a_job_is_given(job):
    with pytest.raises(api.BadUsage, match=f"its name, the path.* not as {type(job).__name__}"):
        api.start(job)


def test_the_python_api(transfer, sqlite, duck, monkeypatch, capfd):
    monkeypatch.setenv("TRANSFER_HOME", str(transfer.home))
    shop.fill_dense(sqlite)
    job, stop = {"name": "job", "from": sqlite.path, "to": duck.url, "chunk_rows": 100}, Event()
    stop.set()
    with pytest.raises(api.Stopped):
        api.start(job, stop=stop)
    assert api.resume("job").tables == {"dense": 600}
    with pytest.raises(api.Refused) as refused:
        api.start(transfer.job_file(sqlite, duck))
    assert [reason.code for reason in pickle.loads(pickle.dumps(refused.value)).reasons] == [
        "target-not-empty"
    ]
    sqlite.run("DELETE FROM dense WHERE id = 1")
    assert (api.verify(job).equal, api.verify("job").tables[0].extra) == (False, 1)
    assert api.sync("job").rows == 599
    assert duck.contents() == sqlite.contents()
    assert capfd.readouterr() == ("", "")
    with pytest.raises(api.BadUsage, match="wokers"):
        api.start({**job, "wokers": 2})
