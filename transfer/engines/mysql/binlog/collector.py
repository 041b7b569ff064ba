"""One round's events, turned into the keys and tables that they changed."""

import re
import struct
import zlib
from collections.abc import Callable, Iterable

from transfer.engines.changes import Changes, Key
from transfer.engines.mysql.binlog import stream
from transfer.engines.mysql.binlog.position import EVERY_TABLE, Owed
from transfer.engines.mysql.binlog.rows import FORMS, Form, Unnamed
from transfer.engines.mysql.binlog.statements import SYSTEM_DATABASE, Reach, Statement
from transfer.engines.mysql.binlog.stream import Event
from transfer.engines.mysql.binlog.table_maps import Mapped, Watch
from transfer.model.tables import TableName

# They change no rows: the ends of transactions and files, the values and files that a statement is
# about to use, the text behind row events, and notes on groups, checkpoints and encryption.
_INERT = frozenset({3, 16, 5, 9, 11, 13, 14, 17, 28, 29, 160, 35, 36, 37, 161, 163, 164})
_MALFORMED = (LookupError, ValueError, OSError, StopIteration, struct.error, zlib.error)
_XA = re.compile(r"xa (start|commit|rollback) (x'\w*',x'\w*',-?\d+)")
_XID = struct.Struct("<19x?iII")
_AS_STATEMENT = "a write was logged as a statement, and not as rows"
_THROUGH_MERGE = "it may have been written to through a MERGE table"


def xid(format_id: int, first: int, second: int, data: bytes) -> str:
    """As the log's XA statements spell it."""
    return f"x'{data[:first].hex()}',x'{data[first : first + second].hex()}',{format_id}"


class Scan:
    def __init__(self, watch: Watch, changes: Changes, prepared: dict[str, Owed]) -> None:
        self._watch, self._changes = watch, changes
        self._by_label = {table.name.name: table.name for table in watch.tables.values()}
        self.prepared = dict(prepared)
        self.on_xa_commit: Callable[[str, Owed], None] = lambda xid, owed: None
        self.saw_ddl = False
        self._maps: dict[bytes, Mapped | None] = {}
        self._counted: tuple[int, str] | None = None
        self._visible = False
        self._xa: Owed | None = None

    def begin(self, counted: tuple[int, str] | None, is_xa: bool = False) -> None:
        """`counted` is how to report the transaction, if it turns out to change the tables.

        It is given only for one that the view surely sees.
        """
        self._counted, self._xa = counted, Owed() if is_xa else None
        self._visible = counted is not None
        self._maps.clear()

    def take(self, kind: int, event: bytes) -> None:
        try:
            if form := FORMS.get(kind):
                if mapped := self._maps[event[19:25]]:
                    self._rows(mapped, form, event)
            elif kind == Event.TABLE_MAP:
                self._maps[event[19:25]] = self._watch.mapped(event)
            elif kind not in _INERT:
                self._other(kind, event)
        except _MALFORMED:
            self.compare_all(f"the log has an event of type {kind} that could not be decoded")

    def _other(self, kind: int, event: bytes) -> None:
        if kind in (Event.QUERY, Event.COMPRESSED_QUERY):
            self._statement(Statement(event, kind == Event.COMPRESSED_QUERY))
        elif kind == Event.PAYLOAD:
            for inner in stream.unpacked(event):
                self._changes.tick()
                self.take(*inner)
        elif kind == Event.XA_PREPARE:
            one_phase, format_id, first, second = _XID.unpack_from(event)
            if not one_phase and self._xa is not None:
                self.prepared[xid(format_id, first, second, event[_XID.size :])] = self._xa
            elif self._xa:
                self._count()
        else:
            self.compare_all(f"the log has an event of type {kind}, which names no rows")

    def _rows(self, mapped: Mapped, form: Form, event: bytes) -> None:
        updates = form.adds and form.removes
        ours, moves, unnamed = mapped.ours, updates, mapped.unnamed
        by_key = (
            ours and not unnamed and (ours not in self._changes.compare or self._xa is not None)
        )
        if mapped.layout and (by_key or (updates and mapped.on_update)):
            try:
                images, moved = mapped.layout.images(form, event)
                moves = bool(moved) and any(
                    old[slot] != new[slot] or old[slot] is None
                    for old, new in moved
                    for slot in mapped.referenced
                )
                if ours and by_key:
                    keys = mapped.keys(images + [new for _, new in moved])
                    sure = self._visible and self._xa is None and not mapped.versioned
                    gone = len(moved) if form.adds else len(images)
                    self._add(ours, keys, gone if sure else None)
            except Unnamed as error:
                unnamed = str(error)
        self._compare(mapped.members, _THROUGH_MERGE)
        if ours and (unnamed or not by_key):
            self._compare([ours], unnamed or "")
        deletes = form.removes and (mapped.versioned or not form.adds)
        if reached := mapped.on_update * moves + mapped.on_delete * deletes:
            self._compare(reached, f"a change to {mapped.label} may have cascaded to it")

    def _statement(self, statement: Statement) -> None:
        if xa := _XA.match(statement.text):
            self._decide(xa[1], xa[2])
        elif (reach := statement.reach) is Reach.SYSTEM:
            names = self._watch.cascades.names
            if any(name.schema.lower() == SYSTEM_DATABASE for name in names):
                self.compare_all(_AS_STATEMENT)
        elif reach is Reach.ANYTHING:
            self.saw_ddl = True
            self.compare_all(_AS_STATEMENT)
        elif reach is not Reach.NOTHING:
            if statement.mentions("truncate"):
                self._compare(self._watch.mergeable, _THROUGH_MERGE)
            cascades = self._watch.cascades
            for name in cascades.names:
                if (
                    statement.mentions(name.schema)
                    if reach is Reach.DATABASE
                    else statement.mentions_table(name.schema, name.name)
                ):
                    self.saw_ddl = True
                    # Its foreign keys and columns may have been others when its rows were logged.
                    reached = self._watch.ours({name, *cascades.below(name)})
                    self._compare(reached, f"the log has DDL or TRUNCATE that mentions {name.name}")

    def _decide(self, verb: str, name: str) -> None:
        if verb == "start":
            self._xa = Owed()
            return
        owed = self.prepared.pop(name, Owed({EVERY_TABLE: None}))
        if verb == "commit":
            self.repay(owed)
            self.on_xa_commit(name, owed)

    def repay(self, owed: Owed) -> None:
        why = "an XA transaction has committed whose keys were not kept"
        for label, keys in owed.items():
            if label == EVERY_TABLE:
                self.compare_all(why)
            elif (table := self._by_label.get(label)) and keys is None:
                self._compare([table], why)
            elif table and keys:
                self._add(table, keys)

    def _add(self, table: TableName, keys: list[Key], gone: int | None = None) -> None:
        self._changes.add(table, keys, gone)
        if self._xa is None:
            self._count()
        else:
            self._xa.add(table.name, keys)

    def _compare(self, tables: Iterable[TableName], why: str) -> None:
        for table in tables:
            self._changes.compare.setdefault(table, why)
            if self._xa is None:
                self._count()
            else:
                self._xa.add(table.name, None)

    def compare_all(self, why: str) -> None:
        self._compare(self._by_label.values(), why)

    def _count(self) -> None:
        if self._counted:
            self._changes.transaction(*self._counted)
            self._counted = None
