"""Links that go silent without closing, and waits that a stop must end.

The installed command is run, since a driver's own clean-up at exit could hang too.
"""

import signal
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.links.relay import IMPATIENT, Relay
from tests.support import shop
from tests.support.command import start_line
from tests.support.servers import wait_for
from transfer.engines.contracts.base import Options
from transfer.engines.mssql.driver import sessions
from transfer.engines.mssql.driver.connection import Connection, Server
from transfer.job.urls import resolve

READ = "SELECT [id]".encode("utf-16-le")


def ended(runner, code=0):
    return runner.wait(code, seconds=60)


def test_an_idle_session_is_not_at_work_however_busy_the_server_has_been(mssql, tmp_path):
    # Each of these puts the simulator's own clock 4 ms further ahead of GETDATE().
    for _ in range(5000):
        mssql.simulator.now()
    server = Server(resolve("source", mssql.url, tmp_path), Options(1, 5, tmp_path))
    with closing(Connection(server)) as idle, closing(server.probe()) as witness:
        [session] = idle.execute(sessions.WHO)
        wait_for(lambda: not witness.works_for(session), seconds=12, every=0.5)


def test_a_source_that_goes_silent_among_its_rows_is_replaced(transfer, mssql, duck, through):
    shop.fill_dense(mssql)
    assert mssql.simulator
    with closing(Relay(through(mssql))) as relay:
        relay.silence_at(READ, after=5000)
        runner = transfer.spawn(*start_line(relay, duck), env=IMPATIENT, installed=True)
        assert "has been silent" in ended(runner).err
        wait_for(lambda: not mssql.controls.sessions())
    assert duck.contents() == mssql.contents()


def test_a_silent_target_is_an_outage_and_its_locks_are_let_go(transfer, sqlite, mssql):
    shop.fill_dense(sqlite)
    assert mssql.simulator
    with closing(Relay(mssql.url)) as relay:
        relay.silence_at("INSERT INTO _transfer_chunks".encode("utf-16-le"))
        runner = transfer.spawn(*start_line(sqlite, relay), env=IMPATIENT)
        assert "has been silent" in ended(runner).err
    assert mssql.contents() == sqlite.contents()


@pytest.mark.parametrize("denied", [(), ("VIEW SERVER STATE",)])
def test_a_long_statement_is_left_alone(transfer, sqlite, mssql, denied):
    shop.fill_dense(sqlite, 1)
    target = SimpleNamespace(url=mssql.url_denied(*denied))
    (transfer.folder / "slow.sql").write_text("WAITFOR DELAY '00:00:08'")
    job = transfer.job_file(sqlite, target, "after = ['slow.sql']")
    assert "silent" not in transfer("start", job, env=IMPATIENT).err
    assert mssql.contents() == sqlite.contents()


@pytest.mark.parametrize(
    "words", [READ, "login_".encode("utf-16-le")], ids=["reading", "logging in"]
)
def test_a_wait_on_a_silent_source_can_be_stopped(transfer, mssql, duck, words):
    shop.fill_dense(mssql)
    assert mssql.simulator
    with closing(Relay(mssql.url)) as relay:
        relay.silence_at(words, others=True, new_too=True)
        patient = {"TRANSFER_SILENCE_SECONDS": "3600"}
        runner = transfer.spawn(*start_line(relay, duck), env=patient, installed=True)
        wait_for(relay.struck.is_set)
        runner.signal(signal.SIGTERM)
        ended(runner, 4)
