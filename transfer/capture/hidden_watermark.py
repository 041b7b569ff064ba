"""A watermark on a column that the job masks or drops. Its marks are values that must not be stored."""

from collections.abc import Sequence
from uuid import uuid4

from transfer.capture.watermark import WatermarkFeed
from transfer.engines.changes import Changes
from transfer.engines.contracts.feed import FeedPosition
from transfer.engines.contracts.source import Snapshot
from transfer.job.definition import Job
from transfer.job.patterns import entry_for, watermark_for
from transfer.model.mapping import matching
from transfer.model.tables import Table

_TICKET = "withheld "


class HiddenWatermarkFeed(WatermarkFeed):
    """Such marks stay in memory, and the ledger gets a ticket for them.

    Another process cannot redeem it and has no need to, since it begins by comparing every table.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job.settings)
        self._job, self._stored = job, ""
        self._marks: dict[str, str] = {}

    def read(
        self, snapshot: Snapshot, tables: Sequence[Table], since: str | None, changes: Changes
    ) -> FeedPosition:
        marks = self._marks.get(since) if since and since.startswith(_TICKET) else since
        reached = super().read(snapshot, tables, marks, changes)
        if not any(map(self._is_hidden, tables)):
            return reached
        same = since in self._marks and reached.position == marks
        ticket = since if since and same else _TICKET + uuid4().hex
        self._marks = {key: each for key, each in self._marks.items() if key == self._stored}
        self._marks[ticket] = reached.position
        return FeedPosition(ticket, "a hidden value")

    def acknowledge(self, position: str) -> None:
        self._stored = position

    def _is_hidden(self, table: Table) -> bool:
        if not (column := watermark_for(self._job.settings, table)[0]):
            return False
        mapping, names = entry_for(self._job, table.name)[0], [c.name for c in table.columns]
        kept, hidden = (
            {found for name in written for found in matching(name, names)}
            for written in (mapping.columns or names, (*mapping.drop, *mapping.compute))
        )
        return column not in kept - hidden or column in table.skipped
