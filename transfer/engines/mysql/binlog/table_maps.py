"""What the row events of each table in the log mean for the job's tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import cast

from transfer.engines.changes import Key
from transfer.engines.mysql import catalog
from transfer.engines.mysql.binlog import keys, rows
from transfer.engines.mysql.binlog.cascades import Cascades
from transfer.engines.mysql.binlog.rows import Image, KeysUnknown, LoggedColumn, RowDecoder
from transfer.engines.mysql.binlog.stream import read_packed
from transfer.engines.mysql.catalog import Relation
from transfer.engines.mysql.client.connection import Connection
from transfer.engines.mysql.schema import structure
from transfer.model.tables import Table, TableName

_MAX_MAPS = 10_000
# Other engines keep their rows elsewhere, or lose them at a restart.
_LOGGED = ("InnoDB", "ROCKSDB", "MyISAM", "Aria")
_RESHAPED = "the log has rows of another shape"


@dataclass
class TableMap:
    """A table as one table map describes it."""

    label: str
    job_table: TableName | None
    on_delete: list[TableName]
    on_update: list[TableName]
    """The job's tables that a change to the `referenced` slots cascades to."""
    versioned: bool
    why_no_keys: str | None = None
    row_decoder: RowDecoder | None = None
    decoders: list[keys.Decoder] = field(default_factory=list)
    """There is one for each column of the key, which takes the first slots of an image."""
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
    """Why the table's keys can never be read from the log, in words to follow its name."""
    for column in map(table.column, table.key):
        if not keys.decoder(column):
            return f"has {column.name} in its key, whose type is not decoded from the log"
    return None if table.key else "has no key"


class WatchedTables:
    """This is valid until the log shows DDL. `tables` have the job's keys, `relations` their own."""

    def __init__(
        self, connection: Connection, tables: Sequence[Table], relations: Sequence[Relation]
    ) -> None:
        self._folds = bool(connection.execute("SELECT @@lower_case_table_names")[0][0])
        self.tables = {self._fold(table.name): table for table in tables}
        self.cascades = Cascades(connection, (each.table for each in relations), self._fold)
        engines = {each.table.name: str(each.engine) for each in relations}
        self.unlogged = {name: kind for name, kind in engines.items() if kind not in _LOGGED}
        """Tables whose rows can change with no event that names them, and what kind each is."""
        self.myisam = [name for name, engine in engines.items() if engine == "MyISAM"]
        self._connection = connection
        self._merges: set[TableName] = set()
        if self.myisam:
            # A write through a MERGE table is logged under that table's name alone.
            for member, merge in structure.merge_members(connection):
                self._merges.add(merge)
                for name in self.in_job([self._fold(member)]):
                    self.unlogged[name] = f"part of the MERGE table {merge}"
        self.table_map = lru_cache(_MAX_MAPS)(self._parse_table_map)

    def _fold(self, name: TableName) -> TableName:
        return TableName(name.schema.lower(), name.name.lower()) if self._folds else name

    def in_job(self, names: Iterable[TableName]) -> list[TableName]:
        return [self.tables[name].name for name in sorted(names) if name in self.tables]

    def cascade_targets(self, parent: TableName) -> list[TableName]:
        return self.in_job(self.cascades.reached(parent, True, self.cascades.referenced(parent)))

    def _parse_table_map(self, body: bytes) -> TableMap | None:
        """`body` follows the event's headers. Returns None if the table cannot affect the job's."""
        schema, label, at = rows.table_map_name(body)
        name, cascades = self._fold(TableName(schema, label)), self.cascades
        if name not in cascades.names:
            members = self._possible_members(TableName(schema, label), read_packed(body, at)[0])
            return TableMap(label, None, [], [], False, members=members) if members else None
        table, referenced = self.tables.get(name), cascades.referenced(name)
        table_map = TableMap(
            label,
            table.name if table else None,
            self.in_job(cascades.reached(name, True, ())),
            self.in_job(cascades.reached(name, False, referenced)),
            name in cascades.versioned,
            f"it {why}" if table and (why := why_keyless(table)) else None,
        )
        key = table.key if table and not table_map.why_no_keys else ()
        try:
            self._add_decoders(table_map, name, rows.table_map_columns(body, at), key)
        except KeysUnknown as error:
            table_map.why_no_keys = table_map.why_no_keys or str(error)
        return table_map

    def _possible_members(self, name: TableName, columns: int) -> list[TableName]:
        """A table that is hidden from the account, or has been dropped, may be of any engine."""
        alike = [t for t in self.myisam if len(self.tables[self._fold(t)].columns) == columns]
        if not alike or name in self._merges:
            return []
        found = catalog.relations(self._connection, name.schema, name.name)
        return [] if found and str(found[0].engine).lower() != "mrg_myisam" else alike

    def _add_decoders(
        self, table_map: TableMap, name: TableName, stored: list[LoggedColumn], key: Sequence[str]
    ) -> None:
        """The catalog's present columns are used. If they differed, the DDL forces a comparison."""
        table, referenced = self.cascades.tables.get(name), self.cascades.referenced(name)
        names = [column.name.lower() for column in table.columns] if table else []
        wanted = list(dict.fromkeys([*map(str.lower, key), *sorted(referenced)]))
        # The server's hidden columns come last, except for a primary key of its own making.
        fits = len(stored) == len(names) or (len(stored) > len(names) and table and table.key)
        if not (table and fits and set(wanted) <= set(names)):
            raise KeysUnknown(_RESHAPED)
        indexes = [names.index(column) for column in wanted]
        for index in indexes[: len(key)]:
            found = keys.decoder(table.columns[index])
            if not found or found[0] != stored[index].type:
                raise KeysUnknown(_RESHAPED)
            table_map.decoders.append(found[1])
        table_map.referenced = [wanted.index(column) for column in referenced]
        table_map.row_decoder = RowDecoder(stored, indexes)
