import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.command import Transfer
from tests.support.databases import Duckdb, Postgres, Sqlite
from tests.support.servers import MissingServer, PostgresServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

PAIRS = [(source, target) for source in ("postgres", "sqlite") for target in ("duckdb", "postgres")]


def started(kind):
    try:
        server = kind()
    except MissingServer as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))
    yield server
    server.close()


@pytest.fixture(scope="session")
def postgres_server():
    yield from started(PostgresServer)


@pytest.fixture
def own_postgres_server():
    """For tests that restart or restore it."""
    yield from started(PostgresServer)


@pytest.fixture
def transfer(tmp_path):
    command = Transfer(tmp_path)
    yield command
    command.close()


@pytest.fixture
def database(request, tmp_path):
    """Makes an empty database of the named engine."""
    made = []

    def make(engine, **options):
        if engine == "postgres":
            made.append(Postgres(request.getfixturevalue("postgres_server"), **options))
        else:
            made.append({"sqlite": Sqlite, "duckdb": Duckdb}[engine](tmp_path))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(params=PAIRS, ids="-to-".join)
def pair(request):
    return request.param


@pytest.fixture
def source(database, pair):
    return database(pair[0])


@pytest.fixture
def target(database, pair):
    return database(pair[1])


@pytest.fixture
def postgres(database):
    return database("postgres")


@pytest.fixture
def other_postgres(database):
    return database("postgres")


@pytest.fixture
def sqlite(database):
    return database("sqlite")


@pytest.fixture
def duck(database):
    return database("duckdb")


@pytest.fixture
def samples():
    if "TRANSFER_SAMPLES" not in os.environ:
        pytest.skip("TRANSFER_SAMPLES does not name the folder of sample databases")
    return Path(os.environ["TRANSFER_SAMPLES"])
