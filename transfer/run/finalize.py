"""The finalize phase: build what would have slowed the load. Each step can be run again."""

from transfer.crew import hire
from transfer.engines.ledger import Books, Ledger
from transfer.engines.protocols import Session
from transfer.model.plan import TablePlan
from transfer.run.context import Context
from transfer.run.failpoints import failpoint
from transfer.run.load import about


def finalize(context: Context, session: Session, books: Books) -> None:
    failpoint("finalize")
    plans = [account.plan for account in books.accounts if _lacks_key(session, account.plan)]
    if not plans:
        return

    def build(connection: tuple[Session, Ledger], plan: TablePlan) -> None:
        session, ledger = connection
        with about(plan), ledger.fenced(books.epoch):
            for statement in session.dialect.add_key(plan.target):
                session.execute(statement)
            failpoint("finalize")

    plans.sort(key=lambda plan: -plan.size.rows)
    with hire(min(context.options.workers, len(plans)), lambda: context.session(True)) as crew:
        crew.finish(build, plans, context.control.checkpoint)


def _lacks_key(session: Session, plan: TablePlan) -> bool:
    if not (plan.target.key and session.dialect.builds_keys):
        return False
    present = session.inspect(plan.target.name)
    return bool(present and present.alterable and not present.table.key)
