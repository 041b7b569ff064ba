"""Every row of every selected table, against the source as it is now. It writes nothing."""

from dataclasses import asdict, replace

from transfer.compare.difference import Difference
from transfer.engines.protocols import Session
from transfer.failpoints import failpoint
from transfer.ledger.state import Books
from transfer.model.plan import TablePlan
from transfer.model.tables import Split
from transfer.planning.plan import fit_to
from transfer.resume.check import chooser, suspect, verdict
from transfer.resume.observe import observe_targets
from transfer.runtime.context import Context
from transfer.safety.reasons import Code, Refused

_HARMLESS = (Code.NO_LOCK, Code.TARGET_HAS_RULES, Code.WRONG_PHASE, Code.STAGING_GONE)


def compare_all(context: Context, session: Session, books: Books) -> list[Difference]:
    context.enter("compare")
    context.newcomers.recall([account.plan for account in books.accounts], books.selection)
    left, found, accounts = observe_targets(context, session, books, checksum=False)
    view = context.open_view(chooser(books), session)
    failpoint("compare")
    reasons = verdict(context, books, view, left, found)
    if fatal := [r for r in reasons if not r.repairable and r.code not in _HARMLESS]:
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
        compared = [comparer.compare(p, range(p.split.chunks), there) for p, there in sides]
    tables = [asdict(replace(difference, examples=())) for difference in compared]
    detail = {"run": context.run, "equal": not any(compared), "tables": tables}
    context.store.add_event(context.job.name, "verified", detail)
    return compared
