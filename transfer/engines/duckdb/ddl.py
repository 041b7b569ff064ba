"""DuckDB is given defaults, comments and counters. Indexes and constraints would cost it memory."""

from collections.abc import Iterator

from transfer.engines.sql.ddl import NUMBER, DdlBuilder, Part, Stage, Step
from transfer.model.structure import Clock, Counter
from transfer.model.tables import Table, TableName


class DuckdbBuilder(DdlBuilder):
    carries = frozenset({Part.DEFAULT, Part.COMMENT, Part.COUNTER, Part.GENERATED})
    clocks = DdlBuilder.clocks | {Clock.UTC_NOW: "(now() AT TIME ZONE 'UTC')"}

    def counter(self, table: Table, counter: Counter, created: bool) -> Iterator[Step]:
        """A sequence cannot be set, only recreated. One that is already far enough is left."""
        own = TableName(table.name.schema, f"{table.name.name}_{counter.column}_seq")
        column, sequence = self.quote(counter.column), self.dialect.qualified(own)
        last, furthest = ("max", "greatest") if counter.step > 0 else ("min", "least")
        first = (
            f"SELECT {furthest}({counter.next or counter.step}, {last}({column})::HUGEINT + {counter.step})"
            f" FROM {self.dialect.qualified(table.name)}"
        )
        ahead = (
            f"(coalesce(last_value + increment_by, start_value) - ({first})) * increment_by >= 0"
        )
        # In a table that the user made, there is a sequence of this name only if an earlier run made it.
        done = (
            f"SELECT 1 WHERE coalesce((SELECT {ahead} FROM duckdb_sequences() WHERE database_name ="
            f" current_database() AND schema_name = {self.literal(own.schema)}"
            f" AND sequence_name = {self.literal(own.name)}) AND NOT {created}, NOT {created})"
        )
        unqualified = self.literal(f"{self.quote(own.schema)}.{self.quote(own.name)}")
        statements = (
            self.alter(table, f"ALTER COLUMN {column} DROP DEFAULT"),
            f"DROP SEQUENCE IF EXISTS {sequence}",
            f"CREATE SEQUENCE {sequence} INCREMENT BY {counter.step} START WITH {NUMBER}",
            self.alter(table, f"ALTER COLUMN {column} SET DEFAULT nextval({unqualified})"),
        )
        yield Step(Stage.SERIAL, f"counter of {counter.column}", statements, (done, ()), first)
