"""The user's SQL, before and after a run. Nobody can tell how far a broken script got, so they must say."""

from dataclasses import replace
from time import monotonic

from trackingdb.logs import Level
from trackingdb.scripts import Progress, ScriptRecord, read_scripts, write_scripts
from transfer.engines.protocols import Scripted
from transfer.engines.registry import target_for
from transfer.errors import BadUsage, Failed, TransferError
from transfer.failpoints import failpoint
from transfer.job.definition import Job
from transfer.job.settings import Script
from transfer.run.context import Context
from transfer.safety.reasons import SCRIPT_CHOICES, script_cut_off

_MOST_BYTES = 16 << 20
_DONE = (Progress.FINISHED, Progress.SKIPPED)


def named(job: Job, stage: str) -> dict[str, Script]:
    result: dict[str, Script] = {}
    for number, script in enumerate(getattr(job.settings, stage), 1):
        name = script.file or f"number {number}"
        result[f"{name} ({number})" if name in result else name] = script
    return result


def text_of(job: Job, stage: str, script: Script) -> str:
    if not script.file:
        return job.variables.sql(script.sql or "")
    path = job.path(stage, job.variables.text(script.file))
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise BadUsage(f"{path} is larger than the 16 MiB that a script may be.")
        return job.variables.sql(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadUsage(f"Cannot read the script {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadUsage(f"{path} is not UTF-8 text.", "Save it again as UTF-8.") from None


class Scripts:
    def __init__(self, context: Context) -> None:
        self._context, self._job = context, context.job

    def _records(self) -> list[ScriptRecord]:
        return read_scripts(self._context.store, self._job.name)

    def _write(self, *records: ScriptRecord, forget: bool = False) -> None:
        write_scripts(self._context.store, self._job.name, *records, forget=forget)

    def _pending(self, stage: str, syncing: bool) -> dict[ScriptRecord, Script]:
        run, records = self._context.run, self._records()
        done = {r.name for r in records if (r.run, r.stage) == (run, stage) and r.progress in _DONE}
        return {
            ScriptRecord(run, stage, name, Progress.DUE): script
            for name, script in named(self._job, stage).items()
            if name not in done and (script.each_sync or not syncing)
        }

    def check(self) -> None:
        """Now, so that a slip in the last script is not found only after the load."""
        for stage in ("before", "after"):
            for script in self._pending(stage, False).values():
                text_of(self._job, stage, script)
                self._engine(script)

    def settle(self, choice: str | None) -> None:
        """Those that were cut off or failed, in this run or in one that came to nothing."""
        broken = [r for r in self._records() if r.progress in (Progress.BEGUN, Progress.FAILED)]
        if broken and not choice:
            raise script_cut_off([(r.stage, r.name, r.progress == Progress.FAILED) for r in broken])
        progress = Progress.SKIPPED if choice == "skip" else Progress.DUE
        self._write(*broken, forget=True)
        mine = (r for r in broken if r.stage == "before" or r.run == self._context.run)
        self._write(*(replace(r, run=self._context.run, progress=progress) for r in mine))

    def renew(self) -> None:
        """For a sync that is not the rest of an earlier one."""
        again = (
            ScriptRecord(self._context.run, stage, name, Progress.DUE)
            for stage in ("before", "after")
            for name, script in named(self._job, stage).items()
            if script.each_sync
        )
        self._write(*again, forget=True)

    @property
    def closing(self) -> bool:
        """All else was done. The scripts may since have changed the very rows that a check reads."""
        mine = (r for r in self._records() if (r.run, r.stage) == (self._context.run, "after"))
        return any(record.progress not in _DONE for record in mine)

    def run(self, stage: str, syncing: bool = False) -> None:
        context, pending = self._context, self._pending(stage, syncing)
        self._write(
            *(r for r in self._records() if r.stage == stage and r.progress == Progress.DUE),
            forget=True,
        )
        self._write(*pending)
        for record, script in pending.items():
            context.enter("script")
            text, began = text_of(self._job, stage, script), monotonic()
            with self._engine(script).console() as execute:
                self._write(replace(record, progress=Progress.BEGUN))
                try:
                    execute(text)
                except TransferError as error:
                    self._write(replace(record, progress=Progress.FAILED))
                    message = f"The {stage} script {record.name} failed. {error.message}"
                    raise Failed(message, SCRIPT_CHOICES.format(job=self._job.name)) from None
            failpoint("script")
            self._write(replace(record, progress=Progress.FINISHED))
            context.log(Level.BASIC, f"{stage} script {record.name}: {monotonic() - began:.1f} s")

    def _engine(self, script: Script) -> Scripted:
        context, endpoint = self._context, getattr(self._job, script.on)
        engine: object = getattr(context, script.on)
        if script.on == "source" and not isinstance(engine, Scripted):
            engine = target_for(endpoint, context.options)
        if not isinstance(engine, Scripted):
            raise BadUsage(f"A {endpoint.engine} {script.on} cannot run a script.")
        return engine
