"""The table of rows that were set aside. It is the user's, and outlives the job."""

from collections.abc import Sequence
from dataclasses import dataclass

from transfer.engines.contracts.target import Session
from transfer.ledger.ledger import in_default_schema
from transfer.model.tables import TableName

_TABLE = "_transfer_rejects"
_COLUMNS = """
    run VARCHAR(32) NOT NULL, table_name {name} NOT NULL, row_key {document} NOT NULL,
    column_name {name} NOT NULL, reason {document} NOT NULL, row_json {document} NOT NULL"""
_ROWS_PER_INSERT = 100


@dataclass(frozen=True)
class Reject:
    key: str
    column: str
    reason: str
    row: str
    """JSON in plain ASCII, which any target can hold whatever was wrong with the row."""


class Rejects:
    def __init__(self, session: Session, run: str) -> None:
        self._session, self._run = session, run

    def exists(self) -> bool:
        return self._session.inspect(TableName(self._session.default_schema, _TABLE)) is not None

    def create(self) -> None:
        if not self.exists():
            dialect = self._session.dialect
            columns = _COLUMNS.format(name=dialect.ledger_name, document=dialect.ledger_document)
            if dialect.spare_key:
                columns += f", {dialect.spare_key}"
            table = in_default_schema(self._session, _TABLE)
            self._session.execute(f"CREATE TABLE {table} ({columns})")

    def add(self, table: str, rejects: Sequence[Reject]) -> None:
        for start in range(0, len(rejects), _ROWS_PER_INSERT):
            part = rejects[start : start + _ROWS_PER_INSERT]
            marks = ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(part))
            values = self._values(table, part)
            self._session.execute(f"INSERT INTO {_TABLE} VALUES {marks}", values)

    def _owner(self, table: str) -> list[str]:
        return [self._run, self._session.dialect.storable(table)]

    def _values(self, table: str, rejects: Sequence[Reject]) -> list[str]:
        storable, values = self._session.dialect.storable, []
        for reject in rejects:
            values += [*self._owner(table), reject.key, storable(reject.column)]
            values += [storable(reject.reason), reject.row]
        return values

    def rows(self, table: str) -> list[str]:
        if not self.exists():
            return []
        query = f"SELECT row_json FROM {_TABLE} WHERE run = ? AND table_name = ?"
        return [row for (row,) in self._session.execute(query, self._owner(table))]

    def keys(self, table: str) -> set[str]:
        query = f"SELECT row_key FROM {_TABLE} WHERE run = ? AND table_name = ?"
        return {key for (key,) in self._session.execute(query, self._owner(table))}

    def remove(self, table: str, keys: set[str]) -> int:
        """Matched here, since the target's own text may ignore case."""
        if not keys:
            return 0
        columns = "row_key, column_name, reason, row_json"
        query = f"SELECT {columns} FROM {_TABLE} WHERE run = ? AND table_name = ?"
        held = [Reject(*row) for row in self._session.execute(query, self._owner(table))]
        kept = [reject for reject in held if reject.key not in keys]
        self.replace(table, kept)
        return len(held) - len(kept)

    def replace(self, table: str, rejects: Sequence[Reject]) -> None:
        self._session.execute(
            f"DELETE FROM {_TABLE} WHERE run = ? AND table_name = ?", self._owner(table)
        )
        self.add(table, rejects)

    def forget(self, runs: Sequence[str]) -> None:
        for run in runs if self.exists() else ():
            self._session.execute(f"DELETE FROM {_TABLE} WHERE run = ?", [run])
