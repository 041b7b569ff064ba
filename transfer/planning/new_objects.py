"""Tables and columns that appear after a job was planned, and whether `on_new` lets them in.

What the job was told of is what its ledger has planned, and what it names in full.
"""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace

from transfer.engines.sql.hidden_tables import is_trial
from transfer.job.definition import Job
from transfer.job.patterns import entry_for, in_full, section_for, select
from transfer.model.mapping import matching, own_name
from transfer.model.plan import Selection, TablePlan
from transfer.model.tables import Table, TableName
from transfer.safety.evidence import SourceEvidence, TableEvidence

_Choose = Callable[[Sequence[TableName]], list[TableName]]


class Newcomers:
    """For one process. `tell` hears of each skip once."""

    def __init__(self, job: Job, tell: Callable[[str], None]) -> None:
        self._job, self._tell = job, tell
        self.skipping = False
        self._known: dict[TableName, Table] = {}
        self._selected: Selection | None = None
        self._asked_for: list[str] = []
        self._skipped: list[TableName] = []
        self._told: set[str] = set()

    def recall(
        self, plans: Sequence[TablePlan], selection: Selection, reload: Sequence[str] = ()
    ) -> None:
        """From the ledger, before any view is opened."""
        settings = self._job.settings
        self._known = {plan.source.name: plan.source for plan in plans}
        self._selected = selection
        self.skipping = settings.on_new == "skip" or (
            settings.on_new is None and settings.hides and self._withholds(plans)
        )
        if self.skipping:
            # A name that is a known table's does not stand for another that differs only in case.
            texts = {text.lower() for text in (*settings.table, *settings.map, *reload)}
            self._asked_for = sorted(texts - {t for n in self._known for t in in_full(n, texts)})

    def _withholds(self, plans: Sequence[TablePlan]) -> bool:
        settings = self._job.settings
        if any(entry.mask or entry.drop for entry in settings.map.values()):
            return True
        for plan in plans:
            if plan.hidden:
                return True
            if (section := section_for(settings, plan.source.name)) is None:
                continue
            entry, names = settings.map[section], [column.name for column in plan.source.columns]
            if any(matching(name, names) for name in entry.compute):
                return True
            if 0 < len(entry.columns) < len(names):
                return True
        return False

    def among(self, choose: _Choose) -> _Choose:
        """`choose`, less the tables that are skipped."""

        def without_skipped(names: Sequence[TableName]) -> list[TableName]:
            chosen = choose(names)
            unasked = self._unasked(chosen, names) if self.skipping else []
            if not is_trial(names):
                self._skipped = unasked
                for name in unasked:
                    self._report(
                        f"The new table {name} is skipped. To copy it, give it any masks that it"
                        f" needs, then:  {self._reload(name)}"
                    )
            skipped = set(unasked)
            return [name for name in chosen if name not in skipped]

        return without_skipped

    def _unasked(self, chosen: list[TableName], names: Sequence[TableName]) -> list[TableName]:
        new = [n for n in chosen if n not in self._known and not in_full(n, self._asked_for)]
        if not (new and self._selected):
            return new
        # The others are chosen only because the job's patterns have since been widened.
        all_along = set(select(names, self._selected))
        return [name for name in new if name in all_along]

    @property
    def left_behind(self) -> list[str]:
        return [f"new table {name} (skipped)" for name in self._skipped]

    def marked(self, source: Table) -> Table:
        """The table as the source now describes it, with the columns that are to be skipped."""
        if not (self.skipping and (then := self._known.get(source.name))):
            return source
        names = [column.name for column in source.columns]
        mapping, policy = entry_for(self._job, source.name)
        named = [*mapping.columns, *mapping.drop, *mapping.compute, *mapping.rename, *mapping.types]
        told = {column.name for column in then.columns}.difference(then.skipped)
        for name in (*named, *mapping.key, *policy.replace):
            told.update(matching(name, names))
        skipped = tuple(name for name in names if name not in told)
        for name in skipped:
            self._report_column(source.name, f'"{name}"', name)
        return replace(source, skipped=skipped)

    def only_skips(self, then: TableEvidence | None, now: TableEvidence | None) -> bool:
        """Whether the table's columns have changed, and only by such as are skipped."""
        if not (self.skipping and then and now and (source := self._known.get(then.name))):
            return False
        skipped = {f"{c.name} {c.declared}" for c in source.columns if c.name in source.skipped}
        told = [column for column in then.shape if column not in skipped]
        still = [column for column in now.shape if column in told]
        return then.shape != now.shape and (then.key, told) == (now.key, still)

    def discounted(self, then: SourceEvidence, now: SourceEvidence) -> SourceEvidence:
        """`now`, as if no table had gained or lost a column that is skipped."""
        tables = []
        for table in now.tables:
            old = then.table(table.name)
            if old and self.only_skips(old, table):
                for column in (column for column in table.shape if column not in old.shape):
                    self._report_column(table.name, f"({column})")
                generated = tuple(
                    each for each in table.generated if each[0] in dict(old.generated)
                )
                tables.append(
                    replace(table, shape=old.shape, details=old.details, generated=generated)
                )
            else:
                tables.append(table)
        return replace(now, tables=tuple(tables))

    def _report_column(self, table: TableName, column: str, name: str = "NAME") -> None:
        texts = str(table), name, own_name(name)
        section, key, mask = (json.dumps(text, ensure_ascii=False) for text in texts)
        self._report(
            f"The new column {column} of {table} is skipped. To copy it, give it a mask under"
            f" [map.{section}] (mask.{key} = {mask} leaves it as it is), then:  {self._reload(table)}"
        )

    def _reload(self, table: TableName) -> str:
        return f"transfer sync {self._job.name} --reload {shlex.quote(str(table))}"

    def _report(self, line: str) -> None:
        if line not in self._told:
            self._told.add(line)
            self._tell(line)


def skip_notes(plan: TablePlan) -> list[str]:
    """Words to follow the table's name."""
    return [f'has the new column "{name}", which is skipped' for name in plan.source.skipped]
