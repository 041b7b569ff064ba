from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import make_url, text

from trackingdb import schema
from trackingdb.database import now
from trackingdb.errors import TrackingError
from trackingdb.recorder import AttemptRecorder
from trackingdb.states import State
from trackingdb.store import Store


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, database):
    return make_url(database(request.param).url)


def test_the_migrations_build_the_schema(url):
    with Store(url).engine.connect() as connection:
        migrations = MigrationContext.configure(connection)
        assert migrations.get_current_revision() == schema.REVISION
        assert compare_metadata(migrations, schema.metadata) == []


def test_a_database_from_a_newer_release_is_left_alone(url):
    with Store(url).engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(TrackingError, match="newer release"):
        Store(url)


def test_first_opens_at_once_all_succeed(transfer, url):
    transfer.environment["TRANSFER_TRACKING"] = str(url)
    racers = [transfer.spawn("list", "--json") for _ in range(4)]
    assert [racer.wait().json for racer in racers] == [[]] * 4


def test_looking_at_a_lock_never_keeps_a_runner_out(url):
    store = Store(url)
    with ThreadPoolExecutor(2) as pool:
        looks = [pool.submit(store.is_held, "job") for _ in range(40)]
        for _ in range(10):
            with store.hold("job") as held, store.hold("other") as other:
                assert (held, other, store.is_held("job")) == (True, True, True)
    assert all(look.exception() is None for look in looks)
    assert not store.is_held("job")


def test_repairs_of_one_table_within_one_attempt_add_up(url):
    store = Store(url)
    described = {"definition": {"settings": {}}, "source": "a", "target": "b"}
    journal = AttemptRecorder(
        store, store.begin_run("job", "load", State.CREATED, now(), **described), "follow"
    )
    journal.add_repair(1, missing=1, extra=2, different=3)
    journal.add_repair(1, missing=10, extra=0, different=30)
    with store.engine.connect() as connection:
        found = connection.execute(text("SELECT missing, extra, different FROM repairs")).all()
    assert found == [(11, 2, 33)]
