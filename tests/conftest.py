import os
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from itertools import product
from pathlib import Path
from pkgutil import iter_modules

import pytest
from hypothesis import settings

from tests.support.command import Transfer
from tests.support.databases import Duckdb, Postgres, Sqlite
from tests.support.servers import PostgresServer, started

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Each gives a `make_<engine>` fixture, and the PAIRS in which the conformance suite runs it.
ENGINE_PLUGINS = [
    f"tests.engines.{m.name}" for m in iter_modules([Path(__file__).parent / "engines"])
]
# A package outside this one names such a module in an entry point.
ENGINE_PLUGINS += sorted(entry.module for entry in entry_points(group="transfer.conformance"))
pytest.register_assert_rewrite(*ENGINE_PLUGINS)
pytest_plugins = ENGINE_PLUGINS

MAIN_PAIRS = list(product(("postgres", "sqlite"), ("duckdb", "postgres")))
PAIRS = MAIN_PAIRS + [pair for plugin in ENGINE_PLUGINS for pair in import_module(plugin).PAIRS]
# A source that has a log, and a target. A plugin adds its own as FEED_PAIRS.
FEED_PAIRS = [("postgres", "duckdb"), ("postgres", "postgres")] + [
    pair for plugin in ENGINE_PLUGINS for pair in getattr(import_module(plugin), "FEED_PAIRS", ())
]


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
def make_postgres(postgres_server):
    return partial(Postgres, postgres_server)


@pytest.fixture
def make_sqlite(tmp_path):
    return partial(Sqlite, tmp_path)


@pytest.fixture
def make_duckdb(tmp_path):
    return partial(Duckdb, tmp_path)


@pytest.fixture
def database(request):
    """Makes an empty database of the named engine."""
    made = []

    def make(engine, **options):
        made.append(request.getfixturevalue(f"make_{engine}")(**options))
        return made[-1]

    yield make
    for each in made:
        each.close()


def pytest_generate_tests(metafunc):
    """Runs a test for every pair, unless its marks say that fewer will show as much."""
    if "pair" not in metafunc.fixturenames:
        return
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    pairs = [pair for pair in PAIRS if not ("bare" in marks and pair[0].startswith("odbc"))]
    pairs = FEED_PAIRS if "fed" in marks else pairs
    for side, mark in enumerate(("per_source", "per_target")):
        if mark in marks:
            firsts = {pair[side]: pair for pair in reversed(pairs)}.values()
            pairs = [p for p in pairs if p in firsts or ("main_pairs" in marks and p in MAIN_PAIRS)]
    metafunc.parametrize("pair", pairs, ids="-to-".join)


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
