"""The extract phase of a staged job: write the whole view to files, so that it can be let go."""

from collections import deque
from contextlib import closing
from dataclasses import replace
from threading import Lock

from transfer.engines.protocols import Batches, Reader, View
from transfer.errors import BadValue
from transfer.failpoints import failpoint
from transfer.ledger.ledger import Ledger
from transfer.ledger.state import Account, Books
from transfer.model.plan import DataFile, Phase
from transfer.model.tables import Split
from transfer.phases.chunk import Chunk, pending
from transfer.phases.throttle import Throttle
from transfer.planning.plan import chunk_rows
from transfer.runtime.context import Context
from transfer.workers import hire


def extract(context: Context, view: View, ledger: Ledger, books: Books) -> None:
    staging, control = context.staging, context.control
    staging.begin()
    spans = [chunk for account in books.accounts for chunk in pending(account, books.epoch)]
    files: dict[tuple[int, int], list[DataFile]] = {}

    throttle, turn = Throttle(context.job.settings.max_rows_per_second), Lock()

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

        # A span is cut again in case the source could not cut it, as plain ODBC cannot.
        most_rows = chunk_rows(context.job.settings, plan.size)
        most_rows *= 1 if plan.split.chunks == 1 else 2
        with closing(reader.read(plan.read, chunk.span)) as batches:
            stem = f"{plan.number}-{chunk.number}"
            files[plan.number, chunk.number] = staging.write(
                stem, plan.read, counted(batches), most_rows
            )
        progress.chunks_left -= 1
        failpoint("extract")

    def admit(_: Chunk) -> bool:
        control.checkpoint()
        return not control.pause.is_set()

    with hire(
        min(context.options.workers, len(spans)), lambda: closing(view.reader(False))
    ) as crew:
        try:
            deque(crew.run(write, spans, admit, context.rest), maxlen=0)
        except BadValue as error:
            # An extract cannot be resumed. After the two commands come names, which must stay.
            error.remedy = (error.remedy or "").replace("resume", "start", 2)
            raise
    staging.seal()
    with ledger.fenced(books.epoch):
        ledger.replan([_staged(account, files) for account in books.accounts])
        ledger.set_evidence(view.evidence)
        ledger.set_phase(Phase.LOAD)


def _staged(account: Account, files: dict[tuple[int, int], list[DataFile]]) -> Account:
    """From here on a chunk is a file."""
    plan = account.plan
    mine = tuple(file for n in range(plan.split.chunks) for file in files[plan.number, n])
    split = Split((), tuple((str(number),) for number in range(1, len(mine))))
    size = replace(plan.size, rows=sum(file.rows for file in mine))
    return replace(account, plan=replace(plan, files=mine, split=split, size=size))
