import pytest

from tests.support import shop


@pytest.fixture
def small(sqlite):
    shop.fill_dense(sqlite, 20)
    return sqlite


@pytest.fixture
def copy(database):
    return database("sqlite")


@pytest.fixture
def serve(transfer):
    """Starts a service. A job's process outlives a killed service, so those left are ended too."""
    yield lambda *arguments, **options: transfer.spawn("serve", *arguments, **options)
    transfer.close()
    for (runner,) in transfer.tracked("SELECT runner FROM attempts WHERE state = 'running'"):
        transfer.kill_runner(runner)
