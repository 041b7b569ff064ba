"""Finalizing a table in PostgreSQL."""

from collections.abc import Iterator

from transfer.engines.builder import Builder, Part, Stage, Step
from transfer.engines.postgres.connection import literal
from transfer.engines.postgres.structure import SEQUENCE_OF
from transfer.model.structure import Clock, Counter, ForeignKey, Index
from transfer.model.tables import Table
from transfer.model.types import Kind

# The default 64 MB sorts all but small tables on disk.
ROOMY = (
    "SELECT set_config('maintenance_work_mem',"
    " greatest(pg_size_bytes(current_setting('maintenance_work_mem')) >> 10, 262144)::text, true)"
)
_OF_TABLE = "= to_regclass(format('%%I.%%I', ?::text, ?::text))"


class PostgresBuilder(Builder):
    carries = frozenset(Part)
    clocks = Builder.clocks | {Clock.UTC_NOW: "(now() AT TIME ZONE 'UTC')"}
    find_constraint = f"SELECT 1 FROM pg_constraint WHERE conrelid {_OF_TABLE} AND conname = ?"
    find_index = (
        "SELECT 1 FROM pg_index JOIN pg_class c ON c.oid = indexrelid"
        f" WHERE indrelid {_OF_TABLE} AND relname = ?"
    )

    def index(self, table: Table, index: Index) -> str:
        if index.constraint and index.native:
            return self.add(table, index.name, index.native)
        return super().index(table, index)

    def foreign_key(self, table: Table, key: ForeignKey) -> Iterator[Step]:
        """Added unchecked and then checked, so that tables are checked side by side.

        If the source holds orphans, it stays in force for new rows.
        """
        add = self.add(table, key.name, f"{self.references(key)} NOT VALID")
        yield Step(Stage.LINKS, f"foreign key {key.name}", (add,), self.has(table, key))
        validate = self.alter(table, f"VALIDATE CONSTRAINT {self.quote(key.name)}")
        yield Step(Stage.CLOSING, f"check of existing rows against {key.name}", (validate,))

    def counter(self, table: Table, counter: Counter, created: bool) -> Iterator[Step]:
        relation, column = self.dialect.qualified(table.name), self.quote(counter.column)
        mine = (
            f"a.attrelid = {literal(relation)}::regclass AND a.attname = {literal(counter.column)}"
        )
        label = f"counter of {counter.column}"
        if created:
            done = f"SELECT 1 FROM pg_attribute a WHERE {mine} AND (attidentity <> '' OR atthasdef)"
            yield Step(Stage.LINKS, label, self._make_counter(table, counter), (done, ()))
        # Never back: other tables may share the sequence, and the target may be in use.
        last, furthest = ("max", "greatest") if counter.step > 0 else ("min", "least")
        source = "NULL" if counter.next is None else counter.next
        # setval() of the last value used, since only a used value can be read back next time.
        move = (
            f"SELECT setval(seqrelid, least(greatest(used, seqmin), seqmax)::bigint)"
            f" FROM pg_attribute a JOIN pg_sequence ON seqrelid = {SEQUENCE_OF}, LATERAL (SELECT"
            f" {furthest}({source} - seqincrement::numeric, (SELECT {last}({column}) FROM {relation}),"
            f" pg_sequence_last_value(seqrelid)) AS used) u"
            f" WHERE {mine} AND (used - seqstart) * seqincrement >= 0"
        )
        yield Step(Stage.LINKS, label, (move,))

    def _make_counter(self, table: Table, counter: Counter) -> tuple[str, ...]:
        column, name = table.column(counter.column), self.quote(counter.column)
        options = f"INCREMENT BY {counter.step} {counter.options or ''}".strip()
        if not counter.native and column.type.kind is Kind.INTEGER and not column.nullable:
            when = "ALWAYS" if counter.always else "BY DEFAULT"
            identity = f"ADD GENERATED {when} AS IDENTITY ({options})"
            return (self.alter(table, f"ALTER COLUMN {name} {identity}"),)
        own = f"{table.name.name[:28]}_{counter.column[:28]}_seq"
        sequence = counter.native or f"{self.quote(table.name.schema)}.{self.quote(own)}"
        owner = (
            f" OWNED BY {self.dialect.qualified(table.name)}.{name}"
            if counter.owned or not counter.native
            else ""
        )
        return (
            f"CREATE SEQUENCE IF NOT EXISTS {sequence} {options}{owner}",
            self.alter(table, f"ALTER COLUMN {name} SET DEFAULT nextval({literal(sequence)})"),
        )

    def statistics(self, table: Table) -> Iterator[Step]:
        yield Step(Stage.ASIDE, "statistics", (f"ANALYZE {self.dialect.qualified(table.name)}",))
