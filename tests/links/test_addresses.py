"""URLs in every form that a database's own client takes."""

from contextlib import closing

import pytest

from tests.links.sessions import fill
from tests.support.servers import free_port
from transfer.engines.contracts.base import Options
from transfer.engines.postgres.driver.connection import Connection, Server
from transfer.errors import LoginFailed
from transfer.job.urls import resolve, without_password


def test_a_service_file_says_which_database_gets_the_rows(transfer, sqlite, postgres):
    fill(sqlite, 10)
    file = transfer.folder / "services"
    file.write_text(
        f"[x]\nhost=127.0.0.1\nport={postgres.server.port}\nuser=postgres\ndbname={postgres.name}\n"
    )
    # The service's host counts for more than the environment's.
    environment = {"PGSERVICEFILE": str(file), "PGHOST": "::1"}
    transfer.start(sqlite, "postgresql:///?service=x", env=environment)
    assert postgres.contents() == sqlite.contents()


def test_what_the_url_leaves_out_comes_from_the_environment(transfer, sqlite, postgres):
    fill(sqlite, 10)
    transfer.start(sqlite, postgres.server.url(""), env={"PGDATABASE": postgres.name})
    assert postgres.contents() == sqlite.contents()


@pytest.mark.newer_only
@pytest.mark.parametrize(
    "form",
    [
        "postgresql://postgres@127.0.0.1:{dead},127.0.0.1:{port}/{name}?target_session_attrs=primary",
        "postgres://postgres@[::1]:{dead},127.0.0.1:{port}/{name}?load_balance_hosts=random",
        "postgresql://postgres@/{name}?host=127.0.0.1:{dead}&host=127.0.0.1:{port}",
        "postgresql://postgres@127.0.0.1:{port}/{name}?max_protocol_version=latest&oauth_scope=a",
    ],
)
def test_several_hosts_and_the_newest_options_are_taken(
    transfer, postgres, other_postgres, database, form
):
    fill(postgres, 10)
    source, target, tracking = (
        form.format(dead=free_port(), port=each.server.port, name=each.name)
        for each in (postgres, other_postgres, database("postgres"))
    )
    transfer.environment["TRANSFER_TRACKING"] = tracking
    transfer.start(source, target, "--capture", "log")
    postgres.run("DELETE FROM t WHERE id = 1")
    transfer("sync", "job")
    assert other_postgres.contents() == postgres.contents()


def server_at(url, folder):
    return Server(resolve("source", url, folder), Options(1, 5, folder))


def test_the_newest_options_reach_libpq(postgres, tmp_path):
    url = f"{postgres.url}?oauth_issuer=issuer&oauth_client_id=client&oauth_scope=scope"
    with closing(Connection(server_at(url, tmp_path))) as connection:
        given = {each.val for each in connection.pgconn.info if each.keyword.startswith(b"oauth_")}
    assert given == {b"issuer", b"client", b"scope", None}


def test_a_host_that_turns_the_login_away_is_the_last_one_tried(postgres, tmp_path):
    _, url = postgres.role()
    url = url.replace(":secret", ":wrong").replace(
        f"/{postgres.name}", f",127.0.0.1:{free_port()}/x"
    )
    with pytest.raises(LoginFailed, match="password authentication"):
        Connection(server_at(url, tmp_path))


@pytest.mark.parametrize(
    ("url", "host", "port", "options"),
    [
        ("mssql://u:p@host%5CINSTANCE/db", "host\\INSTANCE", None, {}),
        ("mssql://u:p@host\\INSTANCE:1433/db", "host\\INSTANCE", 1433, {}),
        ("mssql://u:p@[::1]:1433/db", "::1", 1433, {}),
        ("mysql://u@[fe80::1%25eth0]/db", "fe80::1%eth0", None, {}),
        ("postgresql://u@%2Frun%2Fpg:5/db", None, None, {"host": "/run/pg", "port": "5"}),
        ("postgresql://u:p@a,[::1]:6", None, None, {"host": "a,::1", "port": ",6"}),
        ("postgresql://a:1,b:2/db?user=u", None, None, {"host": "a,b", "port": "1,2", "user": "u"}),
    ],
)
def test_a_host_is_read_as_it_was_meant(tmp_path, url, host, port, options):
    for text in (url, without_password(url), str(resolve("source", url, tmp_path))):
        found = resolve("source", text, tmp_path).url
        assert (found.host, found.port, dict(found.query)) == (host, port, options)


@pytest.mark.parametrize(
    "option",
    ["passwd", "sslpassword", "ssl-key-password", "oauth_client_secret", "scram_client_key"],
)
def test_no_secret_option_is_stored_or_shown(tmp_path, option):
    url = f"postgresql://u@host/db?{option}=hunter2&connect_timeout=5"
    for kept in (without_password(url), str(resolve("source", url, tmp_path))):
        assert "hunter2" not in kept
        assert "connect_timeout=5" in kept
