"""What the commands that touch a source or target do."""

from time import monotonic

from trackingdb.schema import State
from trackingdb.store import RunRecord, Store
from transfer.compare.comparer import comparing
from transfer.compare.difference import Difference
from transfer.errors import BadUsage, Failed, TransferError
from transfer.job.definition import Job, recall
from transfer.model.plan import Phase, TablePlan
from transfer.model.tables import Split
from transfer.reports.status import find_run
from transfer.run.attempt import first_plan
from transfer.run.check import Goal, check, observe_targets, verdict, view_for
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
        record = find_run(store, job.name)
        if record.state == State.COMPLETED:
            return runner.run(job, record, "resume", Goal.SYNC) if repair else []
        return runner.run(job, record, "resume", Goal.REPAIR if repair else Goal.RESUME)


def check_resume(store: Store, job: Job, control: Control) -> float:
    """Raises `Refused` if `resume` would. Returns the seconds that it took to decide."""
    with Runner(store, job.name, control) as runner:
        record = find_run(store, job.name)
        with runner.context(job, record.id) as context:
            began = monotonic()
            with context.session(write=False) as (session, ledger):
                if books := ledger.books():
                    context.enter("check")
                    check(context, session, books, Goal.RESUME)
                else:
                    first_plan(context, session, Phase(record.phase), clear=False)
            return monotonic() - began


def sync(store: Store, job: Job, control: Control, every_row: bool = False) -> list[Difference]:
    with Runner(store, job.name, control) as runner:
        record = find_run(store, job.name)
        if record.phase not in (Phase.FINALIZE, Phase.VERIFY):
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
        record = find_run(store, job.name)
        with runner.context(job, record.id) as context, context.session(False) as (session, ledger):
            if not (books := ledger.books()):
                if record.phase in (Phase.PLAN, Phase.PREPARE):
                    raise Failed(f'"{job.name}" has not copied anything yet.')
                raise ledger_gone()
            context.enter("compare")
            left, found, accounts = observe_targets(context, session, books, checksum=False)
            view = view_for(context, session, books)
            harmless = (Code.NO_LOCK, Code.TARGET_HAS_RULES)
            reasons = verdict(context, books, view, left, found)
            if fatal := [r for r in reasons if not r.repairable and r.code not in harmless]:
                raise Refused(fatal)
            sides = [
                (a.plan, session if s.shape else None) for a, s in zip(accounts, found, strict=True)
            ]
            planned = {plan.source.name for plan, _ in sides}
            for name in (t.name for t in view.evidence.tables if t.name not in planned):
                table, size = view.describe(name)
                fitted = fit_to(context, session, table, name, None)
                sides.append((TablePlan(-1, table, fitted, Split(), size, False), None))
            with comparing(view, context.options, control.compared) as comparer:
                return [comparer.compare(p, range(p.split.chunks), target) for p, target in sides]


def remove(store: Store, job: Job, control: Control, force: bool) -> None:
    with Runner(store, job.name, control) as runner:
        record = find_run(store, job.name)
        try:
            if record.phase != Phase.PLAN or record.number > 1:
                _release_tables(runner, job, record)
        except TransferError as error:
            if not force:
                remedy = f"To forget the job anyway:  transfer remove {job.name} --force"
                raise Failed(error.message, remedy) from None
            control.notes.append(f"The target's ledger was left as it is. {error.message}")
        store.remove(job.name)


def _release_tables(runner: Runner, job: Job, record: RunRecord) -> None:
    runs = runner.store.run_ids(job.name)
    with runner.context(job, record.id) as context:
        # Looked at first, so that a target file that has been deleted is not made again.
        with context.session(write=False) as (_, ledger):
            if not any(claim.run in runs for claim in ledger.claims().values()):
                return
        with context.session(write=True) as (session, ledger), session.transaction():
            ledger.lock()
            ledger.forget(runs)
            ledger.drop_if_unused()
