"""What each table's events mean for the job's tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import cast

from transfer.engines.changes import Key
from transfer.engines.mysql import catalog
from transfer.engines.mysql.binlog import keys, rows
from transfer.engines.mysql.binlog.cascades import Cascades
from transfer.engines.mysql.binlog.rows import Image, KeysUnknown, RowDecoder
from transfer.engines.mysql.binlog.stream import read_packed
from transfer.engines.mysql.catalog import Relation
from transfer.engines.mysql.client.connection import Connection
from transfer.engines.mysql.schema import structure
from transfer.model.tables import Table, TableName

_MAX_MAPS = 10_000
# Others keep their rows elsewhere, or lose them at a restart.
_LOGGED_ENGINES = ("InnoDB", "ROCKSDB", "MyISAM", "Aria")
_RESHAPED = "the log has rows of another shape"


@dataclass
class TableMap:
    """A table as one table map describes it."""

    label: str
    job_table: TableName | None
    on_delete: list[TableName]
    on_update: list[TableName]
    """The job's tables that are reached by a change to the `referenced` slots."""
    versioned: bool
    why_no_keys: str | None = None
    row_decoder: RowDecoder | None = None
    decoders: list[keys.Decoder] = field(default_factory=list)
    """The key takes the first slots of an image."""
    referenced: list[int] = field(default_factory=list)
    members: list[TableName] = field(default_factory=list)
    """The job's tables of which it may be a MERGE table."""

    def keys(self, images: list[Image]) -> list[Key]:
        columns = list(zip(*images, strict=True))[: len(self.decoders)]
        if any(None in column for column in columns):
            raise KeysUnknown("the log has a row without its key")
        whole = cast(list[tuple[bytes, ...]], columns)
        return list(zip(*map(map, self.decoders, whole), strict=True))


def why_keyless(table: Table) -> str | None:
    """Why its rows can never be named, in words to follow its name."""
    for column in map(table.column, table.key):
        if not keys.decoder(column):
            return f"has {column.name} in its key, whose type is not decoded from the log"
    return None if table.key else "has no key"


class WatchedTables:
    """Good until the log shows DDL. `whole` has the tables as the source has them, key and all."""

    def __init__(
        self, connection: Connection, tables: Sequence[Table], whole: Sequence[Relation]
    ) -> None:
        self._folds = bool(connection.execute("SELECT @@lower_case_table_names")[0][0])
        self.tables = {self._fold(table.name): table for table in tables}
        self.cascades = Cascades(connection, (each.table for each in whole), self._fold)
        self.unlogged = {
            each.table.name: str(each.engine)
            for each in whole
            if each.engine not in _LOGGED_ENGINES
        }
        """Tables whose rows can change with no event that names them, and what kind each is."""
        self.myisam = [each.table.name for each in whole if each.engine == "MyISAM"]
        self._connection = connection
        self._merges: set[TableName] = set()
        if self.myisam:
            # A write through a MERGE table is logged under that table's name alone.
            for member, merge in structure.merge_members(connection):
                self._merges.add(merge)
                for name in self.in_job([self._fold(member)]):
                    self.unlogged[name] = f"part of the MERGE table {merge}"
        self._maps: dict[bytes, TableMap | None] = {}

    def _fold(self, name: TableName) -> TableName:
        return TableName(name.schema.lower(), name.name.lower()) if self._folds else name

    def in_job(self, names: Iterable[TableName]) -> list[TableName]:
        return [self.tables[name].name for name in sorted(names) if name in self.tables]

    def mapped(self, event: bytes) -> TableMap | None:
        """None for a table that cannot affect the job's."""
        body = event[27:]
        if body not in self._maps:
            if len(self._maps) >= _MAX_MAPS:
                self._maps.clear()
            self._maps[body] = self._map(event)
        return self._maps[body]

    def _map(self, event: bytes) -> TableMap | None:
        schema, label, at = rows.table_map_name(event)
        name, cascades = self._fold(TableName(schema, label)), self.cascades
        if name not in cascades.names:
            members = self._possible_members(TableName(schema, label), read_packed(event, at)[0])
            return TableMap(label, None, [], [], False, members=members) if members else None
        table, referenced = self.tables.get(name), cascades.referenced(name)
        mapped = TableMap(
            label,
            table.name if table else None,
            self.in_job(cascades.reached(name, True, ())),
            self.in_job(cascades.reached(name, False, referenced)),
            name in cascades.versioned,
            f"it {why}" if table and (why := why_keyless(table)) else None,
        )
        key = table.key if table and not mapped.why_no_keys else ()
        try:
            self._add_decoders(mapped, name, rows.table_map_columns(event, at), key, referenced)
        except KeysUnknown as error:
            mapped.why_no_keys = mapped.why_no_keys or str(error)
        return mapped

    def _possible_members(self, name: TableName, columns: int) -> list[TableName]:
        """A table that is hidden from the account, or has been dropped, may be of any engine."""
        alike = [t for t in self.myisam if len(self.tables[self._fold(t)].columns) == columns]
        if not alike or name in self._merges:
            return []
        found = catalog.relations(self._connection, name.schema, name.name)
        return [] if found and str(found[0].engine).lower() != "mrg_myisam" else alike

    def _add_decoders(
        self,
        mapped: TableMap,
        name: TableName,
        stored: list[rows.LoggedColumn],
        key: Sequence[str],
        referenced: set[str],
    ) -> None:
        """By today's columns. Had they been others, the DDL since then has the table compared."""
        whole = self.cascades.tables.get(name)
        names = [column.name.lower() for column in whole.columns] if whole else []
        wanted = list(dict.fromkeys([*map(str.lower, key), *sorted(referenced)]))
        # The server's hidden columns come last, except for a primary key of its own making.
        fits = len(stored) == len(names) or (len(stored) > len(names) and whole and whole.key)
        if not (whole and fits and set(wanted) <= set(names)):
            raise KeysUnknown(_RESHAPED)
        places = [names.index(column) for column in wanted]
        for place in places[: len(key)]:
            found = keys.decoder(whole.columns[place])
            if not found or found[0] != stored[place].type:
                raise KeysUnknown(_RESHAPED)
            mapped.decoders.append(found[1])
        mapped.referenced = [wanted.index(column) for column in referenced]
        mapped.row_decoder = RowDecoder(stored, places)
