"""What a change to a source table's columns asks of the target. It writes nothing."""

from dataclasses import dataclass, replace

from transfer.engines.contracts.source import Snapshot
from transfer.engines.contracts.target import Session, TargetTable
from transfer.engines.sql.dialect import Dialect
from transfer.errors import BadUsage
from transfer.ledger.state import TableState
from transfer.model.plan import ColumnPlan, TablePlan
from transfer.model.tables import Column, Table, unqualified
from transfer.model.types import widens
from transfer.planning.columns import IncompatibleTable
from transfer.planning.plan import described, fit_to
from transfer.runtime.recorder import Context
from transfer.safety.evidence import SourceEvidence
from transfer.safety.reasons import Reason, schema_changed


@dataclass(frozen=True)
class Alteration:
    table: TableState
    """As it will be once the statements have run and the table has been compared."""
    statements: tuple[str, ...]
    typed: Table
    """The target's columns, with the source's definitions of their types."""
    added: tuple[str, ...]
    """The columns that the statements add to the target."""


def is_altered(then: SourceEvidence, now: SourceEvidence, plan: TablePlan) -> bool:
    old, new = then.table(plan.source.name), now.table(plan.source.name)
    return bool(old) and (not new or (old is not None and old.form != new.form))


def evolve(
    context: Context, snapshot: Snapshot, session: Session, table: TableState
) -> Alteration | Reason:
    old = table.plan
    if not snapshot.evidence.table(old.source.name):
        return schema_changed(
            old.name, "was dropped or renamed", "the source has no such table", gone=True
        )
    try:
        source = _now(old.source, described(context, snapshot, old.source.name)[0])
        ideal = fit_to(context, session, source, old.target.name, None)
        _check_nothing_is_lost(old, source, ideal, not session.dialect.declares_keys)
        present, statements = session.inspect(old.target.name), list[str]()
        added: tuple[str, ...] = ()
        if present:
            had = {column.name for column in present.table.columns}
            present, statements = _altered(session, old, ideal, present)
            added = tuple(c.name for c in present.table.columns if c.name not in had)
        fit = fit_to(context, session, source, old.target.name, present)
    except (IncompatibleTable, BadUsage) as why:
        return schema_changed(old.name, "changed in a way that cannot be followed", str(why))
    fit = replace(fit, target=replace(fit.target, structure=old.target.structure))
    plan = replace(old, source=source, fit=fit, finished=False, created=old.created or not present)
    plan = replace(plan, adding=())
    pairs = enumerate(zip(ideal.target.columns, fit.target.columns, strict=True))
    alike = [index for index, (wanted, found) in pairs if _same_type(wanted, found)]
    return Alteration(replace(table, plan=plan), tuple(statements), ideal.target.only(alike), added)


def _definition(column: Column) -> object:
    return column.declared, column.parts, column.definitions, column.srid


def _now(old: Table, new: Table) -> Table:
    """A column that was left alone keeps the type that its values were first given."""
    kept = {(column.name, _definition(column)): column for column in old.columns}
    homes = {column.declared: column.type_schemas for column in old.columns}
    columns = (
        replace(
            kept.get((column.name, _definition(column)), column),
            nullable=column.nullable,
            generated=column.generated,
            relies_on=column.relies_on,
            checked=column.checked,
            # Its type stays wherever the job made it.
            type_schemas=homes.get(column.declared, column.type_schemas),
        )
        for column in new.columns
    )
    return replace(new, columns=tuple(columns))


def _same_type(one: Column, other: Column) -> bool:
    if one.definitions:
        return unqualified(one.declared) == unqualified(other.declared)
    return one.declared == other.declared


def _check_nothing_is_lost(
    old: TablePlan, source: Table, ideal: ColumnPlan, may_gain_key: bool
) -> None:
    if source.key != old.source.key and (old.fit.shaped.key or not may_gain_key):
        raise IncompatibleTable(f"its key is now ({', '.join(source.key)})")
    now = {column.name: column for column in ideal.shaped.columns}
    for column in old.fit.shaped.columns:
        if (new := now.get(column.name)) is None:
            raise IncompatibleTable(f'column "{column.name}" was dropped or renamed')
        # Chunk bounds would be compared in another order.
        reordered = column.name in old.source.key and column.type.kind != new.type.kind
        if reordered or not widens(column.type, new.type):
            raise IncompatibleTable(
                f'column "{column.name}" went from {column.declared} to {new.declared}'
            )


def _altered(
    session: Session, old: TablePlan, ideal: ColumnPlan, present: TargetTable
) -> tuple[TargetTable, list[str]]:
    """From the table as it is, so that statements which a crash cut off are not repeated."""
    dialect, statements = session.dialect, []
    columns = {dialect.fold(column.name): column for column in present.table.columns}
    before = {column.name: column for column in old.fit.shaped.columns}
    still_wanted = {dialect.fold(column.name) for column in ideal.target.columns}
    # Such a column is empty, and the source has since dropped or renamed its own.
    for name in sorted(set(map(dialect.fold, old.adding)) - still_wanted):
        if stray := columns.pop(name, None):
            table_name = dialect.qualified(present.table.name)
            statements.append(f"ALTER TABLE {table_name} DROP COLUMN {dialect.quote(stray.name)}")
    for ours, wanted in zip(ideal.shaped.columns, ideal.target.columns, strict=True):
        if (found := columns.get(dialect.fold(wanted.name))) is None:
            # It is empty until the table has been compared.
            new = replace(wanted, nullable=True)
            needed = dialect.add_column(present.table, new)
        else:
            then = before.get(ours.name)
            changed = then and then.generated != ours.generated
            if found.generated and (changed or (old.created and not wanted.generated)):
                found, needed_first = _regenerated(dialect, present.table, found, wanted)
                statements += needed_first
            retyped = not ((then and then.declared == ours.declared) or _same_type(wanted, found))
            if then and then.srid != ours.srid and found.srid not in (None, wanted.srid):
                # The rows that the target holds are in the old system.
                if wanted.srid is not None:
                    raise IncompatibleTable(
                        f'column "{ours.name}" went from SRID {found.srid} to {ours.srid}'
                    )
                retyped = True
            was_same = then and found.native and then.native == found.native
            roomy = not was_same and found.type != wanted.type and widens(wanted.type, found.type)
            new = replace(wanted, name=found.name) if retyped and not roomy else found
            nullable = found.nullable or wanted.nullable
            new = replace(new, nullable=nullable, generated=found.generated)
            needed = [] if new == found else dialect.alter_column(present.table, found, new)
        if needed is None:
            raise IncompatibleTable(
                f'the target cannot be given "{new.name}" as {new.declared} in place'
            )
        columns[dialect.fold(new.name)] = new
        statements += needed
    table = replace(present.table, columns=tuple(columns.values()))
    return replace(present, table=table), statements


def _regenerated(
    dialect: Dialect, table: Table, found: Column, wanted: Column
) -> tuple[Column, list[str]]:
    if found.generated == wanted.generated:
        return found, []
    if not (change := dialect.regenerate(table, found, wanted)):
        raise IncompatibleTable(f'the target cannot change how it computes "{found.name}" in place')
    return change
