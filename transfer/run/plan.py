"""The plan phase: decide everything, write nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from transfer.engines.ledger import Claim, Ledger
from transfer.engines.protocols import Existing, RawWriter, Session, View
from transfer.errors import Failed
from transfer.job.settings import Settings
from transfer.model.plan import Fit, TablePlan, Tally
from transfer.model.tables import Size, Table, TableName
from transfer.run.context import Context
from transfer.run.fitting import Unfit, fit
from transfer.run.naming import table_names
from transfer.safety.evidence import TargetState
from transfer.safety.reasons import Refused
from transfer.safety.verdict import judge_start

# DuckDB writes a whole row group straight to its file; anything less goes through its log first.
_ROW_GROUP = 122_880
_CHUNK_BYTES = 64 << 20
_MOST_CHUNKS = 20_000


@dataclass
class Plan:
    tables: list[TablePlan] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    """Relations to empty, and below, to drop and make anew."""
    drop: list[TableName] = field(default_factory=list)
    supersedes: set[str] = field(default_factory=set)
    """Earlier runs of this job that hold some of the tables."""


def plan(
    context: Context,
    view: View,
    session: Session,
    planned: Sequence[TablePlan] = (),
    clear: bool = False,
) -> Plan:
    """For every table of the view that is not yet `planned`."""
    known = {table.source.name for table in planned}
    names = [table.name for table in view.evidence.tables if table.name not in known]
    result = Plan()
    if not names:
        return result
    ledger, job = Ledger(session, context.run), context.job.name
    taken = [table.target.name for table in planned]
    targets = table_names(names, session.default_schema, session.dialect, taken)
    claims = ledger.claims()
    found = [(name, claims.get(ledger.place_of(targets[name]))) for name in names]
    existing = {name: session.inspect(targets[name]) for name in names}
    states = [_state(session, targets[name], existing[name], claim) for name, claim in found]
    if reasons := judge_start(job, states, clear):
        raise Refused(reasons)

    problems = []
    for (name, claim), state in zip(found, states, strict=True):
        context.control.checkpoint()
        source, size = view.describe(name)
        present, created = existing[name], not existing[name] or bool(claim and claim.plan.created)
        if claim:
            result.supersedes.add(claim.run)
        if present and claim and created and _outdated(context, session, source, present, claim):
            result.drop.append(targets[name])
            present = None
        elif present and state.tally.rows:
            result.empty.append(present.relation)
        try:
            fitted = fit_to(context, session, source, targets[name], present)
        except Unfit as why:
            problems.append(f"{targets[name]}: {why}")
            continue
        split = view.split(source, size, chunk_rows(context.job.settings, size))
        number = len(planned) + len(result.tables)
        result.tables.append(TablePlan(number, source, fitted, split, size, created))
    if problems:
        raise Failed(
            "These tables cannot be filled exactly:\n  " + "\n  ".join(problems),
            "Alter them, or leave them out with --exclude.",
        )
    return result


def fit_to(
    context: Context, session: Session, source: Table, name: TableName, present: Existing | None
) -> Fit:
    if not source.columns:
        raise Unfit("the source's table has no columns")
    if present and present.unfit:
        raise Unfit(present.unfit)
    same_engine = context.job.source.engine == context.job.target.engine
    table = present.table if present else None
    fitted = fit(
        source,
        name,
        table,
        session.dialect,
        same_engine,
        isinstance(session, RawWriter) and not context.selection.staged,
    )
    filled = {column.name for column in fitted.target.columns}
    if unfilled := [
        column for column in (present.required if present else ()) if column not in filled
    ]:
        raise Unfit(f'its column "{unfilled[0]}" needs a value, and the source has none for it')
    return fitted


def _state(
    session: Session, name: TableName, present: Existing | None, claim: Claim | None
) -> TargetState:
    owner = claim.job if claim else None
    if not present or present.unfit:
        return TargetState(name, None, Tally(), owner=owner)
    tally = session.tally(present.table, checksum=False)
    return TargetState(name, present.table.shape, tally, rules=present.rules, owner=owner)


def _outdated(
    context: Context, session: Session, source: Table, present: Existing, claim: Claim
) -> bool:
    """A table of our own making is kept, with the user's indexes and grants, while it will do."""
    try:
        fit_to(context, session, source, present.table.name, present)
    except Unfit:
        return not present.unfit
    return claim.plan.source != source


def chunk_rows(settings: Settings, size: Size) -> int:
    if settings.chunk_rows:
        return settings.chunk_rows
    rows = min(_ROW_GROUP, _CHUNK_BYTES * max(size.rows, 1) // max(size.bytes, 1))
    if settings.max_rows_per_second:
        # The limit is kept by spacing chunks out, which small ones do smoothly.
        rows = min(rows, settings.max_rows_per_second // 4)
    rows = max(rows, 1)
    return rows * (size.rows // (rows * _MOST_CHUNKS) + 1)
