"""What `pause` shows while it waits."""

from time import monotonic

from trackingdb.store import Store
from transfer.cli.terminal import warn
from transfer.reports.formatting import count
from transfer.reports.status import status

_EVERY_SECONDS = 1
_UNINTERRUPTIBLE = {
    "script": "a script",
    "finalize": "the building of keys and indexes",
    "check": "the check of its rows",
    "repair": "a repair",
    "compare": "a comparison",
}


class PauseNotice:
    def __init__(self, store: Store) -> None:
        self._store, self._shown = store, dict[str, tuple[float, str]]()

    def show(self, job: str) -> None:
        at, last = self._shown.get(job, (0.0, ""))
        if monotonic() - at < _EVERY_SECONDS:
            return
        report = status(self._store, job)
        line = f"{job}: pausing once the current work commits, {count(report['rows'])} so far"
        if step := _UNINTERRUPTIBLE.get(report["step"]):
            line = f"{job}: cannot pause yet, during {step}. It will pause when that ends."
        if line != last:
            warn(line)
        self._shown[job] = monotonic(), line
