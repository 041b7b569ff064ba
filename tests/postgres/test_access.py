"""Logins, privileges, passwords, and the target's own rules."""

import re
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import shop
from tests.support.command import KILLED, start_line
from tests.support.databases import Postgres
from tests.support.servers import PostgresServer


def test_a_role_with_only_select_can_copy_and_resume(transfer, postgres, duck):
    shop.fill_dense(postgres)
    role, url = postgres.role()
    postgres.run(
        f"GRANT SELECT ON dense TO {role}", f"ALTER ROLE {role} SET statement_timeout = 500"
    )
    transfer.interrupt(url, duck, *shop.CHUNKS)
    assert "TRANSFER_SOURCE_PASSWORD" in transfer("resume", "job", expect=1).err
    transfer("resume", "job", env={"TRANSFER_SOURCE_PASSWORD": "secret"})
    assert duck.contents() == postgres.contents()


def test_an_unreadable_table_is_named_with_the_grant(transfer, postgres, duck):
    shop.fill_dense(postgres)
    _, url = postgres.role()
    failed = transfer.start(url, duck, expect=1)
    assert "may not read dense" in failed.err
    assert not duck.path.exists()
    postgres.run(*(line for line in failed.err.splitlines() if "GRANT" in line))
    assert "may not lock" in transfer.start(url, duck, "--locking", "update-lock", expect=1).err
    transfer.start(url, duck)


def test_row_level_security_is_an_error_not_an_empty_table(transfer, postgres, duck):
    """Trap D3."""
    shop.fill_dense(postgres)
    role, url = postgres.role()
    postgres.run(f"GRANT SELECT ON dense TO {role}", "ALTER TABLE dense ENABLE ROW LEVEL SECURITY")
    assert "row-level security on dense" in transfer.start(url, duck, expect=1).err
    assert not duck.path.exists()


@pytest.mark.parametrize("given", ["url", "option", "variable", "file", "unescaped"])
def test_a_password_is_never_shown_or_stored(transfer, postgres, duck, given):
    """Trap D2."""
    password = "made@up/word"
    shop.fill_dense(postgres)
    role, _ = postgres.role(password)
    postgres.run(f"GRANT SELECT ON dense TO {role}")
    transfer.environment["PASSWORD"] = password
    for database, code in (("missing", 1), (postgres.name, 0), (postgres.name, 3)):
        secret = {"variable": "${PASSWORD}", "unescaped": password}.get(
            given, quote(password, safe="")
        )
        url = postgres.server.url(database, f"{role}:{secret}")
        if given == "option":
            url = postgres.server.url(database, role) + f"?password={secret}"
        line = start_line(url, duck)
        if given == "file":
            file = transfer.folder / "job.toml"
            file.write_text(f"from = '{url}'\nto = '{duck.url}'")
            line = ["start", file]
        transfer(*line, expect=2 if given == "unescaped" else code)
        transfer("status", "job", "--json", expect=None)
    transfer("start", "job", url, expect=2)
    transfer("start", url, "--from", url, "--to", duck.url, expect=2)
    for folder in (transfer.home, transfer.folder / "logs"):
        for path in filter(Path.is_file, folder.rglob("*")):
            for piece in (b"made@", b"made%40", b"up/word", b"up%2Fword"):
                assert piece not in path.read_bytes(), path
    assert "made" not in str(duck.everything())


def test_a_wrong_password_fails_at_once(transfer, postgres, duck):
    _, url = postgres.role()
    failed = transfer.start(url.replace("secret", "guess"), duck, expect=1)
    assert "password authentication failed" in failed.err
    assert "Trying again" not in failed.err
    assert "guess" not in failed.err


def test_source_and_target_must_differ_however_they_are_spelled(transfer, postgres):
    shop.fill_dense(postgres)
    before = postgres.everything()
    alias = postgres.url.replace("postgresql://", "postgres+psycopg://") + "?sslmode=disable"
    assert "same database" in transfer.start(postgres, alias, "--clear-target", expect=2).err
    assert postgres.everything() == before


FAMILY = (
    "CREATE TABLE parent (id int PRIMARY KEY, v int)",
    "CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE)",
)


@pytest.fixture
def family(postgres, other_postgres):
    postgres.run(
        *FAMILY, "INSERT INTO parent VALUES (1, 0); INSERT INTO child VALUES (1, 1), (2, 1)"
    )
    other_postgres.run(
        *FAMILY,
        "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = 99; RETURN NEW; END'",
        "CREATE TRIGGER meddle BEFORE INSERT ON parent FOR EACH ROW EXECUTE FUNCTION meddle()",
    )


def test_triggers_and_cascades_are_held_off(transfer, postgres, other_postgres, family):
    transfer.start(postgres, other_postgres, "--workers", 1)
    assert other_postgres.contents() == postgres.contents()
    postgres.run("UPDATE parent SET v = 5")
    transfer("sync", "job")
    assert other_postgres.contents() == postgres.contents()
    transfer("start", "job", "--clear-target")
    assert other_postgres.contents() == postgres.contents()


def test_rules_that_cannot_be_held_off_are_refused(transfer, postgres, other_postgres, family):
    role, url = other_postgres.role()
    other_postgres.run(
        f"GRANT ALL ON parent, child TO {role}; GRANT ALL ON SCHEMA public TO {role}"
    )
    before = other_postgres.everything()
    assert transfer.start(postgres, url, "--json", expect=3).codes == ["target-has-rules"]
    assert other_postgres.everything() == before

    transfer.start(postgres, other_postgres, fail="before-commit", expect=KILLED)
    other_postgres.run("ALTER TABLE parent ENABLE ALWAYS TRIGGER meddle")
    before = other_postgres.everything()
    refused = transfer("resume", "job", "--repair", "--json", expect=3)
    assert (refused.codes, "trigger meddle" in refused.err) == (["target-has-rules"], True)
    assert other_postgres.everything() == before


def test_clear_target_does_not_reach_a_table_outside_the_job(
    transfer, postgres, other_postgres, family
):
    transfer.start(postgres, other_postgres)
    transfer("remove", "job")
    options = ("--table", "parent", "--clear-target", "--json")
    assert transfer.start(postgres, other_postgres, *options, expect=3).codes == [
        "target-has-rules"
    ]
    assert other_postgres.contents() == postgres.contents()


def test_a_role_that_may_only_create_tables_is_enough_for_a_target(transfer, sqlite, postgres):
    shop.fill_dense(sqlite)
    role, url = postgres.role()
    postgres.run(f"GRANT CREATE ON SCHEMA public TO {role}")
    transfer.environment["TRANSFER_TARGET_PASSWORD"] = "secret"
    transfer.interrupt(sqlite, url, *shop.CHUNKS)
    sqlite.run("UPDATE dense SET n = 0")
    transfer("resume", "job", "--repair")
    assert (postgres.contents(), postgres.key("dense")) == (sqlite.contents(), ["id"])


def test_a_standby_is_a_source_for_anything_but_its_own_primary(
    transfer, own_postgres_server, duck
):
    primary = Postgres(own_postgres_server)
    shop.fill_dense(primary)
    with closing(PostgresServer(standby_of=own_postgres_server)) as standby:
        url = standby.url(primary.name)
        assert (
            "replica of the target" in transfer.start(url, primary, "--clear-target", expect=2).err
        )
        transfer.interrupt(url, duck, *shop.CHUNKS)
        transfer("resume", "job")
    assert duck.contents() == primary.contents() != {}


def test_the_grant_that_a_refusal_prints_lets_rules_be_held_off(
    transfer, postgres, other_postgres, family
):
    role, url = other_postgres.role()
    other_postgres.run(
        f"GRANT ALL ON parent, child TO {role}; GRANT ALL ON SCHEMA public TO {role}"
    )
    refusal = transfer.start(postgres, url, expect=3).err
    other_postgres.run(re.search("GRANT .*;", refusal)[0])
    transfer.start(postgres, url)
    assert other_postgres.contents() == postgres.contents()
