"""Finalizing a table in MySQL or MariaDB, where each statement commits by itself.

No step is in `Stage.INDEXES`: a second ALTER of one table would only wait for the first, and time out.
"""

from collections.abc import Iterator
from typing import ClassVar

from transfer.engines.builder import Builder, Part, Stage, Step
from transfer.engines.mysql import sizing, types
from transfer.engines.mysql.connection import literal
from transfer.engines.mysql.types import Spelling
from transfer.model.structure import Clock, Comment, Counter, Default, ForeignKey, Index
from transfer.model.tables import Table
from transfer.model.types import Kind

_FIND = "SELECT 1 FROM information_schema.{} WHERE table_schema = ? AND table_name = ? AND {}"
_COUNTS = _FIND.format("columns", "column_name = ? AND extra LIKE '%auto_increment%'")
_LEADS_INDEX = _FIND.format("statistics", "column_name = ? AND seq_in_index = 1")


class MysqlBuilder(Builder):
    carries = frozenset(Part)
    clocks: ClassVar[dict[Clock, str]] = {
        Clock.NOW: "CURRENT_TIMESTAMP(6)",
        Clock.UTC_NOW: "UTC_TIMESTAMP(6)",
        Clock.TODAY: "CURRENT_DATE",
    }
    find_index = _FIND.format("statistics", "index_name = ?")

    def steps(self, table: Table) -> Iterator[Step]:
        structure = table.structure
        # Adding a check copies the table, which costs less before it has its indexes.
        for check in structure.checks:
            add = self.add(table, check.name, f"CHECK ({self.condition(check)})")
            done = self.named(self.find_constraint, table, check.name)
            yield Step(Stage.KEY, f"check {check.name}", (add,), done)
        for index in structure.indexes:
            done = self.named(self.find_index, table, index.name)
            yield Step(Stage.COLUMNS, f"index {index.name}", (self.index(table, index),), done)
        # A column is given its comment by defining it anew, which would drop its default.
        for comment in structure.comments:
            yield self._comment(table, comment)
        for default in structure.defaults:
            yield self.default(table, default)

    def index(self, table: Table, index: Index) -> str:
        kind, bracket, parts = (index.native or self._parts(table, index)).partition("(")
        kind = "UNIQUE " if index.unique else kind
        return self.alter(table, f"ADD {kind}INDEX {self.quote(index.name)} {bracket}{parts}")

    def _parts(self, table: Table, index: Index) -> str:
        # A unique prefix would refuse values that differ further on. MariaDB hashes them instead.
        columns = [table.column(name) for name in index.columns]
        cut = {} if index.unique else sizing.prefixes(columns)
        parts = (
            self.quote(name)
            + (f"({cut[name]})" if name in cut else "")
            + " DESC" * (name in index.descending)
            for name in index.columns
        )
        return f"({', '.join(parts)})"

    def value(self, table: Table, default: Default) -> str:
        column = table.column(default.column)
        value = super().value(table, default)
        if default.clock is Clock.NOW and column.type.kind is Kind.TIMESTAMPTZ:
            # Such a column is a datetime that holds UTC, whatever the session's zone.
            value = self.clocks[Clock.UTC_NOW]
        # MySQL takes a function, or anything for a text or blob, only as an expression.
        bracketed = default.clock or value.endswith(")") or sizing.is_unbounded(column)
        return f"({value})" if bracketed else value

    def _comment(self, table: Table, comment: Comment) -> Step:
        text, name = self.literal(comment.text), comment.column
        if name is None:
            return Step(Stage.COLUMNS, "a comment", (self.alter(table, f"COMMENT = {text}"),))
        change = self.alter(table, f"{self._redefine(table, name)} COMMENT {text}")
        query = _FIND.format("columns", "column_name = ? AND column_comment = CAST(? AS BINARY)")
        done = query, (table.name.schema, table.name.name, name, comment.text)
        return Step(Stage.COLUMNS, f"comment on {name}", (change,), done)

    def _redefine(self, table: Table, name: str) -> str:
        counts = " AUTO_INCREMENT" * (name == _counted(table))
        return f"MODIFY {self.dialect.column(table, table.column(name))}{counts}"

    def foreign_key(self, table: Table, key: ForeignKey) -> Iterator[Step]:
        """The session has `foreign_key_checks` off, so no row is read and no table is copied."""
        if "SET DEFAULT" in (key.on_delete, key.on_update):
            # MariaDB would accept the words and then do otherwise.
            yield self._decline(f"foreign key {key.name}", "InnoDB has no SET DEFAULT action")
        else:
            yield from super().foreign_key(table, key)

    def references(self, key: ForeignKey) -> str:
        # RESTRICT is what silence means. Spelled out in an ALTER, MariaDB records it as NO ACTION.
        rules = (("DELETE", key.on_delete), ("UPDATE", key.on_update))
        actions = "".join(f" ON {event} {rule}" for event, rule in rules if rule != "RESTRICT")
        return super().references(key).rpartition(" ON DELETE ")[0] + actions

    def drop(self, table: Table, key: ForeignKey) -> str:
        return self.alter(table, f"DROP FOREIGN KEY {self.quote(key.name)}")

    def drop_index(self, table: Table, index: Index) -> str:
        return self.alter(table, f"DROP INDEX {self.quote(index.name)}")

    def can_count(self, table: Table, column: str) -> bool:
        """Not if it is nullable, since the server would put a number in place of each NULL."""
        found = table.column(column)
        is_integer = Spelling.of(found.declared).name in types.INTEGERS
        return is_integer and not found.nullable and not found.generated

    def counter(self, table: Table, counter: Counter, created: bool) -> Iterator[Step]:
        name, label = counter.column, f"counter of {counter.column}"
        counts, whose = self.named(_COUNTS, table, name)
        if created and name != _counted(table):
            yield self._decline(label, "a table can have only one AUTO_INCREMENT column")
            return
        if created:
            # This copies the table too, so it also goes before the indexes.
            yield from self._leading_index(table, name, label)
            make = self.alter(table, self._redefine(table, name))
            yield Step(Stage.KEY, label, (make,), (counts, whose))
        if counter.next is not None and counter.next > 1:
            # The server keeps it past the column's values, but would let it be moved back.
            ahead = _FIND.format("tables", f"(auto_increment >= ? OR NOT EXISTS ({counts}))")
            move = self.alter(table, f"AUTO_INCREMENT = {counter.next}")
            yield Step(Stage.CLOSING, label, (move,), (ahead, (*whose[:2], counter.next, *whose)))

    def _leading_index(self, table: Table, name: str, label: str) -> Iterator[Step]:
        """InnoDB counts only in a column that begins an index: the source's own, if it has one."""
        if table.key[:1] != (name,):
            own = (i for i in table.structure.indexes if i.plain and i.columns[0] == name)
            add = next(
                (self.index(table, index) for index in own),
                self.alter(table, f"ADD INDEX ({self.quote(name)})"),
            )
            yield Step(Stage.KEY, label, (add,), self.named(_LEADS_INDEX, table, name))

    def statistics(self, table: Table) -> Iterator[Step]:
        analyze = f"ANALYZE TABLE {self.dialect.qualified(table.name)}"
        yield Step(Stage.CLOSING, "statistics", (analyze,))

    def literal(self, text: str) -> str:
        return literal(text).replace("\0", "\\0")

    def _decline(self, label: str, why: str) -> Step:
        """Raised by the server, so that it is reported like anything else that it will not have."""
        signal = f"SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = {self.literal(why)}"
        return Step(Stage.COLUMNS, label, (signal,))


def _counted(table: Table) -> str | None:
    """The one column that gets AUTO_INCREMENT: the key's, if it has a counter."""
    names = [counter.column for counter in table.structure.counters]
    return min(names, key=lambda name: name not in table.key, default=None)
