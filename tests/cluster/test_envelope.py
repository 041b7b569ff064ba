import pickle
from functools import partial
from importlib.metadata import version

from transfer.errors import Failed
from transfer.run.cluster import envelope


def test_any_error_of_a_task_comes_back_as_a_failure_and_is_not_left_to_dask():
    work = pickle.dumps(partial(int, "a row's value"))
    error = pickle.loads(envelope.run(version(envelope.DISTRIBUTION), work)[1])
    assert isinstance(error, Failed)
    assert ("row's" in error.message, "row's" in error.public) == (True, False)
