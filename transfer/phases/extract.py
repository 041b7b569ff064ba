"""The extract phase of a staged job: write every row to files, so that the snapshot can end."""

from collections import deque
from contextlib import closing
from dataclasses import replace
from threading import Lock

from transfer.arrow.batches import Batches
from transfer.config import RunConfig
from transfer.engines.contracts.source import Reader, Snapshot
from transfer.errors import BadValue
from transfer.failpoints import failpoint
from transfer.ledger.ledger import Ledger
from transfer.ledger.state import LedgerState, TableState
from transfer.model.plan import DataFile, Phase
from transfer.model.tables import Split
from transfer.phases.chunk import Chunk, pending
from transfer.phases.throttle import Throttle
from transfer.runtime.control import Control
from transfer.workers import worker_pool


def extract(
    config: RunConfig,
    control: Control,
    snapshot: Snapshot,
    ledger: Ledger,
    state: LedgerState,
    workers: int,
) -> None:
    staging = config.staging
    staging.begin()
    chunks = [chunk for table in state.tables for chunk in pending(table, state.epoch)]
    files: dict[tuple[int, int], list[DataFile]] = {}
    throttle, turn = Throttle(config.settings.max_rows_per_second), Lock()

    def write(reader: Reader, chunk: Chunk) -> None:
        plan, progress = chunk.plan, control.numbered[chunk.plan.number]
        progress.begun = True

        def counted(batches: Batches) -> Batches:
            for batch in batches:
                with turn:
                    while not throttle.admit(len(batch)):
                        control.wait(0.02)
                control.checkpoint()
                progress.rows += len(batch)
                yield batch

        # A chunk is split into several files if the source could not split it, as plain ODBC cannot.
        max_rows = config.chunk_rows(plan.size) * (1 if plan.split.chunks == 1 else 2)
        with closing(reader.read(plan.read, chunk.span)) as batches:
            stem = f"{plan.number}-{chunk.number}"
            written = staging.write(stem, plan.read, counted(batches), max_rows)
        files[plan.number, chunk.number] = written
        progress.chunks_left -= 1
        failpoint("extract")

    def admit(_: Chunk) -> bool:
        control.checkpoint()
        return not control.pause.is_set()

    with worker_pool(min(workers, len(chunks)), lambda: closing(snapshot.reader(False))) as pool:
        try:
            deque(pool.run(write, chunks, admit, control.wait_while_paused), maxlen=0)
        except BadValue as error:
            # An extract cannot be resumed.
            error.advise("start")
            raise
    staging.seal()
    with ledger.fenced(state.epoch):
        ledger.update_tables([_staged(table, files) for table in state.tables])
        ledger.set_evidence(snapshot.evidence)
        ledger.set_phase(Phase.LOAD)


def _staged(table: TableState, files: dict[tuple[int, int], list[DataFile]]) -> TableState:
    """From here on, each chunk is one file."""
    plan = table.plan
    mine = tuple(file for n in range(plan.split.chunks) for file in files[plan.number, n])
    split = Split((), tuple((str(number),) for number in range(1, len(mine))))
    size = replace(plan.size, rows=sum(file.rows for file in mine))
    return replace(table, plan=replace(plan, files=mine, split=split, size=size))
