"""The ledger: tables in the target that say what has been committed there.

It is written once, in SQL that every target understands, and always in the same transaction as
the rows that it describes.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from itertools import product
from typing import TypeVar

from pydantic import TypeAdapter

from transfer.engines.contracts.target import Session, WriteResult
from transfer.errors import Blocked, Failed, Transient
from transfer.ledger.state import ChunkRecord, FeedState, LedgerState, TableOwner, TableState
from transfer.model.mapping import digest
from transfer.model.plan import BadValueCounts, Phase, RowTotals, Selection, TablePlan
from transfer.model.tables import TableName
from transfer.safety.evidence import SourceEvidence
from transfer.safety.reasons import already_running

FORMAT = 2

_TABLES = {
    "_transfer_runs": """
        run VARCHAR(32) NOT NULL PRIMARY KEY, job {name} NOT NULL, format INTEGER NOT NULL,
        epoch INTEGER NOT NULL, holder VARCHAR(32) NOT NULL, phase VARCHAR(16) NOT NULL,
        selection {document} NOT NULL, evidence {document} NOT NULL""",
    "_transfer_tables": """
        run VARCHAR(32) NOT NULL, table_number INTEGER NOT NULL, table_plan {document} NOT NULL,
        repaired_rows BIGINT NOT NULL, repaired_checksum BIGINT NOT NULL,
        repaired_rejects BIGINT NOT NULL, repaired_replacements BIGINT NOT NULL,
        PRIMARY KEY (run, table_number)""",
    "_transfer_chunks": """
        run VARCHAR(32) NOT NULL, table_number INTEGER NOT NULL, chunk INTEGER NOT NULL,
        epoch INTEGER NOT NULL, row_count BIGINT NOT NULL, row_checksum BIGINT NOT NULL,
        byte_count BIGINT NOT NULL, target_transaction VARCHAR(64),
        rejects BIGINT NOT NULL, replacements BIGINT NOT NULL,
        PRIMARY KEY (run, table_number, chunk)""",
}
_FEEDS = "_transfer_feeds"
_FEED_COLUMNS = """
    run VARCHAR(32) NOT NULL PRIMARY KEY, round_number BIGINT NOT NULL,
    watermark {document} NOT NULL, released INTEGER NOT NULL"""
_PART_WEIGHT = 600
_Stored = TypeVar("_Stored")
_PLAN = TypeAdapter(TablePlan)
_SELECTION = TypeAdapter(Selection)
_EVIDENCE = TypeAdapter(SourceEvidence)


def _document(adapter: TypeAdapter[_Stored], value: _Stored) -> str:
    """In ASCII, which a target of any encoding can hold."""
    return adapter.dump_json(value, ensure_ascii=True).decode()


class Ledger:
    """One run's ledger, through one session.

    Whoever reads the target can read it, so it holds only digests of the job's expressions.
    In the plans of `books`, each digest that is among `expressions` is put back.
    """

    def __init__(
        self, session: Session, run: str, expressions: Mapping[str, str] | None = None
    ) -> None:
        self._session, self._run, self._sql = session, run, session.execute
        self._expressions = expressions or {}
        self._seen = self._in_clear = False

    def state(self) -> LedgerState | None:
        if not self._exists():
            return None
        columns = "job, epoch, holder, phase, selection, evidence"
        found = self._sql(f"SELECT {columns} FROM _transfer_runs WHERE run = ?", [self._run])
        if not found:
            return None
        job, epoch, runner_id, phase, selection, evidence = found[0]
        stored = _SELECTION.validate_json(selection)
        # The first release stored the expressions themselves.
        digested = replace(stored, mappings={k: m.digested for k, m in stored.mappings.items()})
        self._in_clear = digested != stored
        settings = digested, _EVIDENCE.validate_json(evidence)
        rest = self._accounts(), self._watermark() if settings[0].capture else None
        return LedgerState(self._run, job, epoch, runner_id, Phase(phase), *settings, *rest)

    def _watermark(self) -> FeedState | None:
        query = f"SELECT round_number, watermark, released FROM {_FEEDS} WHERE run = ?"
        found = self._sql(query, [self._run])
        return FeedState(found[0][0], found[0][1], bool(found[0][2])) if found else None

    def _accounts(self) -> tuple[TableState, ...]:
        chunks: dict[int, list[ChunkRecord]] = {}
        for entry in self._entries():
            chunks.setdefault(entry.table, []).append(entry)
        return tuple(
            TableState(
                _PLAN.validate_json(plan).with_expressions(lambda e: self._expressions.get(e, e)),
                tuple(chunks.get(number, ())),
                RowTotals(*sums[:2]),
                BadValueCounts(*sums[2:]),
            )
            for number, plan, *sums in self._sql(
                "SELECT table_number, table_plan, repaired_rows, repaired_checksum,"
                " repaired_rejects, repaired_replacements"
                " FROM _transfer_tables WHERE run = ? ORDER BY table_number",
                [self._run],
            )
        )

    def entry(self, table: int, chunk: int) -> ChunkRecord | None:
        return next(self._entries("AND table_number = ? AND chunk = ?", table, chunk), None)

    def _entries(self, condition: str = "", *values: int) -> Iterator[ChunkRecord]:
        for table, chunk, epoch, rows, checksum, size, transaction, *bad_values in self._sql(
            "SELECT table_number, chunk, epoch, row_count, row_checksum, byte_count,"
            " target_transaction, rejects, replacements"
            f" FROM _transfer_chunks WHERE run = ? {condition} ORDER BY table_number, chunk",
            [self._run, *values],
        ):
            written = WriteResult(RowTotals(rows, checksum), size, transaction)
            yield ChunkRecord(table, chunk, epoch, written, BadValueCounts(*bad_values))

    def lock_rejects(self) -> int:
        """The rows set aside so far. Whoever asks next waits until this transaction has ended."""
        tables, run = "_transfer_tables", [self._run]
        [(first,)] = self._sql(f"SELECT min(table_number) FROM {tables} WHERE run = ?", run)
        same = "repaired_rejects = repaired_rejects"
        self._sql(f"UPDATE {tables} SET {same} WHERE run = ? AND table_number = ?", [*run, first])
        sums = f"sum(repaired_rejects) FROM {tables}", "sum(rejects) FROM _transfer_chunks"
        return sum(int(self._sql(f"SELECT {each} WHERE run = ?", run)[0][0] or 0) for each in sums)

    def claims(self) -> dict[tuple[str, str], TableOwner]:
        """Every table that any run has claimed in this target, by `place_of` its name."""
        if not self._exists():
            return {}
        rows = self._sql(
            "SELECT r.run, r.job, t.table_plan"
            " FROM _transfer_runs r JOIN _transfer_tables t ON t.run = r.run"
        )
        claims = [TableOwner(run, job, _PLAN.validate_json(plan)) for run, job, plan in rows]
        return {self.place_of(claim.plan.target.name): claim for claim in claims}

    def place_of(self, name: TableName) -> tuple[str, str]:
        return self._session.dialect.fold(name.schema), self._session.dialect.fold(name.name)

    def _exists(self) -> bool:
        if self._seen:
            return True
        if not all(map(self._has, _TABLES)):
            return False
        newest = self._sql("SELECT max(format) FROM _transfer_runs")[0][0] or FORMAT
        if newest > FORMAT:
            raise Failed(f"The target's ledger has format {newest}, from a newer release.")
        self._seen = True
        return True

    def _has(self, name: str) -> bool:
        return bool(self._session.inspect(TableName(self._session.default_schema, name)))

    def _all_tables(self) -> list[str]:
        return [*_TABLES, *[_FEEDS] * self._has(_FEEDS)]

    def lock(self, for_feed: bool = False) -> None:
        """Keep other runners from claiming tables until this transaction ends."""
        dialect = self._session.dialect
        if dialect.lock_ledger:
            self._sql(dialect.lock_ledger)
        types = {"name": dialect.ledger_name, "document": dialect.ledger_document}
        for name, columns in (_TABLES | ({_FEEDS: _FEED_COLUMNS} if for_feed else {})).items():
            if not self._has(name):
                table = in_default_schema(self._session, name)
                self._sql(f"CREATE TABLE {table} ({columns.format(**types)})")

    def open(self, job: str, runner_id: str, selection: Selection, evidence: SourceEvidence) -> int:
        """Begin the run. Returns its first epoch."""
        documents = _document(_SELECTION, selection), _document(_EVIDENCE, evidence)
        row = [self._run, job, FORMAT, 1, runner_id, Phase.PREPARE.value, *documents]
        self._sql("INSERT INTO _transfer_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        return 1

    def take_over(self, judged: LedgerState, runner_id: str) -> int:
        """Raise the epoch, provided that the ledger is still the one that was judged."""
        try:
            with self._session.transaction():
                self._sql(
                    "UPDATE _transfer_runs SET epoch = epoch + 1, holder = ?"
                    " WHERE run = ? AND epoch = ?",
                    [runner_id, self._run, judged.epoch],
                )
                now = self.state()
                if not now or (now.runner_id, now.epoch) != (runner_id, judged.epoch + 1):
                    raise already_running("it took over the target's ledger first")
                if (
                    replace(now, epoch=judged.epoch, runner_id=judged.runner_id, phase=judged.phase)
                    != judged
                ):
                    raise already_running("it is still committing to the target")
                if self._in_clear:
                    self.set_selection(now.selection)
                    self.replan(now.tables)
        except Blocked:
            raise already_running("it holds a lock on the target's ledger") from None
        return now.epoch

    @contextmanager
    def fenced(self, epoch: int, checked: Callable[[], None] = lambda: None) -> Iterator[None]:
        """A transaction that commits only if no later attempt has taken over."""
        with self._session.transaction():
            yield
            # Last, so that the shared lock, which a takeover must wait for, is held only briefly.
            if self._sql(self._session.dialect.read_epoch, [self._run]) != [(epoch,)]:
                raise already_running("a later attempt has taken over the target's ledger")
            checked()

    def add_tables(self, plans: Iterable[TablePlan]) -> None:
        self._insert([TableState(plan, (), RowTotals(), BadValueCounts()) for plan in plans])

    def replan(self, tables: Sequence[TableState]) -> None:
        for part in _parts(tables):
            numbers = ", ".join(str(table.plan.number) for table in part)
            self._sql(
                f"DELETE FROM _transfer_tables WHERE run = ? AND table_number IN ({numbers})",
                [self._run],
            )
        self._insert(tables)

    def _insert(self, tables: Sequence[TableState]) -> None:
        for part in _parts(tables):
            values: list[object] = []
            for table in part:
                plan = table.plan.with_expressions(digest)
                values += [self._run, plan.number, _document(_PLAN, plan)]
                values += [*astuple(table.repaired), *astuple(table.repair_bad_values)]
            marks = ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * len(part))
            self._sql(f"INSERT INTO _transfer_tables VALUES {marks}", values)

    def add_chunks(self, chunks: Sequence[ChunkRecord]) -> None:
        values: list[object] = []
        for entry in chunks:
            written = entry.written
            values += [self._run, entry.table, entry.chunk, entry.epoch, *astuple(written.totals)]
            values += [written.bytes, written.transaction, *astuple(entry.bad_values)]
        marks = ", ".join(["(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"] * len(chunks))
        self._sql(f"INSERT INTO _transfer_chunks VALUES {marks}", values)

    def adjust(self, table: TableState) -> None:
        sums = *astuple(table.repaired), *astuple(table.repair_bad_values)
        self._sql(
            "UPDATE _transfer_tables SET repaired_rows = ?, repaired_checksum = ?,"
            " repaired_rejects = ?, repaired_replacements = ? WHERE run = ? AND table_number = ?",
            [*sums, self._run, table.plan.number],
        )

    def advance(self, old: FeedState | None, position: str) -> FeedState:
        """By compare-and-set, so that no round commits twice."""
        new = FeedState(old.round + 1 if old else 1, position)
        if not old:
            self._sql(f"INSERT INTO {_FEEDS} VALUES (?, 1, ?, 0)", [self._run, position])
            return new
        # Added to, not set, so that a round which another has committed meanwhile shows.
        change = "round_number = round_number + 1, watermark = ?"
        self._sql(f"UPDATE {_FEEDS} SET {change} WHERE run = ?", [position, self._run])
        query = f"SELECT round_number FROM {_FEEDS} WHERE run = ?"
        if self._sql(query, [self._run]) != [(new.round,)]:
            raise Transient("The ledger's watermark is not where this runner left it.")
        return new

    def release(self) -> None:
        self._sql(f"UPDATE {_FEEDS} SET released = 1 WHERE run = ?", [self._run])

    def drop_tables(self, numbers: Iterable[int]) -> None:
        for number, name in product(numbers, ("_transfer_tables", "_transfer_chunks")):
            self._sql(f"DELETE FROM {name} WHERE run = ? AND table_number = ?", [self._run, number])

    def set_selection(self, selection: Selection) -> None:
        document = _document(_SELECTION, selection)
        self._sql("UPDATE _transfer_runs SET selection = ? WHERE run = ?", [document, self._run])

    def set_phase(self, phase: Phase) -> None:
        self._sql("UPDATE _transfer_runs SET phase = ? WHERE run = ?", [phase.value, self._run])

    def set_evidence(self, evidence: SourceEvidence) -> None:
        document = _document(_EVIDENCE, evidence)
        self._sql("UPDATE _transfer_runs SET evidence = ? WHERE run = ?", [document, self._run])

    def forget(self, runs: Sequence[str]) -> None:
        for run, name in product(runs, self._all_tables()):
            self._sql(f"DELETE FROM {name} WHERE run = ?", [run])

    def drop_if_unused(self) -> None:
        if not self._sql("SELECT run FROM _transfer_runs"):
            for name in self._all_tables():
                self._sql(f"DROP TABLE {name}")


def in_default_schema(session: Session, name: str) -> str:
    """For making a table. Left to itself, SQL Server may name a new schema after the login."""
    schema = session.default_schema
    return session.dialect.qualified(TableName(schema, name)) if schema else name


def _parts(tables: Sequence[TableState]) -> Iterator[list[TableState]]:
    """Many small plans to a statement, but a large one alone, since a statement has a limit."""
    part, weight = list[TableState](), 0
    for table in tables:
        own = 10 + len(table.plan.source.columns) + table.plan.split.chunks // 5
        if part and weight + own > _PART_WEIGHT:
            yield part
            part, weight = [], 0
        part.append(table)
        weight += own
    if part:
        yield part
