"""The connection to Dask, with its failures put in the product's terms."""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from importlib.metadata import version
from threading import Event
from time import monotonic
from typing import Any, TypeVar, cast
from uuid import uuid4

from distributed import Client, KilledWorker
from distributed.versions import VersionMismatchWarning

from transfer.errors import Failed, Stopped, TransferError, Transient
from transfer.run.cluster import envelope

Result = TypeVar("Result")

_CONNECT_SECONDS = 5
_POLL_SECONDS = 1
_STOP_SECONDS = 30
_REMEDY = "Start the cluster, or do without it:  --cluster none"

# Whatever these would say ends in an error of our own.
logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
logging.getLogger("distributed.batched").setLevel(logging.CRITICAL)
warnings.filterwarnings("ignore", category=VersionMismatchWarning)


class Scheduler:
    def __init__(self, address: str, stop: Event) -> None:
        self._address, self._stop = address, stop
        self._release = version(envelope.DISTRIBUTION)
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except OSError:
            raise Transient(f"No Dask scheduler answers at {address}.", _REMEDY) from None
        except Exception as error:
            raise Failed(f"Dask cannot connect to {address}: {error}", _REMEDY) from None

    def threads(self) -> dict[str, int]:
        """Count each worker's threads. There is at least one worker."""
        with self._translate_errors():
            threads: dict[str, int] = self._client.nthreads()
        if not threads:
            raise Transient(f"The cluster at {self._address} has no workers.", _REMEDY)
        return threads

    def run(self, work: Callable[[], Result], preferred: str | None = None) -> Result:
        """Use the `preferred` worker if it is still there, or else any. Raise what `work` raised."""
        with self._translate_errors():
            future = self._client.submit(
                envelope.run,
                self._release,
                pickle.dumps(work),
                key=f"transfer-{uuid4().hex}",
                workers=preferred,
                allow_other_workers=bool(preferred),
            )
            release, outcome = self._await(future)
        if outcome is None:
            raise Failed(
                f"A worker has release {release} of transfer, and this is {self._release}.",
                "Install the same release on every worker, and restart them.",
            )
        result = pickle.loads(outcome)
        if isinstance(result, TransferError):
            raise result
        return cast(Result, result)

    def _await(self, future: Any) -> tuple[str, bytes | None]:
        """Dask itself would wait for ever for a worker to come, or to have a thread free."""
        running_at = monotonic()
        while True:
            with suppress(TimeoutError):
                return cast(tuple[str, bytes | None], future.result(_POLL_SECONDS))
            self.threads()
            if not self._stop.is_set():
                running_at = monotonic()
            elif monotonic() > running_at + _STOP_SECONDS:
                raise Stopped

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except TransferError:
            raise
        except KilledWorker:
            raise Transient("Several workers in turn died while they had one chunk.") from None
        except Exception as error:
            if isinstance(error, CancelledError | OSError) or self._client.status != "running":
                raise Transient(f"The cluster at {self._address} was lost.", _REMEDY) from None
            raise Failed(
                f"The cluster could not run a task: {type(error).__name__}",
                f"The scheduler and every worker need {envelope.DISTRIBUTION}[dask] {self._release}.",
                str(error),
            ) from None

    def close(self) -> None:
        """The scheduler then forgets the tasks that have not begun."""
        with suppress(OSError):
            self._client.close()
