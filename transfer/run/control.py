"""The two-way link between a runner and whoever started it: stop requests in, progress out."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from threading import Event, Thread

from trackingdb.database import TrackingError
from trackingdb.store import Store
from transfer.errors import Stopped, Transient

STOP = "stop"
_POLL_SECONDS = 0.2
_POLLS_PER_LOCK_CHECK = 10


@dataclass
class TableProgress:
    name: str
    rows: int
    estimated_rows: int
    chunks_left: int
    begun: bool = False

    @property
    def expected_rows(self) -> int:
        return max(self.rows, self.estimated_rows) if self.chunks_left else self.rows


@dataclass
class Control:
    stop: Event = field(default_factory=Event)
    lock_lost: Event = field(default_factory=Event)
    abandon: Callable[[], None] = lambda: None
    """Records the attempt as stopped, for a process that is about to exit without waiting."""

    phase: str = "connect"
    numbered: dict[int, TableProgress] = field(default_factory=dict)
    following: bool = False
    rounds: int = 0
    as_of: datetime | None = None
    last_transaction: str = ""
    compared_rows: int = 0
    notes: deque[str] = field(default_factory=deque)

    @property
    def tables(self) -> list[TableProgress]:
        return list(self.numbered.values())

    def wait(self, seconds: float) -> None:
        self.stop.wait(seconds)
        self.checkpoint()

    def checkpoint(self) -> None:
        """Called wherever the runner can stop with nothing half done."""
        if self.stop.is_set():
            raise Stopped
        if self.lock_lost.is_set():
            raise Transient("The job's lock in the tracking database was lost.")

    def compared(self, rows: int) -> None:
        self.compared_rows += rows
        self.checkpoint()


@contextmanager
def listening(store: Store, job: str, control: Control) -> Iterator[None]:
    """Pass on stop requests from other shells, and notice if the job's lock has gone."""
    finished = Event()

    def listen() -> None:
        for poll in count(1):
            if finished.wait(_POLL_SECONDS):
                return
            with suppress(TrackingError):
                if STOP in store.requested(job):
                    control.stop.set()
                if poll % _POLLS_PER_LOCK_CHECK == 0 and not store.is_held(job):
                    control.lock_lost.set()

    store.clear_requests(job)
    listener = Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield
    finally:
        finished.set()
        listener.join()
