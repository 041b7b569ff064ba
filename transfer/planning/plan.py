"""The plan phase: decide everything, write nothing."""

import re
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from transfer.engines.contracts.source import ReflectsConstraints, Snapshot
from transfer.engines.contracts.target import (
    ChecksTables,
    DefinesTypes,
    RawWriter,
    Session,
    TargetTable,
)
from transfer.errors import BadUsage, Failed, TransferError
from transfer.job.patterns import entry_for
from transfer.job.settings import Settings
from transfer.ledger.ledger import Ledger
from transfer.ledger.state import TableOwner
from transfer.model.blueprint import blueprint
from transfer.model.mapping import digest as digest_of
from transfer.model.plan import ColumnPlan, RowTotals, TablePlan
from transfer.model.structure import Structure
from transfer.model.tables import Column, Size, Span, Table, TableName
from transfer.model.types import Kind
from transfer.planning.columns import ColumnMapper, IncompatibleTable
from transfer.planning.constraints import carry
from transfer.planning.naming import moved_to_default, table_names
from transfer.runtime.recorder import Context
from transfer.safety.evidence import TargetState
from transfer.safety.reasons import Code, Reason, Refused, reload
from transfer.safety.verdict import judge_start
from transfer.shaping import leaks
from transfer.shaping.mapping import mapped

# DuckDB writes a whole row group straight to its file; anything less goes through its log first.
_ROW_GROUP = 122_880
_CHUNK_BYTES = 64 << 20
_MAX_CHUNKS = 20_000


@dataclass
class Plan:
    tables: list[TablePlan] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    """Relations to empty."""
    drop: list[TableName] = field(default_factory=list)
    """Tables to make anew."""
    supersedes: list[TableOwner] = field(default_factory=list)
    """What earlier runs of this job hold of the tables."""
    reasons: list[Reason] = field(default_factory=list)
    problems: list[TransferError] = field(default_factory=list)
    costs: dict[str, str] = field(default_factory=dict)
    """By table, what each round of a feed will cost beyond its changed rows."""
    warnings: list[str] = field(default_factory=list)
    """What does not keep the job from starting but will matter later, each with its remedy."""

    @property
    def earlier_runs(self) -> list[str]:
        return sorted({claim.run for claim in self.supersedes})

    def or_raise(self) -> "Plan":
        if self.reasons:
            raise Refused(self.reasons)
        if self.problems:
            remedies = dict.fromkeys(problem.remedy for problem in self.problems if problem.remedy)
            kind = BadUsage if any(isinstance(p, BadUsage) for p in self.problems) else Failed
            error = kind("\n".join(p.message for p in self.problems), "\n".join(remedies) or None)
            error.public = "\n".join(problem.public for problem in self.problems)
            raise error
        return self


def plan(
    context: Context,
    snapshot: Snapshot,
    session: Session,
    planned: Sequence[TablePlan] = (),
    clear: Collection[TableName] = (),
) -> Plan:
    """For every table of the view that is not yet `planned`. All that is wrong is gathered at once.

    The targets of those in `clear` may be emptied.
    """
    known = {table.source.name for table in planned}
    names = [table.name for table in snapshot.evidence.tables if table.name not in known]
    result, settings = Plan(), context.job.settings
    if not names:
        return result
    ledger = Ledger(session, context.run)
    mappings = {name: entry_for(context.job, name)[0] for name in names}
    taken = [table.target.name for table in planned]
    claims = ledger.claims()
    own = [claim.plan for claim in claims.values() if claim.job == context.job.name]
    earlier = {p.source.name: entry_for(context.job, p.source.name)[0] for p in own}
    keep_schemas = (
        context.same_engine
        and session.dialect.keeps_schemas
        and not moved_to_default(own, earlier, session.default_schema)
    )
    targets = table_names(
        mappings, settings.snake_case, session.default_schema, session.dialect, taken, keep_schemas
    )
    # Numbers are not used twice in a run, since the tracking database keeps chunks by them.
    first = max((c.plan.number + 1 for c in claims.values() if c.run == context.run), default=0)
    ours = {*targets.values(), *taken}
    for name in names:
        context.control.checkpoint()
        present, claim = session.inspect(targets[name]), claims.get(ledger.place_of(targets[name]))
        state = _state(session, targets[name], present, claim)
        if present and state.totals.rows and (outside := set(present.referenced_by) - ours):
            state = replace(
                state, rules=f"{min(outside)}, which is not in the job, refers to its rows"
            )
        elif present:
            state = replace(state, rules=firing(present, own), lifted_by=present.lifted_by)
        for reason in judge_start(context.job.name, [state], name in clear):
            if planned and reason.code is Code.TARGET_NOT_EMPTY:
                reason = replace(reason, remedy=reload([str(name)]), reloads=(str(name),))
            result.reasons.append(reason)
        try:
            _add(context, snapshot, session, result, _Place(name, state, present, claim), first)
        except IncompatibleTable as why:
            remedy = "Alter such tables, map them otherwise, or leave them out with --exclude."
            result.problems.append(
                Failed(f"{targets[name]} cannot be filled exactly: {why}.", remedy)
            )
        except (BadUsage, Failed) as error:
            # A missing grant is the same problem for every table.
            if error.message not in (problem.message for problem in result.problems):
                result.problems.append(error)
    result.problems += _copies_of_masked(
        context, snapshot, [*planned, *result.tables], result.tables
    )
    everything = with_structures(context, snapshot, session, [*planned, *result.tables])
    result.tables = everything[len(planned) :]
    return result


def recall_last_run(context: Context, session: Session) -> None:
    """For a new run. To start again tells the job of nothing that the last run would have skipped."""
    job = context.job
    if not (job.settings.hides or job.settings.on_new == "skip"):
        return
    claims = Ledger(session, context.run).claims().values()
    runs = sorted({claim.run for claim in claims if claim.job == job.name})
    if runs and (state := Ledger(session, runs[0]).state()):
        plans = [table.plan for table in state.tables]
        if job.settings.on_new == "skip" or any(plan.hidden for plan in plans):
            context.newcomers.recall(plans, state.selection)


def _copies_of_masked(
    context: Context, snapshot: Snapshot, plans: Sequence[TablePlan], new: Sequence[TablePlan]
) -> list[BadUsage]:
    if not (hiding := {plan.source.name: plan for plan in plans if plan.hidden}):
        return []
    # A table that is already copied matters only for what it holds of a mask that is new.
    fresh = {plan.source.name: plan for plan in new}
    problems: list[BadUsage] = []
    for plan in plans:
        name = plan.source.name
        mapping, structure = entry_for(context.job, name)[0], _structure(context, snapshot, name)
        others = hiding if name in fresh else fresh
        problems += leaks.copies(plan, mapping, structure, others, context.job.source.engine)
    return problems


@dataclass(frozen=True)
class _Place:
    source: TableName
    state: TargetState
    present: TargetTable | None
    claim: TableOwner | None


def _add(
    context: Context, snapshot: Snapshot, session: Session, result: Plan, place: _Place, first: int
) -> None:
    source, size, structure = described(context, snapshot, place.source)
    name, present, claim = place.state.name, place.present, place.claim
    created = not present or bool(claim and claim.plan.created)
    if claim and claim.run != context.run:
        result.supersedes.append(claim)
    digest = blueprint(structure)
    if present and claim and _must_be_remade(context, session, source, present, claim.plan, digest):
        result.drop.append(name)
        present = None
    fitted = fit_to(context, session, source, name, present)
    if present and (place.state.totals.rows or claim):
        result.empty.append(present.relation)
    # Bounds are kept in the target's ledger, so they must not be values that the job withholds.
    shown = {column.name for column in fitted.shaped.columns if not column.expression}
    cut = source if shown.issuperset(source.key) else replace(source, key=())
    split = snapshot.split(cut, size, chunk_rows(context.job.settings, size))
    table = TablePlan(
        first + len(result.tables), source, fitted, split, size, created, blueprint=digest
    )
    if fitted.shaped.where:
        _try_filter(snapshot, table)
    result.tables.append(table)
    if not present and isinstance(session, ChecksTables):
        session.check_creatable(fitted.target)


def described(
    context: Context, snapshot: Snapshot, name: TableName
) -> tuple[Table, Size, Structure]:
    source, size = snapshot.describe(name)
    structure = _structure(context, snapshot, name)
    source = context.newcomers.marked(source)
    return source if context.same_engine else _with_keyed_text(source, structure), size, structure


def _with_keyed_text(source: Table, structure: Structure) -> Table:
    texts = {column.name for column in source.columns if column.type.kind is Kind.TEXT}
    keys = [index.columns for index in structure.indexes if index.unique and index.plain]
    keyed = texts & set().union(*keys, *(key.columns for key in structure.foreign_keys))
    columns = tuple(replace(c, keyed=True) if c.name in keyed else c for c in source.columns)
    return replace(source, columns=columns)


def _try_filter(snapshot: Snapshot, table: TablePlan) -> None:
    """Now, so that a slip in it is found before the target has been emptied."""
    nothing = replace(table.read, where=f"({table.read.where} AND 1 = 0)")
    try:
        with closing(snapshot.reader(False)) as reader:
            list(reader.read(nothing, Span()))
    except Failed as error:
        remedy = None
        if re.search(r"[^\S\x00-\x7f]|[\u2018\u2019\u201c\u201d]", table.read.where or ""):
            remedy = "It has a no-break space or a curly quote, as text pasted from a page may."
        before = f"The filter of {table.name} cannot be used. "
        raise BadUsage.wrapping(error, before, remedy) from None


def fit_to(
    context: Context, session: Session, source: Table, name: TableName, present: TargetTable | None
) -> ColumnPlan:
    settings = context.job.settings
    fitter = ColumnMapper(
        session.dialect,
        context.same_engine,
        isinstance(session, RawWriter) and not context.selection.staged,
        settings.snake_case,
        session.can_define if isinstance(session, DefinesTypes) else lambda _: False,
    )
    mapping, policy = entry_for(context.job, source.name)
    return fitter.fit(mapped(source, mapping, policy, context.job.source.engine), name, present)


def with_structures(
    context: Context, snapshot: Snapshot, session: Session, plans: Sequence[TablePlan]
) -> list[TablePlan]:
    structures = {plan.number: _structure(context, snapshot, plan.source.name) for plan in plans}
    claimed = [claim.plan.target for claim in Ledger(session, context.run).claims().values()]
    # Text that its own server never checked cannot go as untouched bytes to one that does.
    if snapshot.any_bytes and not session.dialect.text_holds_any_bytes:
        plans = [replace(plan, fit=replace(plan.fit, raw=False)) for plan in plans]
    return carry(
        plans,
        structures,
        claimed,
        session.dialect,
        context.same_engine,
        context.job.settings.snake_case,
    )


def _structure(context: Context, snapshot: Snapshot, name: TableName) -> Structure:
    if name not in context.structures:
        context.structures[name] = (
            snapshot.structure(name) if isinstance(snapshot, ReflectsConstraints) else Structure()
        )
    return context.structures[name]


def firing(present: TargetTable, own: Sequence[TablePlan]) -> str | None:
    """The job's own foreign keys do not count: it drops them before it writes, and builds them again."""
    mine = {key.name for plan in own for key in plan.target.structure.foreign_keys}
    others = [f"foreign key {name}" for name in present.foreign_keys if name not in mine]
    return ", ".join(filter(None, [present.rules, *others])) or None


def _state(
    session: Session, name: TableName, present: TargetTable | None, claim: TableOwner | None
) -> TargetState:
    owner = claim.job if claim else None
    if not present or present.unfit:
        return TargetState(name, None, RowTotals(), owner=owner)
    return TargetState(
        name, present.table.shape, session.totals(present.table, checksum=False), owner=owner
    )


def _must_be_remade(
    context: Context,
    session: Session,
    source: Table,
    present: TargetTable,
    before: TablePlan,
    digest: str,
) -> bool:
    """A table of our own making is kept, with the user's indexes and grants, while it will do."""
    if not before.created:
        return False
    if before.blueprint != digest:
        return True
    try:
        kept = fit_to(context, session, source, present.table.name, present)
    except IncompatibleTable:
        return not present.unfit
    then, now = (
        plan.with_expressions(digest_of).fit for plan in (before, replace(before, fit=kept))
    )
    dialect = session.dialect

    def is_carried(column: Column) -> bool:
        return bool(context.same_engine and column.generated and dialect.generation(column))

    def bearing(table: Table) -> list[Column]:
        """Without what a table that still fits is none the worse for."""
        return [
            replace(
                column,
                generated=column.generated if is_carried(column) else None,
                native=None if dialect.loosely_typed else column.native,
            )
            for column in table.columns
        ]

    def made_for(table: Table, fit: ColumnPlan) -> object:
        return (
            table.name,
            table.key,
            bearing(table),
            bearing(fit.shaped),
            fit.target.key,
            fit.carried,
        )

    return made_for(before.source, then) != made_for(source, now)


def chunk_rows(settings: Settings, size: Size) -> int:
    if settings.chunk_rows:
        return settings.chunk_rows
    rows = min(_ROW_GROUP, _CHUNK_BYTES * max(size.rows, 1) // max(size.bytes, 1))
    if settings.max_rows_per_second:
        # The limit is kept by spacing chunks out, which small ones do smoothly.
        rows = min(rows, settings.max_rows_per_second // 4)
    rows = max(rows, 1)
    return rows * (size.rows // (rows * _MAX_CHUNKS) + 1)
