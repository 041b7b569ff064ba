"""The one function that Dask is given. Its name and arguments must be the same in every release.

Work travels as bytes, so that a worker of another release says so before it tries to read them,
and the scheduler imports nothing heavier than this.
"""

import pickle
from importlib.metadata import version
from socket import gethostname

from transfer.errors import Failed, TransferError

DISTRIBUTION = "bulk-transfer"


def run(release: str, work: bytes) -> tuple[str, bytes | None]:
    """Return this worker's release and, if that is the one asked for, the result or the error."""
    if (own := version(DISTRIBUTION)) != release:
        return own, None
    task = pickle.loads(work)
    # No error is raised: Dask would log it, and it may quote a row. The coordinator would also
    # take an OSError for the loss of the cluster, and a TimeoutError for a task that still runs.
    try:
        outcome = task()
    except TransferError as error:
        outcome = error
    except Exception as error:
        outcome = Failed(
            f"A worker on {gethostname()} reports {type(error).__name__}", said=str(error)
        )
    return own, pickle.dumps(outcome)
