"""What the commands that touch a source or target do."""

from time import monotonic

from trackingdb.schema import State
from trackingdb.store import RunRecord, Store
from transfer.compare.difference import Difference
from transfer.errors import BadUsage, Failed, TransferError
from transfer.job.definition import Job, recall
from transfer.model.plan import Phase, TablePlan
from transfer.model.tables import Split
from transfer.reports.status import find_run
from transfer.run.attempt import first_plan
from transfer.run.check import Goal, check, observe_targets, suspect, verdict, view_for
from transfer.run.context import described
from transfer.run.control import Control
from transfer.run.plan import fit_to
from transfer.run.runner import Runner
from transfer.safety.reasons import START_OVER, Code, Reason, Refused, ledger_gone, then_and_now
from transfer.safety.verdict import judge_selection


def start(store: Store, job: Job, control: Control, clear: bool) -> None:
    description = described(job)
    with Runner(store, job.name, control) as runner:
        earlier = store.latest_run(job.name)
        if earlier and earlier.phase != Phase.PLAN and not clear:
            _refuse_another_job(earlier, job)
        record = store.begin_run(job.name, Phase.PLAN, **description)
        try:
            runner.run(job, record, "start", Goal.RESUME, clear)
        except TransferError as error:
            # A start that came to nothing must not hide the run that can still be resumed.
            turned_down = isinstance(error, Refused | BadUsage)
            if (
                (turned_down or earlier)
                and not control.tables
                and not _has_ledger(runner, job, record)
            ):
                store.discard_run(record)
            raise


def _has_ledger(runner: Runner, job: Job, record: RunRecord) -> bool:
    """True when in doubt: the commit may have gone through although its reply was lost."""
    if find_run(runner.store, job.name).phase == Phase.PLAN:
        return False
    try:
        with runner.context(job, record.id) as context, context.session(False) as (_, ledger):
            return ledger.books() is not None
    except TransferError:
        return True


def _refuse_another_job(earlier: RunRecord, job: Job) -> None:
    """Reusing a name by mistake would orphan what the first job has copied."""
    evidence = [
        line
        for label, then, now in (
            ("from", earlier.source, str(job.source)),
            ("to", earlier.target, str(job.target)),
        )
        if then != now
        for line in then_and_now(label, then, now)
    ]
    before = recall({**earlier.definition, "file": None}, {}).settings.selection
    for reason in judge_selection(before, job.settings.selection):
        evidence += reason.evidence
    if evidence:
        remedy = "Choose another name, or forget that job:  transfer remove {job}\n" + START_OVER
        summary = "a job of this name exists, and copies other data"
        raise Refused([Reason(Code.JOB_CHANGED, summary, tuple(evidence), remedy)])


def resume(store: Store, job: Job, control: Control, repair: bool) -> list[Difference]:
    """Returns what was repaired."""
    with Runner(store, job.name, control) as runner:
        record = _current_run(runner, job)
        if record.state == State.COMPLETED and not repair:
            control.notes.append(
                f'"{job.name}" had already completed; nothing was checked or copied.'
            )
            return []
        # An unfinished sync is resumed as one, or it would be called complete without being done.
        command = store.last_command(record.id)
        if command == "verify" and record.state != State.COMPLETED:
            return runner.run(job, record, "verify", Goal.REPAIR_ALL)
        if command == "sync" or record.state == State.COMPLETED:
            return runner.run(job, record, "sync", Goal.SYNC)
        return runner.run(job, record, "resume", Goal.REPAIR if repair else Goal.RESUME)


def _current_run(runner: Runner, job: Job) -> RunRecord:
    record = find_run(runner.store, job.name)
    if record.number > 1 and record.phase == Phase.PREPARE and not _has_ledger(runner, job, record):
        runner.store.discard_run(record)
        raise Failed(
            f'The last start of "{job.name}" ended before it had copied anything, and is forgotten.',
            "Start it again, or repeat this command to go on with the run before it.",
        )
    return record


def check_resume(store: Store, job: Job, control: Control) -> float:
    """Raises `Refused` if `resume` would. Returns the seconds that it took to decide."""
    with Runner(store, job.name, control) as runner:
        record = _current_run(runner, job)
        with runner.context(job, record.id) as context:
            began = monotonic()
            with context.session(write=False) as (session, ledger):
                if books := ledger.books():
                    context.enter("check")
                    check(context, session, books, Goal.RESUME)
                else:
                    first_plan(context, session, Phase(record.phase), clear=False)
            return monotonic() - began


def has_loaded(record: RunRecord) -> bool:
    return record.phase in (Phase.FINALIZE, Phase.VERIFY)


def sync(store: Store, job: Job, control: Control, every_row: bool = False) -> list[Difference]:
    with Runner(store, job.name, control) as runner:
        record = _current_run(runner, job)
        if not has_loaded(record):
            raise BadUsage(
                f'"{job.name}" has not finished copying.',
                f"To bring it up to date and finish:  transfer resume {job.name} --repair",
            )
        if every_row:
            return runner.run(job, record, "verify", Goal.REPAIR_ALL)
        return runner.run(job, record, "sync", Goal.SYNC)


def verify(store: Store, job: Job, control: Control) -> list[Difference]:
    """Every row of every selected table, as the source is now."""
    with Runner(store, job.name, control) as runner:
        record = _current_run(runner, job)
        with runner.context(job, record.id) as context, context.session(False) as (session, ledger):
            if not (books := ledger.books()):
                if record.phase in (Phase.PLAN, Phase.PREPARE):
                    raise Failed(f'"{job.name}" has not copied anything yet.')
                raise ledger_gone()
            context.enter("compare")
            left, found, accounts = observe_targets(context, session, books, checksum=False)
            view = view_for(context, session, books)
            harmless = (Code.NO_LOCK, Code.TARGET_HAS_RULES, Code.WRONG_PHASE, Code.STAGING_GONE)
            reasons = verdict(context, books, view, left, found)
            if fatal := [r for r in reasons if not r.repairable and r.code not in harmless]:
                raise Refused(fatal)
            sides = [
                (suspect(context, view, account).plan, bool(state.shape))
                for account, state in zip(accounts, found, strict=True)
            ]
            planned = {plan.source.name for plan, _ in sides}
            for name in (t.name for t in view.evidence.tables if t.name not in planned):
                table, size = view.describe(name)
                fitted = fit_to(context, session, table, name, None)
                sides.append((TablePlan(-1, table, fitted, Split(), size, False), False))
            with context.comparer(None, session) as comparer:
                return [comparer.compare(p, range(p.split.chunks), there) for p, there in sides]
