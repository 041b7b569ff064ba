"""From a URL to a login, through every driver."""

import socket
from contextlib import closing

import pytest
from sqlalchemy import make_url

from tests.mssql.mirror import ROWS, TABLE
from transfer.engines.contracts.base import Options
from transfer.engines.mssql.driver.choice import driver_for
from transfer.engines.mssql.driver.connection import Connection, Server
from transfer.errors import BadUsage, LoginFailed, Transient
from transfer.job.urls import resolve


@pytest.fixture
def log_in(tmp_path):
    def log_in(url):
        server = Server(resolve("source", url, tmp_path), Options(1, 5, tmp_path))
        with closing(Connection(server)) as connection:
            return connection.execute("SELECT DB_NAME()")[0][0]

    return log_in


@pytest.mark.parametrize("error", [4060, 18401, 976, 983, 922, 17809])
def test_a_database_that_is_not_ready_is_an_outage(mssql, through, log_in, error):
    mssql.controls.refuses_logins = error
    with pytest.raises(Transient):
        log_in(through(mssql))


def test_a_wrong_password_is_no_outage(mssql, through, log_in):
    mssql.controls.refuses_logins = 4060
    wrong = make_url(through(mssql)).set(password="wrong")
    with pytest.raises(LoginFailed):
        log_in(wrong.render_as_string(hide_password=False))


def test_an_ipv6_address_is_reached(mssql, through, log_in):
    try:
        port = mssql.simulator.listen("::1", socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    url = through(mssql).replace(f"127.0.0.1:{mssql.simulator.port}", f"[::1]:{port}")
    assert log_in(url) == mssql.name


def test_an_instance_keeps_its_name_and_a_port_overrides_it(mssql, through, log_in, tmp_path):
    url = through(mssql).replace("127.0.0.1", "127.0.0.1%5CSALES")
    assert log_in(url) == mssql.name
    by_name = resolve("source", url.replace(f":{mssql.simulator.port}", ""), tmp_path)
    settings = driver_for(by_name).connection_string
    assert "127.0.0.1\\SALES;" in settings
    assert "port=" not in settings.lower().replace("support=", "")


def test_a_login_timeout_is_taken_under_its_usual_names(mssql, through, log_in):
    for name in ("Connect+Timeout", "Connection+Timeout", "LoginTimeout"):
        assert log_in(f"{through(mssql)}&{name}=20") == mssql.name
    with pytest.raises(BadUsage, match="seconds"):
        log_in(f"{through(mssql)}&Connect+Timeout=soon")


@pytest.mark.parametrize(
    "collation", ["Latin1_General_100_CI_AS_SC", "Latin1_General_100_BIN2_UTF8"]
)
def test_long_text_reaches_a_database_that_has_no_ntext(
    transfer, mssql, other_mssql, through, collation
):
    mssql.run(TABLE, ROWS, "CREATE TABLE long (a varchar(max), n nvarchar(max))")
    mssql.insert("long", [("a" * 9000, "é😀" * 3000)])
    mssql.insert("t", [(n, n) for n in range(4, 1000)])
    other_mssql.controls.collation = collation
    transfer.start(mssql, through(other_mssql))
    assert other_mssql.contents() == mssql.contents()
