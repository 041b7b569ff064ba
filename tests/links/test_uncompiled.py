"""The reader of an installation with no compiled loops."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.links.relay import IMPATIENT
from tests.links.sessions import ROWS, fill, sessions
from tests.links.test_poolers import left_in
from tests.support.command import start_line
from tests.support.servers import wait_for
from transfer.engines.contracts.base import Options
from transfer.engines.postgres import native
from transfer.engines.postgres.source import PostgresSource
from transfer.errors import Transient
from transfer.job.urls import resolve
from transfer.model.plan import Locking
from transfer.model.tables import Span


@pytest.fixture
def read(monkeypatch, tmp_path):
    """How much a reader gets of the one table at a URL."""
    monkeypatch.setattr(native, "load", lambda: None)
    for name, value in IMPATIENT.items():
        monkeypatch.setenv(name, value)

    def size(url, raw=False, locking=Locking.SNAPSHOT):
        source = PostgresSource(resolve("source", url, tmp_path), Options(1, 5, tmp_path))
        with (
            closing(source.open_snapshot(list, locking)) as view,
            closing(view.reader(raw)) as reader,
        ):
            table, _ = view.describe(view.evidence.tables[0].name)
            return sum(map(len, (reader.read_raw if raw else reader.read)(table, Span())))

    threads = ThreadPoolExecutor()
    yield lambda *arguments, **options: threads.submit(size, *arguments, **options).result(40)
    threads.shutdown(wait=False)


@pytest.mark.parametrize("raw", [False, True])
def test_a_silent_link_ends_the_read_and_its_session(postgres, relay_to, read, raw):
    fill(postgres)
    relay = relay_to(postgres)
    relay.silence_at(b"TO STDOUT", after=200_000)
    with pytest.raises(Transient, match="has been silent"):
        read(relay.url, raw)
    wait_for(lambda: not sessions(postgres))


@pytest.mark.parametrize("locking", [Locking.SNAPSHOT, Locking.NO_LOCK])
def test_it_leaves_nothing_in_a_pooler(postgres, pooler, read, locking):
    fill(postgres)
    pool = pooler("transaction")
    assert read(pool.url(postgres), locking=locking) == ROWS
    assert left_in(pool, postgres) == []


def test_a_command_says_once_that_it_is_slower(transfer, postgres, duck):
    fill(postgres, 600)
    program = (
        "from transfer.engines.postgres import native; native.load = lambda: None;"
        " from transfer.cli.main import main; main()"
    )
    line = [sys.executable, "-c", program, *start_line(postgres, duck, "--chunk-rows", "100")]
    done = subprocess.run(
        line, env=transfer.environment, capture_output=True, text=True, check=True
    )
    assert done.stderr.count(native.MISSING) == 1
    assert duck.contents() == postgres.contents()
