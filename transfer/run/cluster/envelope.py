"""The one function that Dask is given. Its name and arguments must be the same in every release.

Work travels as bytes, so that a worker of another release says so before it tries to read them,
and the scheduler imports nothing heavier than this.
"""

import pickle
from importlib.metadata import version

from transfer.errors import TransferError

DISTRIBUTION = "bulk-transfer"


def run(release: str, work: bytes) -> tuple[str, bytes | None]:
    """This worker's release, and if that is the one asked for, the result or the error."""
    if (own := version(DISTRIBUTION)) != release:
        return own, None
    try:
        outcome = pickle.loads(work)()
    except TransferError as error:
        # Not raised: Dask would log it, and it may quote a row.
        outcome = error
    return own, pickle.dumps(outcome)
